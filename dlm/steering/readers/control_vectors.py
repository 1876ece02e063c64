"""Control vectors as other programs read them: GGUF for llama.cpp, and safetensors.

The tensor `direction.N` is added to the output of block N, with its strength built in.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dlm.datatypes import Floats
from dlm.errors import DlmError, summarise
from dlm.files.source import Source
from dlm.steering.readers.gguf_files import gguf_file, read_gguf

ARCHITECTURE = "controlvector"


@dataclass(frozen=True)
class ControlVector:
    shifts: dict[int, Floats]
    metadata: dict[str, str]
    """`model_hint`, and dlm's own keys. An extra tensor would make llama.cpp drop the whole file."""


def is_control_vector(source: Source) -> bool:
    return source.data.startswith(b"GGUF") or source.suffix in (".gguf", ".safetensors")


def require_llama_cpp_applies(shifts: Mapping[int, Floats], depth: int | None) -> None:
    """llama.cpp meets each of these faults by running unsteered, or on NaN, and exiting 0."""
    if 0 in shifts:
        raise DlmError(
            "llama.cpp cannot steer layer 0, and would drop the whole file",
            "Choose a later layer with --layer, or export to .safetensors",
        )
    if depth and min(shifts) >= depth:
        raise DlmError(f"the model has no layer {min(shifts)}", "Use a vector that was made for this model")
    require_usable(shifts)


def gguf_bytes(vector: ControlVector) -> bytes:
    keys = {f"{ARCHITECTURE if name == 'model_hint' else 'dlm'}.{name}": text for name, text in vector.metadata.items()}
    return gguf_file(ARCHITECTURE, {f"{ARCHITECTURE}.layer_count": len(vector.shifts), **keys}, _tensors(vector))


def safetensors_bytes(vector: ControlVector) -> bytes:
    from safetensors.numpy import save

    require_usable(vector.shifts)
    return save(_tensors(vector), vector.metadata)


def llama_cpp_buffer(shifts: Mapping[int, Floats], depth: int) -> Floats:
    """The flat array that llama.cpp's C interface takes. It starts at layer 1."""
    require_llama_cpp_applies(shifts, depth)
    nothing = np.zeros_like(next(iter(shifts.values())))
    return np.concatenate([shifts.get(layer, nothing) for layer in range(1, depth)], dtype=np.float32)


def parse_control_vector(source: Source) -> ControlVector:
    """EasySteer numbers blocks as llama.cpp does, and also steers the first, so its files start at `direction.0`."""
    is_gguf = source.suffix != ".safetensors"
    try:
        tensors, metadata = read_gguf(source) if is_gguf else _read_safetensors(source)
    except DlmError:
        raise
    except Exception as error:  # Neither reader has an error type of its own for a damaged file.
        raise DlmError(f"{source.name} is damaged or cut short ({summarise(error)})", "Export it again") from error
    for name, tensor in tensors.items():
        if not re.fullmatch(r"direction\.\d{1,6}", name) or tensor.dtype != np.float32 or tensor.ndim != 1:
            raise DlmError(
                f"{source.name}: `{name}` is not a float32 vector named direction.N, so llama.cpp would drop the file",
                "Export it again with only such tensors",
            )
    shifts = {int(name.partition(".")[2]): tensor for name, tensor in tensors.items()}
    try:
        require_usable(shifts)
    except DlmError as error:
        raise error.at(source.name) from error
    return ControlVector({layer: shifts[layer] for layer in sorted(shifts) if shifts[layer].any()}, metadata)


def _read_safetensors(source: Source) -> tuple[dict[str, Floats], dict[str, str]]:
    from safetensors.numpy import load

    tensors = load(source.data)
    header = json.loads(source.data[8 : 8 + int.from_bytes(source.data[:8], "little")])
    return tensors, header.get("__metadata__") or {}


def require_usable(shifts: Mapping[int, Floats]) -> None:
    if not any(shift.any() for shift in shifts.values()):
        raise DlmError("the vector is zero, so it would do nothing", "Give it a strength other than 0")
    if not all(np.isfinite(shift).all() for shift in shifts.values()):
        raise DlmError("the vector holds non-finite values", "Lower its strength, or extract it again")
    if len({len(shift) for shift in shifts.values()}) > 1:
        raise DlmError("the vector's layers differ in width", "Export it again")


def _tensors(vector: ControlVector) -> dict[str, Floats]:
    return {f"direction.{layer}": shift.astype(np.float32) for layer, shift in vector.shifts.items()}
