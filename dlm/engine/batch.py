"""Rows that move through the model in step, sharing all the work that they have in common.

Every row is at the same position, so nothing is padded on the left and no row needs a mask of its own.
Rows with the same tokens so far are one *trunk* up to the first steered layer. Above it they part into
one *branch* for each distinct steering. A shared prompt, strengths whose texts have not yet diverged and
the clean twin of a steered row are all cases of that one rule. Tokens that the host has not read yet
count as all different.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dlm.datatypes import Floats, Ints
from dlm.engine.backend import Array, Ops, Steering
from dlm.engine.model import Model


@dataclass(frozen=True)
class Groups:
    slots: Ints
    """Each row's place in the batch."""
    leaders: Ints
    """For each place, one of its rows."""


def regroup(parents: Ints, keys: Ints) -> Groups:
    """Split each old group by `keys`. A group keeps its parent's place if it can, so little cache is copied."""
    members: dict[bytes, list[int]] = {}
    for row, key in enumerate(np.column_stack([parents, keys])):
        members.setdefault(key.tobytes(), []).append(row)
    slots = np.empty(len(parents), np.int64)
    leaders = np.full(len(members), -1)
    displaced = []
    for rows in members.values():
        slot = parents[rows[0]]
        if slot < len(leaders) and leaders[slot] < 0:
            slots[rows], leaders[slot] = slot, rows[0]
        else:
            displaced.append(rows)
    for slot, rows in zip(np.flatnonzero(leaders < 0), displaced, strict=True):
        slots[rows], leaders[slot] = slot, rows[0]
    return Groups(slots, leaders)


@dataclass(frozen=True)
class Pass:
    """Block outputs `[places, tokens, width]` of one forward pass, by layer, and each row's place in them."""

    states: dict[int, Array]
    slots: dict[int, Ints]


class Batch:
    def __init__(self, model: Model, rows: int, length: int, steering: Steering) -> None:
        self._model = model
        self._cache = model.backend.new_cache(rows, length)
        self._held: dict[int, int] = {}  # How many places the cache has, from each layer at which that changes.
        self._shifts = {layer: model.backend.ops.array(shift) for layer, shift in steering.items()}
        self._trunks, self._branches = np.zeros((2, rows), np.int64)
        self._variants: Ints = np.zeros(rows, np.int64)
        if steering:
            shifts = np.hstack(list(steering.values())).astype(np.float32) + 0.0  # -0.0 becomes 0.0
            self._variants = regroup(self._trunks, shifts.view(np.int32)).slots
        self._fork = min(steering) if steering and model.forks else -1

    def advance(self, rows: Ints, tokens: Ints, layers: Sequence[int], unread: Array | None = None) -> Pass:
        """Feed `tokens[i]` to row `rows[i]`, and read `layers`. A row left out is finished for good.

        The token `~n` stands for `unread[n]`, which is still on the device.
        """
        stop, fork = max(layers), self._fork
        branches = trunks = self._split(
            self._branches, rows, np.column_stack([self._variants[rows], tokens]), range(fork + 1, stop + 1)
        )
        if fork >= 0:
            trunks = self._split(self._trunks, rows, tokens, range(fork + 1))
        ops = self._model.backend.ops
        origins, leaders = trunks.slots[branches.leaders], rows[branches.leaders]
        states = {}

        def tap(layer: int, hidden: Array) -> Array:
            if layer == fork:
                hidden = ops.rows(hidden, origins)
            if layer in self._shifts:
                hidden = ops.add(hidden, ops.rows(self._shifts[layer], leaders)[:, None])
            if layer in layers:
                states[layer] = hidden
            return hidden

        taps = {layer: partial(tap, layer) for layer in {*layers, *self._shifts}}
        self._model.backend.run(_on_device(ops, tokens[trunks.leaders], unread), self._cache, taps, stop)
        return Pass(states, {layer: (trunks if layer < fork else branches).slots for layer in layers})

    def chunks(self, tokens: Ints, lengths: Ints) -> Iterator[slice]:
        """Cut known tokens into passes, ending each where rows have parted or finished enough to pay for it."""
        capacity = self._model.backend.capacity.pass_tokens
        order = np.lexsort([*tokens.T[::-1], self._variants])
        keyed = np.column_stack([self._variants, tokens])[order]
        differs = np.column_stack([keyed[1:] != keyed[:-1], np.ones(len(keyed) - 1, bool)])
        alone_from = np.concatenate([[0], differs.argmax(axis=1) - 1])
        lengths = lengths[order]

        start = needed = 0
        for position in range(tokens.shape[1]):
            alone = alone_from <= position
            needed += int(np.sum(alone & (lengths > position)))
            computed = int(np.sum(alone & (lengths > start))) * (position + 1 - start)
            if position > start and (computed > capacity or computed - needed > capacity // 32):
                yield slice(start, position)
                start, needed = position, int(np.sum(alone & (lengths > position)))
        yield slice(start, tokens.shape[1])

    def _split(self, places: Ints, rows: Ints, keys: Ints, layers: range) -> Groups:
        groups = regroup(places[rows], keys)
        parents, held = places[rows][groups.leaders], self._held.get(layers.start)
        if held and not np.array_equal(parents, np.arange(held)):
            self._cache.reorder(layers, parents)
        self._held[layers.start] = len(parents)
        places[rows] = groups.slots
        return groups


def _on_device(ops: Ops, tokens: Ints, unread: Array | None) -> Array:
    if unread is None:
        return ops.array(tokens)
    known = tokens.ravel()
    places = np.where(known < 0, ~known, len(unread) + np.arange(len(known)))
    return ops.rows(ops.concatenate([unread, ops.array(known)]), places).reshape(tokens.shape)


def padded(sequences: Sequence[Sequence[int]], length: int) -> Ints:
    """Rows filled out on the right, where a causal model cannot see it."""
    tokens = np.zeros((len(sequences), length), np.int64)
    for row, sequence in zip(tokens, sequences, strict=True):
        row[: len(sequence)] = sequence
    return tokens


def on_every_row(shifts: Mapping[int, Floats], rows: int) -> Steering:
    return {layer: np.broadcast_to(shift, (rows, len(shift))) for layer, shift in shifts.items()}


def steering_of(steering: Steering, rows: Ints) -> Steering:
    return {layer: shift[rows] for layer, shift in steering.items()}
