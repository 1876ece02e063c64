"""`dlm study`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from dlm.cli import options


def study(
    manifest: Annotated[Path, typer.Argument(help="A TOML file of checkpoints and variants.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="For the curves and study.json.")],
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    backend: options.Backend = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    trust_remote_code: options.TrustRemoteCode = False,
    as_json: options.Json = False,
) -> None:
    """Run every sweep of a manifest, and summarise them. A rerun does only what is missing or changed."""
    from dlm.cli.output import Output
    from dlm.cli.progress import progress_bar
    from dlm.cli.show_study import show_study, tell_of
    from dlm.engine.model import Runtime
    from dlm.files.source import Source
    from dlm.studies.cluster import run_on_dask
    from dlm.studies.jobs import run_here, run_study

    runtime = Runtime(backend, device, dtype, trust_remote_code=trust_remote_code)
    with progress_bar() as progress:
        runner = partial(run_on_dask, scheduler) if scheduler else run_here
        summary = run_study(Source.read(manifest), output, runtime, runner, progress, tell_of)
    Output(None, as_json, keep=False).write(summary, show_study)
    raise typer.Exit(1 if summary.failures else 0)
