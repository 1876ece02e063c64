"""`dlm sample`."""

from pathlib import Path
from typing import Annotated

import typer

from dlm.cli import options

REPEATS = 8


def sample(
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="MODEL", help="Local weights, or the endpoint's name for it.")
    ] = None,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="Default: 32 bundled prompts.")] = None,
    prompts: options.Prompts = None,
    columns: options.Columns = None,
    system: options.System = None,
    like: Annotated[
        Path | None, typer.Option(metavar="EARLIER", help="Send a sample's or a log's requests again.")
    ] = None,
    rule_out: Annotated[
        float | None,
        typer.Option(
            min=0.001,
            max=0.5,
            callback=options.finite,
            metavar="SHARE",
            help="Send enough requests to rule out that this share, such as 0.05, goes to another model.",
        ),
    ] = None,
    repeats: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Requests to send twice. Default: 8 of the bundled ones, else none."),
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Default: 128, or 16 for an audit from text alone.")
    ] = None,
    temp: Annotated[
        float | None,
        typer.Option(
            min=0, callback=options.temperature, metavar="T", help="Default: 1, or 0 with no log-probabilities."
        ),
    ] = None,
    seed: options.Seed = 0,
    steer: options.Steer = None,
    kappa: options.Kappa = None,
    layer: options.Layer = None,
    allow_other_model: options.AllowOtherModel = False,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="An OpenAI-compatible server.")] = None,
    api_key: Annotated[str | None, typer.Option(metavar="KEY", help="Default: the provider's own variable.")] = None,
    provider: Annotated[str | None, typer.Option(metavar="NAME", help="Pin OpenRouter to this provider.")] = None,
    skip_token_ids: Annotated[bool, typer.Option("--skip-token-ids", help="Do not ask for token ids.")] = False,
    concurrency: options.Concurrency = 4,
    timeout: options.Timeout = 120,
    raw: options.Raw = False,
    template_args: options.TemplateArgs = None,
    backend: options.Backend = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    trust_remote_code: options.TrustRemoteCode = False,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Record replies with their log-probabilities, from an endpoint or from local weights."""
    if model is None and not (like and endpoint):
        raise typer.BadParameter("give --model")
    options.at_most_one({"--prompt": prompt, "--prompts": prompts, "--like": like})
    chosen = {"--system": system, "--rule-out": rule_out, "--repeats": repeats, "--max-tokens": max_tokens}
    for flag, given in (chosen | {"--temp": temp, "--raw": raw, "--template-args": template_args}).items():
        options.at_most_one({"--like": like, flag: given})
    options.at_most_one({"--steer": steer, "--endpoint": endpoint})
    options.only_with("--steer", steer, {"--kappa": kappa, "--layer": layer})
    options.only_with("--endpoint", endpoint, {"--api-key": api_key, "--provider": provider, "--repeats": repeats})
    options.only_with("--prompts", prompts, {"--columns": columns})
    template, named = options.template_args(template_args, raw), options.columns(columns)

    from dlm.cli.output import Output
    from dlm.cli.progress import progress_bar
    from dlm.cli.show_sample import show_sample
    from dlm.cli.terminal import notice
    from dlm.endpoints.connect import connect
    from dlm.engine.loading import load_model
    from dlm.engine.model import Runtime
    from dlm.errors import DlmError
    from dlm.files.corpora import audit_prompts, many_prompts
    from dlm.files.prompts import parse_prompts
    from dlm.messages import all_under
    from dlm.steering.jobs.adapters import read_steering
    from dlm.steering.jobs.workbench import Workbench
    from dlm.verification.jobs.sample_endpoint import repeat_at_endpoint, sample_endpoint
    from dlm.verification.jobs.sample_locally import repeat_locally, sample_locally
    from dlm.verification.readers import read_traffic
    from dlm.verification.requests import SampleSettings, enough_to_rule_out

    out = Output(output, as_json, [prompts, like, *(steer or [])])
    sources, earlier = [*filter(None, [out.prompt_file(prompts, named, raw)])], like and read_traffic(like)
    logged = earlier.one_model() if earlier else None
    if (name := logged if model is None else model) is None:
        raise DlmError(f"the requests of {like} name no model", "Give it with -m")
    if earlier and earlier.unread:
        notice(f"Left out {len(earlier.unread)} entries of {like} that hold no reply, such as {earlier.unread[0][0]}.")
    own = parse_prompts(sources[0]) if sources else None if prompt is None else {"--prompt": prompt}
    asked = all_under(
        system, enough_to_rule_out(rule_out, own or many_prompts()) if rule_out else own or audit_prompts()
    )
    values = {"max_tokens": max_tokens, "temperature": temp, "seed": seed}
    settings = SampleSettings.model_validate({name: value for name, value in values.items() if value is not None})
    vectors, run = [read_steering(path) for path in steer or []], [raw, values, earlier and earlier.source.sha256]
    with progress_bar() as progress:
        if endpoint is not None:
            server = connect(endpoint, name, api_key, provider, not skip_token_ids, concurrency, timeout)
            server.memory = out.journal("sample", [server.client.address.base, server.dialect.extras, name, run])
            twice = (0 if own else REPEATS) if repeats is None else repeats
            result = (
                repeat_at_endpoint(server, earlier, progress)
                if earlier
                else sample_endpoint(server, asked, settings, raw, sources, progress, notice, template, twice, not own)
            )
        else:
            loaded = load_model(name, Runtime(backend, device, dtype, raw, trust_remote_code, template_args=template))
            doses = [vector.dose(kappa, layer, Workbench(loaded), allow_other_model) for vector in vectors]
            run += [loaded.signature, [*asked.values()], template, [dose.digest for dose in doses]]
            journal = out.journal_if_possible("sample", run)
            result = (
                repeat_locally(loaded, earlier, seed, doses, progress, journal)
                if earlier
                else sample_locally(loaded, asked, settings, doses, sources, progress, journal)
            )
    out.write(result, show_sample)
