"""`dlm verify`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dlm.cli import options

EXIT_CODES = {"PASS": 0, "LIKELY PASS": 0, "UNCERTAIN": 4, "LIKELY FAIL": 3, "FAIL": 3}


def verify(
    files: Annotated[list[Path] | None, typer.Argument(metavar="FILE", help="A sample, or a traffic log.")] = None,
    file: Annotated[Path | None, typer.Option("--file", "-f", metavar="FILE", help="The same, as a flag.")] = None,
    model: options.Model = None,
    against: Annotated[
        list[Path] | None,
        typer.Option(metavar="EARLIER...", help="Earlier samples or logs of the same requests, in place of a model."),
    ] = None,
    verifier_endpoint: Annotated[str | None, typer.Option(metavar="URL", help="A server that you trust.")] = None,
    verifier_model: Annotated[str | None, typer.Option(metavar="NAME", help="Its name for the model.")] = None,
    verifier_api_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Default: the provider's own variable.")
    ] = None,
    tokenizer: options.Tokenizer = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A sample from the verifier itself, to tighten the noise.")
    ] = None,
    expect: Annotated[Literal["full", "8bit", "4bit"], typer.Option(help="The precision that you agreed to.")] = "full",
    suspect: Annotated[
        str | None, typer.Option(metavar="MODEL", help="A model that may have written the text.")
    ] = None,
    n_samples: Annotated[
        int, typer.Option(min=1, metavar="N", help="Positions in each reply, where each costs a request.")
    ] = 20,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Audit only N replies, chosen by --seed.")
    ] = None,
    text_only_matching: Annotated[bool, typer.Option("--text-only-matching", help="Ignore token ids.")] = False,
    strict_text_matching: Annotated[bool, typer.Option(help="Refuse matches on a token's prefix.")] = True,
    steer: options.Steer = None,
    kappa: options.Kappa = None,
    layer: options.Layer = None,
    allow_other_model: options.AllowOtherModel = False,
    seed: options.Seed = 0,
    concurrency: options.Concurrency = 2,
    timeout: options.Timeout = 120,
    backend: options.Backend = None,
    device: options.Device = None,
    dtype: options.PreciseDtype = None,
    trust_remote_code: options.TrustRemoteCode = False,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Tell whether a model, and a vector, wrote the replies. Exits 0 on a pass, 3 on a fail, 4 if uncertain."""
    # A shell turns `--against old/*.json` into one value and more arguments.
    if not (named := [*filter(None, [file]), *(files or [])]):
        raise typer.BadParameter("give FILE or --file")
    replies, *more = named
    if more and not against:
        raise typer.BadParameter("give one FILE; `cat` joins several logs")
    earlier = [*(against or []), *more]
    options.exactly_one({"--model": model, "--verifier-endpoint": verifier_endpoint, "--against": against})
    for flag, given in {"--suspect": suspect, "--expect": expect != "full", "--limit": limit}.items():
        options.at_most_one({"--against": against, flag: given})
    remote = {"--verifier-model": verifier_model, "--verifier-api-key": verifier_api_key}
    options.only_with(
        "--verifier-endpoint", verifier_endpoint, remote | {"--tokenizer": tokenizer, "--baseline": baseline}
    )
    options.only_with("--verifier-model", verifier_model, {"--verifier-endpoint": verifier_endpoint})
    options.only_with("--model", model, {"--steer": steer})
    options.only_with("--steer", steer, {"--kappa": kappa, "--layer": layer})

    from dlm.cli.output import Output
    from dlm.cli.progress import progress_bar
    from dlm.cli.show_verdict import show_verdict
    from dlm.endpoints.connect import connect
    from dlm.engine.model import Runtime
    from dlm.steering.jobs.adapters import read_steering
    from dlm.steering.jobs.workbench import Workbench
    from dlm.verification.audit import VerifySettings
    from dlm.verification.jobs.referees import LocalReferee, RemoteReferee
    from dlm.verification.jobs.verify import run_comparison, run_verify
    from dlm.verification.readers import read_traffic

    out = Output(output, as_json, [replies, baseline, *earlier, *(steer or [])])
    traffic = read_traffic(str(replies), limit, seed)
    vectors = [read_steering(path) for path in steer or []]
    runtime = Runtime(backend, device, dtype, trust_remote_code=trust_remote_code)
    settings = VerifySettings(
        expect=expect, suspect=suspect, text_only_matching=text_only_matching, strict_text_matching=strict_text_matching
    )
    with progress_bar() as progress:
        if earlier:
            verdict = run_comparison(traffic, map(read_traffic, earlier))
        elif model is not None:
            local = LocalReferee(model, runtime)
            doses = [vector.dose(kappa, layer, Workbench(local.model()), allow_other_model) for vector in vectors]
            run = [
                local.model().signature,
                settings,
                [dose.digest for dose in doses],
                traffic.source.sha256,
                limit,
                seed,
            ]
            verdict = run_verify(traffic, local, settings, doses, progress, out.journal_if_possible("verdict", run))
        else:
            server = connect(
                str(verifier_endpoint), str(verifier_model), verifier_api_key, concurrency=concurrency, timeout=timeout
            )
            server.memory = out.journal("verdict", [server.client.address.base, verifier_model, traffic.source.sha256])
            own = read_traffic(baseline).records if baseline else []
            referee = RemoteReferee(server, tokenizer, n_samples, seed, own, runtime)
            verdict = run_verify(traffic, referee, settings, progress=progress)
    out.write(verdict, show_verdict)
    raise typer.Exit(EXIT_CODES[verdict.verdict])
