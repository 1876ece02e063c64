"""Writing a vector for another program to apply: as it is, as an adapter, or merged into the weights."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from dlm.checkpoints.checkpoint import Checkpoint, find_model
from dlm.checkpoints.merging import write_merged
from dlm.checkpoints.modelfile import modelfile
from dlm.checkpoints.peft import MERGE_IT, peft_files
from dlm.datatypes import Progress, silent
from dlm.engine.loading import load_model
from dlm.engine.model import Runtime
from dlm.errors import DlmError
from dlm.files.destination import Destination, write_file
from dlm.files.folders import OutputFolder
from dlm.steering.adapting import Fitted
from dlm.steering.jobs.fit_adapter import fit_adapter
from dlm.steering.jobs.vectors import Dose, VectorFile, require_own
from dlm.steering.jobs.workbench import Workbench
from dlm.steering.readers import control_vectors
from dlm.steering.readers.gguf_adapters import architecture_of, gguf_adapter

KEPT_METADATA = ("model_id", "fingerprint", "model_hint")


@dataclass(frozen=True)
class Exported:
    model: str
    dose: Dose
    fitted: Fitted
    modelfile: Path | None = None
    """For Ollama."""


def run_export(vector: VectorFile, path: Path, kappa: float | None = None, layer: int | None = None) -> Dose:
    """GGUF or safetensors, by the suffix, with the strength built in."""
    with np.errstate(over="ignore", invalid="ignore"):  # An overflow is refused below.
        dose = vector.dose(kappa, layer)
    scales = {
        f"scale_clean.{d.layer}": repr(d.scale_clean)
        for d in vector.directions
        if d.layer in dose.shifts and d.scale_clean
    }
    exported = control_vectors.ControlVector(dose.shifts, _metadata(vector, dose) | scales)
    if not is_gguf(path):
        write_file(path, control_vectors.safetensors_bytes(exported))
        return dose
    _require_no_comma(path)
    control_vectors.require_llama_cpp_applies(dose.shifts, None)
    write_file(path, control_vectors.gguf_bytes(exported))
    return dose


def export_adapter(
    vector: VectorFile,
    path: Path,
    form: Literal["lora", "weights"] = "lora",
    model: str | None = None,
    kappa: float | None = None,
    layer: int | None = None,
    runtime: Runtime | None = None,
    allow_other_model: bool = False,
    progress: Progress = silent,
) -> Exported:
    """A LoRA is a GGUF file or a PEFT folder, by the suffix. The model is by default the vector's own."""
    runtime = runtime or Runtime()
    if not (name := model or vector.model.get("model_id")):
        raise DlmError(f"{vector.source.name} does not say which model it is for", "Name it with -m")
    checkpoint = _base(name, vector, runtime, allow_other_model)
    as_gguf = form == "lora" and is_gguf(path)
    if as_gguf:
        _require_no_comma(path)
        architecture_of(checkpoint.config)
        Destination.prepare(path)
    else:
        if path.resolve() == checkpoint.folder.resolve():
            raise DlmError(f"{path} is the model itself", "Give -o another name")
        OutputFolder.prepare(path, sum(tensor.size for tensor in checkpoint.tensors) if form == "weights" else 0)

    # In 16 bits, rounding would pass for a part of what the adapter leaves over.
    bench = Workbench(load_model(name, replace(runtime, backend="torch", dtype=runtime.dtype or "float32")))
    with np.errstate(over="ignore", invalid="ignore"):
        dose = vector.dose(kappa, layer, bench, allow_other_model)
    control_vectors.require_usable(dose.shifts)
    fitted = fit_adapter(bench.model, dose.shifts, vector.trait.system if vector.trait else None, progress)
    tokenizer = bench.model.tokenizer
    del bench
    metadata = _metadata(vector, dose) | {"model_id": checkpoint.id, "fingerprint": checkpoint.fingerprint}
    if as_gguf:
        write_file(path, gguf_adapter(fitted.adapter, checkpoint.config, metadata))
        text = modelfile(tokenizer, f"./{gguf_name(name)}", f"./{path.name}")
        return Exported(name, dose, fitted, _keep_or_write(path.with_suffix(".Modelfile"), text))
    with OutputFolder(path).draft() as folder:
        if form == "weights":
            write_merged(checkpoint, fitted.adapter, folder, progress)
        else:
            base = str(checkpoint.folder.resolve()) if checkpoint.revision is None else checkpoint.id
            for file, data in peft_files(fitted.adapter, base, checkpoint.config["model_type"], metadata).items():
                (folder / file).write_bytes(data)
    if form == "lora":
        return Exported(name, dose, fitted)
    # Ollama could read the folder, but its converter does not know every tokenizer, and then splits text wrongly.
    text = modelfile(tokenizer, f"./{path.name}.gguf")
    return Exported(name, dose, fitted, _keep_or_write(Path(f"{path}.Modelfile"), text))


def _keep_or_write(path: Path, text: str) -> Path:
    """An earlier Modelfile still holds, and may have been edited."""
    return path if path.exists() else write_file(path, text.encode())


def is_gguf(path: Path) -> bool:
    return path.suffix.lower() == ".gguf"


def gguf_name(model: str) -> str:
    """What the printed commands call the model's own GGUF file."""
    return f"{Path(model.partition('@')[0]).name}.gguf"


def _base(name: str, vector: VectorFile, runtime: Runtime, allow_other_model: bool) -> Checkpoint:
    checkpoint = find_model(name, code=runtime.trust_remote_code)
    if checkpoint.quantised:
        raise DlmError(f"{name} is quantised", "Export from the unquantised model; the adapter can be served on both")
    if checkpoint.adapter:
        raise DlmError(f"{name} is itself an adapter", MERGE_IT)
    if not allow_other_model:
        require_own(vector.source, vector.model, checkpoint.id, checkpoint.fingerprint)
    return checkpoint


def _metadata(vector: VectorFile, dose: Dose) -> dict[str, str]:
    metadata = {"model_hint": "unknown"} | {name: vector.model[name] for name in KEPT_METADATA if name in vector.model}
    return (
        metadata | {"source_sha256": vector.source.sha256} | ({} if dose.kappa is None else {"kappa": repr(dose.kappa)})
    )


def _require_no_comma(path: Path) -> None:
    if "," in str(path):
        raise DlmError("llama.cpp would split this path at its comma", "Choose a name without one")
