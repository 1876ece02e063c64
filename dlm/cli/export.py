"""`dlm export`."""

from pathlib import Path
from typing import Annotated

import typer

from dlm.cli import options


def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A sweep, a vector, or another tool's GGUF.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.gguf|OUT.safetensors")],
    kappa: options.Kappa = None,
    layer: options.Layer = None,
) -> None:
    """Write a control vector for llama.cpp, or safetensors, with its strength built in."""
    if output.suffix.lower() not in (".gguf", ".safetensors"):
        raise typer.BadParameter("the name must end in .gguf or .safetensors", param_hint="--output")

    import shlex

    from dlm.cli.terminal import notice, show
    from dlm.files.destination import Destination
    from dlm.steering.jobs.export import run_export
    from dlm.steering.jobs.vectors import VectorFile

    Destination.prepare(output, [file])
    dose = run_export(VectorFile.read(file), output, kappa, layer)
    strength = "as it stood" if dose.kappa is None else f"at κ = {dose.kappa:.3g}"
    notice(f"Wrote {output}: layer {', '.join(map(str, dose.shifts))}, {strength}")
    if output.suffix.lower() == ".gguf":
        show(f"llama-server -m MODEL.gguf --control-vector {shlex.quote(str(output))}")
        notice("llama.cpp starts even when it ignores a vector. `dlm verify --steer` proves that it applies this one.")
