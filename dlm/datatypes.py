"""The kinds of value that pass between engines and into artifacts."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, WithJsonSchema

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the work done and the work in all."""


def silent(stage: str, done: int, total: int) -> None:
    """The progress callback that reports nothing."""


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
