"""The usual batch: rows at their own positions, packed into passes with no padding.

The layers up to the first steered one are the *trunk*, where a token's states depend only on the tokens before it.
In the *branches* above they depend on the steering too. Each of the two keeps its tokens in a prefix tree and computes
a token once. A shared prompt, strengths whose texts have not yet parted and the clean twin of a steered row are all
cases of that one rule.
"""

import heapq
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Generic

import numpy as np

from dlm.datatypes import Ints
from dlm.engine.attention import PackedAttention, Pool, Run
from dlm.engine.backend import Array, Capacity
from dlm.engine.batch import AnyRow, Pass, Row, Shifts, Span, on_device
from dlm.engine.model import Model
from dlm.engine.prefix_tree import PrefixTree
from dlm.engine.request import UNSTEERED


@dataclass
class _Stage:
    """The trunk or the branches, with the tokens that the coming pass must compute there."""

    tree: PrefixTree
    pool: Pool
    promised: int = 0
    """Slots that running rows may still ask for."""
    runs: list[Run] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    steerings: list[int] = field(default_factory=list)
    trunk_slots: list[int] = field(default_factory=list)


@dataclass
class _Path:
    """One row's slots in one stage, under one steering."""

    stage: _Stage
    steering: int
    slots: Ints


class PackedBatch(Generic[AnyRow]):
    def __init__(self, model: Model, capacity: Capacity, rows: Sequence[Row], layers: Sequence[int], fork: int) -> None:
        self.running: list[AnyRow] = []
        self._backend, self._capacity, self._layers, self._fork = model.backend, capacity, layers, fork
        ops = model.backend.ops
        self._shifts = Shifts(ops, [UNSTEERED, *(each for row in rows for each in row.steerings)], model.shape.width)
        sizes = _slot_counts(model, capacity, rows, layers, fork)
        self._trunk, self._branches = (_Stage(PrefixTree(size), Pool(ops, size)) for size in sizes)
        self._paths: dict[Row, list[_Path]] = {}

    def step(self, waiting: deque[AnyRow]) -> Pass[AnyRow]:
        for row in self.running:
            if row.done:
                self._release(row)
        self.running = [row for row in self.running if not row.done]
        spans = [self._feed(row) for row in self.running]
        while waiting and self._room > 0 and len(self.running) < self._capacity.rows and self._admit(waiting[0]):
            self.running.append(waiting.popleft())
            spans.append(self._feed(self.running[-1]))
        self._run(self._trunk, -1, self._fork)
        self._run(self._branches, self._fork, max(self._layers))
        states = {n: (self._trunk if n < self._fork else self._branches).pool.arrays[n] for n in self._layers}
        return Pass(spans, states, self._fork)

    @property
    def _room(self) -> int:
        return self._capacity.pass_tokens - max(len(self._trunk.tokens), len(self._branches.tokens))

    def _admit(self, row: Row) -> bool:
        """Only with slots for all that the row may write, so that none is ever turned out."""
        places = [(self._trunk, 0)] * (self._fork >= 0)
        places += [(self._branches, self._shifts.numbers[steering]) for steering in row.steerings]
        for stage in (self._trunk, self._branches):
            held = [stage.tree.held_length(~steering, row.tokens) for where, steering in places if where is stage]
            if stage.promised + row.length * len(held) - sum(held) > stage.tree.available:
                return False
        self._paths[row] = [_Path(stage, steering, np.empty(row.length, np.int64)) for stage, steering in places]
        for path in self._paths[row]:
            path.stage.promised += row.length
        return True

    def _release(self, row: Row) -> None:
        for path in self._paths.pop(row):
            path.stage.tree.release(path.slots[: row.fed].tolist())
            path.stage.promised -= row.length - row.fed

    def _feed(self, row: AnyRow) -> Span[AnyRow]:
        """As many of its tokens as the pass has room for, and at least one. Those computed before take no room."""
        paths, start, room = self._paths[row], row.fed, self._room
        parents = [int(path.slots[start - 1]) if start else ~path.steering for path in paths]
        new = [0] * len(paths)
        for token in row.tokens[start:]:
            for number, path in enumerate(paths):
                # A token that the host has not read counts as unlike any other row's.
                slot, is_new = path.stage.tree.hold((parents[number], token if token >= 0 else ~row.index))
                path.slots[row.fed] = parents[number] = slot
                new[number] += is_new
            row.fed += 1
            if max(new) >= max(room, 1):
                break
        for path, count in zip(paths, new, strict=True):
            stage, fresh = path.stage, slice(row.fed - count, row.fed)
            stage.promised -= row.fed - start
            if count:
                stage.runs.append(Run(len(stage.tokens), count, path.slots[: row.fed]))
                stage.tokens += row.tokens[fresh]
                stage.steerings += [path.steering] * count
                stage.trunk_slots += paths[0].slots[fresh].tolist()
        places = [path.slots[start : row.fed].tolist() for path in paths]
        return Span(row, start, row.fed, places[0], places[-len(row.steerings) :])

    def _run(self, stage: _Stage, below: int, stop: int) -> None:
        """Compute the stage's new tokens, in the blocks after `below` and up to `stop`."""
        if not stage.runs:
            return
        ops, in_trunk = self._backend.ops, stage is self._trunk
        attention = PackedAttention(ops, self._capacity, stage.pool, stage.runs)
        steerings = ops.array(np.array(stage.steerings))
        kept = {*self._layers, stop}

        def tap(layer: int, hidden: Array) -> Array:
            hidden = hidden if in_trunk else self._shifts.added(layer, hidden, steerings)
            if layer in kept:
                stage.pool.write(layer, attention.slots, hidden[:, 0])
            return hidden

        taps = {layer: partial(tap, layer) for layer in {*kept, *self._shifts.tables} if layer >= below}
        given = None
        if below >= 0:
            given = below, ops.rows(self._trunk.pool.arrays[below], np.array(stage.trunk_slots))[:, None]
        tokens = on_device(ops, np.array(stage.tokens)[:, None], self.running)
        self._backend.run(tokens, attention, taps, stop, given)
        ops.start(list(stage.pool.arrays.values()))
        stage.runs, stage.tokens, stage.steerings, stage.trunk_slots = [], [], [], []


def _slot_counts(model: Model, capacity: Capacity, rows: Sequence[Row], layers: Sequence[int], fork: int) -> list[int]:
    """For the trunk and the branches: what a full batch could use, cut to the memory, and always one row's worth."""
    needs = [[row.length * (fork >= 0) for row in rows], [row.length * len(row.steerings) for row in rows]]
    wanted = [sum(heapq.nlargest(capacity.rows, stage)) for stage in needs]
    if all(row.length == len(row.tokens) for row in rows):
        # Rows that write nothing leave as soon as they have been fed.
        wanted = [min(slots, 2 * (max(need) + capacity.pass_tokens)) for slots, need in zip(wanted, needs, strict=True)]
    below = sum(layer < fork for layer in layers)
    slot_bytes = [
        model.shape.token_bytes(blocks=fork + 1, states=below + 1),
        model.shape.token_bytes(blocks=max(layers) - fork, states=len(layers) - below),
    ]
    share = min(capacity.batch_bytes / int(np.dot(wanted, slot_bytes)), 1)
    return [max(int(slots * share), *need) for slots, need in zip(wanted, needs, strict=True)]
