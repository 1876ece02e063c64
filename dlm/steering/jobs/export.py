"""Writing a vector for another program to apply."""

from pathlib import Path

import numpy as np

from dlm.errors import DlmError
from dlm.files.destination import write_file
from dlm.steering.jobs.vectors import Dose, VectorFile
from dlm.steering.readers.control_vectors import ControlVector, gguf_bytes, require_llama_cpp_applies, safetensors_bytes

KEPT_METADATA = ("model_id", "fingerprint", "model_hint")


def run_export(vector: VectorFile, path: Path, kappa: float | None = None, layer: int | None = None) -> Dose:
    """GGUF or safetensors, by the suffix, with the strength built in."""
    with np.errstate(over="ignore", invalid="ignore"):  # An overflow is refused below.
        dose = vector.dose(kappa, layer)
    metadata = {"model_hint": "unknown"} | {name: vector.model[name] for name in KEPT_METADATA if name in vector.model}
    metadata |= {
        f"scale_clean.{d.layer}": repr(d.scale_clean)
        for d in vector.directions
        if d.layer in dose.shifts and d.scale_clean
    }
    metadata |= {"source_sha256": vector.source.sha256} | ({} if dose.kappa is None else {"kappa": repr(dose.kappa)})
    exported = ControlVector(dose.shifts, metadata)
    if path.suffix.lower() != ".gguf":
        write_file(path, safetensors_bytes(exported))
        return dose
    if "," in str(path):
        raise DlmError("llama.cpp would split this path at its comma", "Choose a name without one")
    require_llama_cpp_applies(dose.shifts, None)
    write_file(path, gguf_bytes(exported))
    return dose
