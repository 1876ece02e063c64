"""The states and the log-probabilities of texts that are already written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dlm.datatypes import Floats, Ints, Progress, silent
from dlm.engine import scheduler
from dlm.engine.backend import Array
from dlm.engine.batch import Pass, Row
from dlm.engine.model import Model
from dlm.engine.request import Request
from dlm.engine.sampler import even_slices


def read_states(model: Model, requests: Sequence[Request], layers: Sequence[int]) -> Iterator[tuple[int, Floats]]:
    """Each request's index and its float32 states `[layers, tokens from its start, width]`, as it finishes."""
    rows = (
        _Reading(index, list(request.tokens), len(request.tokens), (request.steering,), start=request.start)
        for index, request in enumerate(requests)
    )
    return scheduler.run(model, rows, layers, _Reader(model, layers))


def read_distributions(model: Model, requests: Sequence[Request]) -> Iterator[tuple[int, slice, Array]]:
    """A request's index, some of its tokens from its start, and the log-probabilities that preceded them."""
    before = [replace(request, tokens=request.tokens[:-1], start=request.start - 1) for request in requests]
    most = model.backend.capacity.head_rows
    waiting: list[tuple[int, int, Floats]] = []
    for index, (states,) in read_states(model, before, [model.shape.layers - 1]):
        for part in even_slices(len(states), most):
            if sum(len(each) for _, _, each in waiting) + len(states[part]) > most:
                yield from _through_the_head(model, waiting)
                waiting = []
            waiting.append((index, part.start, states[part]))
    if waiting:
        yield from _through_the_head(model, waiting)


def read_logprobs(model: Model, requests: Sequence[Request], progress: Progress = silent) -> list[Floats]:
    """The log-probability of each request's tokens from its start."""
    written = [np.array(request.tokens[request.start :])[:, None] for request in requests]
    return [each[:, 0] for each in read_candidates(model, requests, written, progress)]


def read_candidates(
    model: Model, requests: Sequence[Request], candidates: Sequence[Ints], progress: Progress = silent
) -> list[Floats]:
    """The log-probabilities of `[tokens from the start, candidates]` ids, for each request."""
    ops, found, done = model.backend.ops, [np.empty(each.shape) for each in candidates], 0
    for index, part, logprobs in read_distributions(model, requests):
        found[index][part] = ops.numpy(ops.take(logprobs, ops.array(candidates[index][part])))
        progress("Scoring", done := done + (part.stop == len(found[index])), len(requests))
    return list(found)


def _through_the_head(model: Model, parts: Sequence[tuple[int, int, Floats]]) -> Iterator[tuple[int, slice, Array]]:
    """Parts of several requests at once, each with its request's index and its first token's place there."""
    ops, row = model.backend.ops, 0
    logits = model.backend.logits(ops.array(np.concatenate([states for _, _, states in parts])))
    for index, first, states in parts:
        for few in even_slices(len(states), model.reduced_rows):
            logprobs = ops.log_softmax(logits[row + few.start : row + few.stop])
            yield index, slice(first + few.start, first + few.stop), logprobs
        row += len(states)


@dataclass(eq=False, kw_only=True)
class _Reading(Row):
    start: int


class _Reader:
    def __init__(self, model: Model, layers: Sequence[int]) -> None:
        self._model, self._layers = model, layers
        self._parts: dict[_Reading, list[Floats]] = {}

    def take(self, result: Pass[_Reading]) -> list[tuple[int, Floats]]:
        ops, spans = self._model.backend.ops, result.spans
        skipped = [max(span.row.start - span.start, 0) for span in spans]
        trunks = [span.trunk[skip:] for span, skip in zip(spans, skipped, strict=True)]
        branches = [span.branches[0][skip:] for span, skip in zip(spans, skipped, strict=True)]
        ends = np.cumsum([len(places) for places in trunks])
        states = np.empty((len(self._layers), ends[-1], self._model.shape.width), np.float32)
        below, above = (np.array([place for each in places for place in each]) for places in (trunks, branches))
        for number, layer in enumerate(self._layers if ends[-1] else []):
            states[number] = ops.numpy(ops.rows(result.states[layer], below if layer < result.fork else above))
        if not np.isfinite(states).all():
            raise self._model.non_finite()
        for span, part in zip(spans, np.split(states, ends[:-1], axis=1), strict=True):
            self._parts.setdefault(span.row, []).append(part)
        ended = [span.row for span in spans if span.stop == span.row.length]
        results = [(row.index, np.concatenate(self._parts.pop(row), axis=1)) for row in ended]
        for row in ended:
            row.done = True
        return results

    def forget(self) -> list[_Reading]:
        self._parts.clear()
        return []
