"""What a safetensors file's header says of its tensors. Unlike config.json, it is never missing or stale."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

FLOAT_DTYPES = {"F32": "float32", "BF16": "bfloat16", "F16": "float16"}
SAMPLE_BYTES = 1024


def item_size(dtype: str) -> int:
    return 4 if dtype == "float32" else 2


@dataclass(frozen=True)
class Tensor:
    name: str
    stored_as: str
    shape: list[int]
    size: int
    sample: bytes
    """Its middle bytes."""

    @property
    def format(self) -> str:
        if self.stored_as == "U8" and self.name.endswith("blocks"):
            return "mxfp4"
        return "fp8" if self.stored_as.startswith("F8") else FLOAT_DTYPES.get(self.stored_as, "other")

    def bytes_in(self, dtype: str, widened_formats: Collection[str]) -> int:
        if self.stored_as not in FLOAT_DTYPES and self.format not in widened_formats:
            return self.size
        return math.prod(self.shape) * (2 if self.format == "mxfp4" else 1) * item_size(dtype)


def read_tensors(path: Path) -> list[Tensor]:
    size = path.stat().st_size
    with path.open("rb") as file:
        data_start = 8 + int.from_bytes(file.read(8), "little")
        if data_start > size:
            raise ValueError("the header runs past the end")
        header = json.loads(file.read(data_start - 8))
        header.pop("__metadata__", None)
        tensors = []
        for name, entry in header.items():
            begin, end = entry["data_offsets"]
            if data_start + end > size:
                raise ValueError("a tensor runs past the end")
            middle = (begin + end) // 2
            file.seek(data_start + middle)
            sample = file.read(min(SAMPLE_BYTES, end - middle))
            tensors.append(Tensor(name, entry["dtype"], entry["shape"], end - begin, sample))
        return tensors
