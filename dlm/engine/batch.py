"""What the two kinds of batch have in common: the rows that they take, and the passes that they make."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from dlm.datatypes import Ints
from dlm.engine.backend import Array, Ops
from dlm.engine.request import Steering


@dataclass(eq=False)
class Row:
    """A request under way."""

    index: int
    tokens: list[int]
    """The token `~n` stands for `unread[n]`, which is still on the device."""
    length: int
    """The most tokens that will ever be fed."""
    steerings: tuple[Steering, ...]
    """Its own, and that of any twin which is fed the same tokens."""
    fed: int = 0
    unread: Array | None = None
    done: bool = False


AnyRow = TypeVar("AnyRow", bound=Row)


@dataclass(frozen=True)
class Span(Generic[AnyRow]):
    """The tokens that one row was fed in a pass, and where their states lie."""

    row: AnyRow
    start: int
    stop: int
    trunk: Sequence[int]
    """Places in the layers below the fork, which a row's steerings share."""
    branches: Sequence[Sequence[int]]
    """Places from the fork up, for each steering."""


@dataclass(frozen=True)
class Pass(Generic[AnyRow]):
    spans: list[Span[AnyRow]]
    states: dict[int, Array]
    """`[places, width]` by layer. They hold until the next pass."""
    fork: int
    """The layer at which steerings part, or -1 if they share no layer."""


class Batch(Protocol[AnyRow]):
    running: list[AnyRow]

    def step(self, waiting: deque[AnyRow]) -> Pass[AnyRow]:
        """Let go of rows that are done, take in those that now fit, and make one forward pass."""


def on_device(ops: Ops, tokens: Ints, rows: Sequence[Row]) -> Array:
    if tokens.min() >= 0:
        return ops.array(tokens)
    # Every unread token is fed in the pass after its draw, so all come from one array.
    unread = next(row.unread for row in rows if row.tokens[-1] < 0 and row.unread is not None)
    known = tokens.ravel()
    places = np.where(known < 0, ~known, len(unread) + np.arange(len(known)))
    return ops.rows(ops.concatenate([unread, ops.array(known)]), places).reshape(tokens.shape)


class Shifts:
    """The steerings of a batch's rows, as one table a layer."""

    def __init__(self, ops: Ops, steerings: Sequence[Steering], width: int) -> None:
        self._ops = ops
        self.numbers = {steering: number for number, steering in enumerate(dict.fromkeys(steerings))}
        zero = np.zeros(width, np.float32)
        self.tables = {
            layer: ops.array(np.stack([steering.shifts.get(layer, zero) for steering in self.numbers]))
            for layer in {layer for steering in self.numbers for layer in steering.shifts}
        }

    def added(self, layer: int, hidden: Array, numbers: Array) -> Array:
        """`[places, tokens, width]` states, each place with the steering of that number."""
        if layer not in self.tables:
            return hidden
        return self._ops.add(hidden, self._ops.rows(self.tables[layer], numbers)[:, None])
