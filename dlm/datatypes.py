"""The kinds of value that pass between engines and into artifacts."""

from typing import Annotated, Any, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, WithJsonSchema

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]


class Progress(Protocol):
    def __call__(self, stage: str, done: int, total: int, share: float | None = None, /) -> None:
        """`share` is how much of the work is behind, where many items are under way and the count says too little."""


def silent(stage: str, done: int, total: int, share: float | None = None) -> None:
    """The progress callback that reports nothing."""


def renamed(progress: Progress, stage: str) -> Progress:
    return lambda _, done, total, share=None: progress(stage, done, total, share)


def after(progress: Progress, stage: str, kept: int) -> Progress:
    """For the rest of a job, of which that many items were finished by an earlier run."""

    def report(_: str, done: int, total: int, share: float | None = None) -> None:
        behind = done if share is None else share * total
        progress(stage, kept + done, kept + total, (kept + behind) / max(kept + total, 1))

    return report


class Value(BaseModel):
    """An immutable record whose numbers are all finite, so that it can be written as strict JSON."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


def _unit_vector(numbers: Any) -> Floats:
    try:
        vector = np.ascontiguousarray(numbers, dtype=np.float32)
    except TypeError as error:
        raise ValueError("should be a list of numbers") from error
    if vector.ndim != 1 or not np.isclose(np.linalg.norm(vector), 1, atol=1e-3):
        raise ValueError("should be a list of finite numbers with unit length")
    return vector


UnitVector = Annotated[
    Floats,
    PlainValidator(_unit_vector),
    PlainSerializer(lambda vector: vector.tolist(), when_used="json"),
    WithJsonSchema({"type": "array", "items": {"type": "number"}}),
]


class Identity(Value):
    """Which weights these are, and how they were run."""

    id: str
    revision: str | None
    fingerprint: str
    model_type: str
    quantised: bool
    backend: str
    device: str
    dtype: str


class Memory(Protocol):
    """Finished work, kept so that a run which is stopped can go on. Questions and answers are JSON."""

    def get(self, question: Any) -> Any: ...
    def put(self, question: Any, answer: Any) -> None: ...
