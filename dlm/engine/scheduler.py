"""Taking any mix of rows through the model, in batches that fit the device."""

from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from dlm.engine.batch import AnyRow, Batch, Pass, Row
from dlm.engine.lockstep import LockstepBatch
from dlm.engine.model import Model
from dlm.engine.packed import PackedBatch

Result_co = TypeVar("Result_co", covariant=True)

# What PyTorch, oneDNN and MLX say, each in a plain RuntimeError.
OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "bad_alloc", "malloc", "Insufficient Memory")


class Task(Protocol[AnyRow, Result_co]):
    """What is done with the states: drawing tokens from them, or keeping them."""

    def take(self, result: Pass[AnyRow]) -> Sequence[Result_co]:
        """Give rows their next tokens or mark them done, and return what has come of it."""

    def forget(self) -> list[AnyRow]:
        """After memory ran out, drop what was under way. Returns the rows that have tokens to draw again."""


def run(
    model: Model, rows: Iterable[AnyRow], layers: Sequence[int], task: Task[AnyRow, Result_co]
) -> Iterator[Result_co]:
    """Results as they come. Whenever memory runs out, unfinished rows go on in batches of half the size."""
    capacity, new_batch = model.backend.capacity, PackedBatch if model.packs else LockstepBatch
    for fork, waiting in _by_fork(model, rows, max(layers)).items():
        while waiting:
            lost = yield from _drained(new_batch(model, capacity, waiting, layers, fork), waiting, task)
            model.backend.release_memory()
            if lost is not None:
                capacity = capacity.halved()
                for row in lost:
                    row.fed = 0
                waiting.extendleft(row for row in reversed(lost) if not row.done)


def _drained(
    batch: Batch[AnyRow], waiting: deque[AnyRow], task: Task[AnyRow, Result_co]
) -> Generator[Result_co, None, list[AnyRow] | None]:
    """If memory runs out first, it returns the rows that were under way."""
    while waiting or not all(row.done for row in batch.running):
        try:
            results = task.take(batch.step(waiting))
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not any(phrase in str(error) for phrase in OUT_OF_MEMORY):
                raise
            return list(dict.fromkeys([*task.forget(), *batch.running]))
        yield from results
    return None


def _by_fork(model: Model, rows: Iterable[AnyRow], top: int) -> dict[int, deque[AnyRow]]:
    """Rows by the first layer that they steer, with those that can share work side by side."""

    def fork_of(row: Row) -> int:
        steered = [layer for steering in row.steerings for layer in steering.shifts if layer <= top]
        return min(steered) if steered and model.forks else -1

    ordered = sorted(rows, key=lambda row: (0 if model.packs else len(row.tokens), row.tokens))
    forks = [fork_of(row) for row in ordered]
    highest, groups = max(forks, default=-1), defaultdict[int, deque[AnyRow]](deque)
    for row, fork in zip(ordered, forks, strict=True):
        # An unsteered row fits in any batch.
        groups[highest if fork < 0 else fork].append(row)
    return groups
