"""`dlm export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dlm.cli import options


def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A sweep, a vector, or another tool's GGUF.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="For a vector, a .gguf or .safetensors file. For a LoRA, a .gguf file or a folder. Else a folder.",
        ),
    ],
    form: Annotated[
        Literal["vector", "lora", "weights"],
        typer.Option("--as", help="A control vector, a LoRA adapter, or a whole model with the adapter merged in."),
    ] = "vector",
    model: Annotated[
        str | None, typer.Option("--model", "-m", metavar="MODEL", help="Default: the one that made the vector.")
    ] = None,
    kappa: options.Kappa = None,
    layer: options.Layer = None,
    allow_other_model: options.AllowOtherModel = False,
    raw: options.Raw = False,
    template_args: options.TemplateArgs = None,
    device: options.Device = None,
    dtype: options.PreciseDtype = None,
    trust_remote_code: options.TrustRemoteCode = False,
) -> None:
    """Write a vector, at its strength, for llama.cpp, Ollama, vLLM, transformers or mlx-lm."""
    is_file = output.suffix.lower() in (".gguf", ".safetensors")
    if form == "vector" and not is_file:
        raise typer.BadParameter("the name must end in .gguf or .safetensors", param_hint="--output")
    if str(output) == "-":
        raise typer.BadParameter("an export cannot go to a pipe", param_hint="--output")
    if is_file and (form, output.suffix.lower()) != ("lora", ".gguf") and form != "vector":
        raise typer.BadParameter(f"--as {form} writes a folder, and no {output.suffix} file", param_hint="--output")
    template = options.template_args(template_args, raw)

    from dlm.cli.progress import progress_bar
    from dlm.cli.show_export import show_adapter, show_vector
    from dlm.engine.model import Runtime
    from dlm.files.destination import Destination
    from dlm.steering.jobs.export import export_adapter, run_export
    from dlm.steering.jobs.vectors import VectorFile

    if is_file:
        Destination.prepare(output, [file])
    vector = VectorFile.read(file)
    if form == "vector":
        show_vector(vector, run_export(vector, output, kappa, layer), output, model)
        return
    runtime = Runtime(None, device, dtype, raw, trust_remote_code, template_args=template)
    with progress_bar() as progress:
        exported = export_adapter(vector, output, form, model, kappa, layer, runtime, allow_other_model, progress)
    show_adapter(vector, exported, output, merged=form == "weights")
