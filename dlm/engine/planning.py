"""Cutting a job into batches that fit the device."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from dlm.datatypes import Ints
from dlm.errors import DlmError

Result = TypeVar("Result")


# What PyTorch, oneDNN and MLX say, each in a plain RuntimeError.
OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "bad_alloc", "malloc", "Insufficient Memory")


def even_slices(length: int, most: int) -> list[slice]:
    count = -(-length // most)
    return [slice(length * part // count, length * (part + 1) // count) for part in range(count)]


def in_batches(rows: Ints, size: int, work: Callable[[Ints], Sequence[Result]]) -> Iterator[tuple[int, Result]]:
    """Each row with its result, from even batches of at most `size`, halved whenever memory runs out."""
    while len(rows):
        batch = rows[even_slices(len(rows), max(size, 1))[0]]
        try:
            results = work(batch)
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not any(phrase in str(error) for phrase in OUT_OF_MEMORY):
                raise
            if len(batch) == 1:
                raise DlmError(
                    "the device ran out of memory on a single text",
                    "Use shorter texts, a narrower --dtype or a smaller model",
                ) from None
            size = len(batch) // 2
            continue
        yield from zip(batch.tolist(), results, strict=True)
        rows = rows[len(batch) :]


def bands(lengths: Ints, reach: Callable[[int], float]) -> Iterator[Ints]:
    """Rows grouped by length, in their own order: a group runs from its shortest length to `reach` of it."""
    rows = np.arange(len(lengths))
    while len(rows):
        near = lengths[rows] <= reach(int(lengths[rows].min()))
        yield rows[near]
        rows = rows[~near]
