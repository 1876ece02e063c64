"""The plain batch, for an architecture whose cache cannot take uneven rows, such as one with recurrent layers.

Every row is at the same position, and the framework's own cache does the work. A longer prompt catches up while the
others write, and new rows wait until all have finished. Rows with the same tokens so far still share a place.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic

import numpy as np

from dlm.checkpoints.tokenizer import shared_length
from dlm.datatypes import Ints
from dlm.engine.backend import Array, Capacity
from dlm.engine.batch import AnyRow, Pass, Row, Shifts, Span, on_device
from dlm.engine.model import Model

MIN_CATCH_UP = 16


@dataclass(frozen=True)
class Groups:
    places: Ints
    """Each text's place in the batch."""
    leaders: Ints
    """For each place, one of its texts."""


def regroup(parents: Ints, keys: Ints) -> Groups:
    """Split each old group by `keys`. A group keeps its parent's place if it can, so little cache is copied."""
    members: dict[bytes, list[int]] = {}
    for text, key in enumerate(np.column_stack([parents, keys])):
        members.setdefault(key.tobytes(), []).append(text)
    places = np.empty(len(parents), np.int64)
    leaders = np.full(len(members), -1)
    displaced = []
    for texts in members.values():
        place = parents[texts[0]]
        if place < len(leaders) and leaders[place] < 0:
            places[texts], leaders[place] = place, texts[0]
        else:
            displaced.append(texts)
    for place, texts in zip(np.flatnonzero(leaders < 0), displaced, strict=True):
        places[texts], leaders[place] = place, texts[0]
    return Groups(places, leaders)


class LockstepBatch(Generic[AnyRow]):
    """A *text* is one row under one of its steerings."""

    def __init__(self, model: Model, capacity: Capacity, rows: Sequence[Row], layers: Sequence[int], fork: int) -> None:
        self.running: list[AnyRow] = []
        self._model, self._capacity, self._layers, self._fork = model, capacity, layers, fork
        self._shifts = Shifts(model.backend.ops, [each for row in rows for each in row.steerings], model.shape.width)

    def step(self, waiting: deque[AnyRow]) -> Pass[AnyRow]:
        self.running = [row for row in self.running if not row.done]
        if not self.running:
            self._begin(waiting)
        start, stop = self.running[0].fed, self._chunk_end()
        texts = np.concatenate([self._texts[row] for row in self.running])
        tokens = np.zeros((len(self._steerings), stop - start), np.int64)  # A causal model cannot see what pads it.
        for row in self.running:
            chunk = row.tokens[start:stop]
            tokens[self._texts[row], : len(chunk)], row.fed = chunk, start + len(chunk)
        states = self._run(texts, tokens[texts])

        def places(of_texts: Ints, text: int, row: Row) -> range:
            first = int(of_texts[text]) * (stop - start)
            return range(first, first + row.fed - start)

        spans = [
            Span(
                row,
                start,
                row.fed,
                places(self._trunks, self._texts[row][0], row),
                [places(self._branches, text, row) for text in self._texts[row]],
            )
            for row in self.running
        ]
        return Pass(spans, states, self._fork)

    def _begin(self, waiting: deque[AnyRow]) -> None:
        """Take the next rows, shortest first, as far as they fit and can catch up."""
        shortest, fork, shape = len(waiting[0].tokens), self._fork, self._model.shape
        writes = waiting[0].length - shortest
        reach = shortest + max(writes, MIN_CATCH_UP) if writes else 2 * shortest + 4 * MIN_CATCH_UP
        token_bytes = state_bytes = length = 0
        while waiting and len(waiting[0].tokens) <= reach and len(self.running) < self._capacity.rows:
            row = waiting[0]
            token_bytes += shape.token_bytes(fork + 1 + (max(self._layers) - fork) * len(row.steerings), 0)
            token_bytes += shape.token_bytes(0, len(self._layers) * (not writes))
            state_bytes += shape.state_bytes * len(row.steerings)
            if self.running and state_bytes + token_bytes * max(length, row.length) > self._capacity.batch_bytes:
                break
            length = max(length, row.length)
            self.running.append(waiting.popleft())
        self._steerings = np.array([self._shifts.numbers[each] for row in self.running for each in row.steerings])
        ends = np.cumsum([len(row.steerings) for row in self.running])
        self._texts = {r: np.arange(end - len(r.steerings), end) for r, end in zip(self.running, ends, strict=True)}
        self._trunks, self._branches = np.zeros((2, len(self._steerings)), np.int64)
        self._held: dict[int, int] = {}  # How many places the cache has, from each layer at which that changes.
        places = [len(self.running if layer <= fork else self._steerings) for layer in range(shape.layers)]
        self._cache = self._model.backend.new_cache(places, length)

    def _chunk_end(self) -> int:
        """What all rows share goes first, and once. No chunk passes a token that a row has yet to write."""
        start, capacity = self.running[0].fed, self._capacity
        unknown = [len(row.tokens) for row in self.running if len(row.tokens) < row.length]
        end = min(unknown or [max(row.length for row in self.running)])
        if not self._model.chunks:
            return start + 1 if start else end
        chunks = [row.tokens[start:end] for row in self.running]
        if shared := shared_length(min(chunks), max(chunks)):
            return start + min(shared, max(capacity.pass_tokens // len(set(self._steerings)), 1))
        return min(end, start + max(capacity.pass_tokens // sum(len(row.steerings) for row in self.running), 1))

    def _run(self, texts: Ints, tokens: Ints) -> dict[int, Array]:
        ops, fork, stop = self._model.backend.ops, self._fork, max(self._layers)
        keys = np.column_stack([self._steerings[texts], tokens])
        branches = trunks = self._split(self._branches, texts, keys, range(fork + 1, stop + 1))
        if fork >= 0:
            trunks = self._split(self._trunks, texts, tokens, range(fork + 1))
        steerings, states = ops.array(self._steerings[texts[branches.leaders]]), {}

        def tap(layer: int, hidden: Array) -> Array:
            if layer == fork:
                hidden = ops.rows(hidden, trunks.places[branches.leaders])
            hidden = self._shifts.added(layer, hidden, steerings)
            if layer in self._layers:
                states[layer] = hidden.reshape(-1, hidden.shape[-1])
            return hidden

        taps = {layer: partial(tap, layer) for layer in {*self._layers, *self._shifts.tables}}
        self._model.backend.run(on_device(ops, tokens[trunks.leaders], self.running), self._cache, taps, stop)
        return states

    def _split(self, places: Ints, texts: Ints, keys: Ints, layers: range) -> Groups:
        groups = regroup(places[texts], keys)
        parents, held = places[texts][groups.leaders], self._held.get(layers.start)
        if held and not np.array_equal(parents, np.arange(held)):
            self._cache.reorder(layers, parents)
        self._held[layers.start] = len(parents)
        places[texts] = groups.places
        return groups
