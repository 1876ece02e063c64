"""Attention for a packed pass, whose tokens belong to many texts and stand at any positions."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dlm.datatypes import Ints
from dlm.engine.backend import Array, Attend, Capacity, Ops

# A causal mask wastes half of a square of this side.
QUERIES_AT_ONCE = 128
# Fetching a key costs about as much as this many queries that use it.
FETCH_COST = 7


class Run(NamedTuple):
    """Neighbouring tokens of one text in a pass."""

    offset: int
    """The place of the first in the pass."""
    queries: int
    slots: Ints
    """Those of the text so far, which ends with these tokens."""


class Pool:
    """Named arrays with a row for each slot, made when first written."""

    def __init__(self, ops: Ops, slots: int) -> None:
        self._ops, self._slots = ops, slots
        self.arrays: dict[Hashable, Array] = {}

    def write(self, name: Hashable, slots: Array, rows: Array) -> None:
        if name not in self.arrays:
            self.arrays[name] = self._ops.reserve(self._slots, rows)
        self._ops.put(self.arrays[name], slots, rows)


@dataclass(frozen=True)
class _Plan:
    groups: list[tuple[Array, Attend]]
    """For runs of like size, the `[runs, queries]` places of their tokens, and their kernel."""
    order: Array
    """Where each token's result lies among the groups'."""


class PackedAttention:
    """Stands in for a framework's cache and attention kernel during one pass."""

    def __init__(self, ops: Ops, capacity: Capacity, pool: Pool, runs: Sequence[Run]) -> None:
        self._ops, self._capacity, self._pool, self._runs = ops, capacity, pool, runs
        self._plans: dict[int | None, _Plan] = {}
        self.slots = ops.array(np.concatenate([run.slots[-run.queries :] for run in runs]))
        self.positions = ops.array(np.array([p for run in runs for p in range(len(run.slots))[-run.queries :]]))

    def store(self, layer: int, keys: Array, values: Array) -> None:
        """`[tokens, key heads, size]` each."""
        self._pool.write(("keys", layer), self.slots, keys)
        self._pool.write(("values", layer), self.slots, values)

    def attend(self, layer: int, queries: Array, scale: float, window: int | None) -> Array:
        """`[tokens, heads, size]`, in and out."""
        if window not in self._plans:
            self._plans[window] = self._plan(window)
        ops, plan = self._ops, self._plans[window]
        keys, values = (self._pool.arrays[name, layer] for name in ("keys", "values"))
        mixed = [attend(ops.rows(queries, places), keys, values, scale) for places, attend in plan.groups]
        return ops.rows(ops.concatenate([each.reshape(-1, *each.shape[2:]) for each in mixed]), plan.order)

    def _plan(self, window: int | None) -> _Plan:
        parts = [part for run in self._runs for part in _parts(run, window)]
        parts.sort(key=lambda run: (run.queries, len(run.slots)), reverse=True)
        groups, order, filled = [], np.empty(len(self.slots), np.int64), 0
        for runs in _alike(parts, self._capacity):
            offsets, counts, lengths = np.array([(run.offset, run.queries, len(run.slots)) for run in runs]).T
            # Padding repeats a run's last query, and its last key behind the mask.
            steps = np.minimum(np.arange(counts.max()), counts[:, None] - 1)
            reach = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
            slots = np.concatenate([run.slots for run in runs])[(lengths.cumsum() - lengths)[:, None] + reach]
            places = offsets[:, None] + steps
            visible = self._visible((lengths - counts)[:, None] + steps, slots.shape[1], window)
            groups.append((self._ops.array(places), self._ops.attention(slots, visible)))
            order[places] = filled + counts.max() * np.arange(len(runs))[:, None] + steps
            filled += places.size
        return _Plan(groups, self._ops.array(order))

    def _visible(self, own_keys: Ints, keys: int, window: int | None) -> Array:
        behind = self._ops.array(own_keys)[:, :, None] - self._ops.array(np.arange(keys))
        return (behind >= 0) if window is None else (behind >= 0) & (behind < window)


def _parts(run: Run, window: int | None) -> Iterator[Run]:
    """The run in short parts, each with only the keys that it can see."""
    before = len(run.slots) - run.queries
    for start in range(0, run.queries, QUERIES_AT_ONCE):
        stop = min(start + QUERIES_AT_ONCE, run.queries)
        first_key = 0 if window is None else max(before + start + 1 - window, 0)
        yield Run(run.offset + start, stop - start, run.slots[first_key : before + stop])


def _alike(runs: Sequence[Run], capacity: Capacity) -> Iterator[list[Run]]:
    """Runs, largest first, in groups whose padding costs less than another call would."""
    group: list[Run] = []
    keys = needed = 0
    for run in runs:
        cost = (run.queries + FETCH_COST) * len(run.slots)
        padded_keys = (len(group) + 1) * max(keys, len(run.slots))
        if group and (
            (group[0].queries + FETCH_COST) * padded_keys - needed - cost > capacity.attention_padding
            or padded_keys > capacity.attention_keys
        ):
            yield group
            group, keys, needed = [], 0, 0
        group.append(run)
        keys, needed = max(keys, len(run.slots)), needed + cost
    yield group
