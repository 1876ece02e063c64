"""A LoRA adapter: low-rank changes to some of a model's projections."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dlm.datatypes import Floats

Place = tuple[int, str]
"""A block, and a projection's path within it. Frameworks agree on that, and not on what comes before it."""

_IN_A_BLOCK = re.compile(r"(?:.*?\.)??(\d+)\.(.+)")
_NOT_TEXT = re.compile("vision|visual|audio")
# mlx-lm and llama.cpp store the MLP of a Granite 4 without experts as they store Llama's.
UNFUSED = {
    "shared_mlp.input_linear": ("mlp.gate_proj", "mlp.up_proj"),
    "shared_mlp.output_linear": ("mlp.down_proj",),
}


@dataclass(frozen=True)
class LowRank:
    """It adds `up @ down @ x` to a projection's output."""

    down: Floats
    up: Floats

    def split(self, parts: int) -> list["LowRank"]:
        return [LowRank(self.down, up) for up in np.split(self.up, parts)]


@dataclass(frozen=True)
class Adapter:
    changes: Mapping[str, LowRank]
    """By the name of the projection in transformers."""

    @property
    def rank(self) -> int:
        return max(len(change.down) for change in self.changes.values())

    @cached_property
    def digest(self) -> str:
        found = hashlib.sha256()
        for name, change in sorted(self.changes.items()):
            found.update(name.encode() + change.down.tobytes() + change.up.tobytes())
        return found.hexdigest()

    @property
    def by_place(self) -> dict[Place, LowRank]:
        return {place: change for name, change in self.changes.items() if (place := place_of(name))}

    def times(self, scale: float) -> "Adapter":
        return Adapter({name: LowRank(each.down, each.up * np.float32(scale)) for name, each in self.changes.items()})


def is_for_text(name: str) -> bool:
    return not _NOT_TEXT.search(name)


def place_of(name: str) -> Place | None:
    found = _IN_A_BLOCK.fullmatch(name)
    return (int(found[1]), found[2]) if found and is_for_text(name) else None
