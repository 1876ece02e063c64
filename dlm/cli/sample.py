"""`dlm sample`."""

from typing import Annotated

import typer

from dlm.cli import options


def sample(
    model: Annotated[
        str, typer.Option("--model", "-m", metavar="MODEL", help="Local weights, or the endpoint's name for it.")
    ],
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="Default: 32 bundled prompts.")] = None,
    prompts: options.Prompts = None,
    columns: options.Columns = None,
    system: options.System = None,
    max_tokens: options.MaxTokens = 128,
    temp: options.Temperature = 1.0,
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
    options.at_most_one({"--prompt": prompt, "--prompts": prompts})
    options.at_most_one({"--steer": steer, "--endpoint": endpoint})
    options.only_with("--steer", steer, {"--kappa": kappa, "--layer": layer})
    options.only_with("--endpoint", endpoint, {"--api-key": api_key, "--provider": provider})
    options.only_with("--prompts", prompts, {"--columns": columns})
    template, named = options.template_args(template_args, raw), options.columns(columns)

    from dlm.cli.output import Output
    from dlm.cli.progress import progress_bar
    from dlm.cli.show_sample import show_sample
    from dlm.cli.terminal import notice
    from dlm.endpoints.connect import connect
    from dlm.engine.loading import load_model
    from dlm.engine.model import Runtime
    from dlm.files.corpora import audit_prompts
    from dlm.files.prompts import parse_prompts
    from dlm.messages import all_under
    from dlm.steering.jobs.vectors import VectorFile
    from dlm.steering.jobs.workbench import Workbench
    from dlm.verification.jobs.sample import SampleSettings, sample_endpoint, sample_locally

    out = Output(output, as_json, [prompts, *(steer or [])])
    sources = [*filter(None, [out.prompt_file(prompts, named, raw)])]
    asked = parse_prompts(sources[0]) if sources else audit_prompts() if prompt is None else {"--prompt": prompt}
    asked = all_under(system, asked)
    settings = SampleSettings(max_tokens=max_tokens, temperature=temp, seed=seed)
    vectors = [VectorFile.read(path) for path in steer or []]
    with progress_bar() as progress:
        if endpoint is not None:
            server = connect(endpoint, model, api_key, provider, not skip_token_ids, concurrency, timeout)
            run = [server.client.address.base, server.dialect.extras, model, raw, settings]
            server.memory = out.journal("sample", run)
            result = sample_endpoint(server, asked, settings, raw, sources, progress, notice, template)
        else:
            bench = Workbench(
                load_model(model, Runtime(backend, device, dtype, raw, trust_remote_code, template_args=template))
            )
            doses = [vector.dose(kappa, layer, bench, allow_other_model) for vector in vectors]
            run = [bench.model.signature, [*asked.values()], raw, template, settings, [dose.digest for dose in doses]]
            journal = out.journal_if_possible("sample", run)
            result = sample_locally(bench.model, asked, settings, doses, sources, progress, journal)
    out.write(result, show_sample)
