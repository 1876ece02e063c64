"""The states of texts that are already written."""

from collections.abc import Iterator, Sequence

import numpy as np

from dlm.checkpoints.tokenizer import Passage
from dlm.datatypes import Floats, Ints
from dlm.engine.backend import Array, Steering
from dlm.engine.batch import Batch, padded, steering_of
from dlm.engine.model import Model
from dlm.engine.planning import bands, even_slices, in_batches


def read_states(
    model: Model, passages: Sequence[Passage], layers: Sequence[int], steering: Steering | None = None
) -> Iterator[tuple[int, Floats]]:
    """Each passage's index and its float32 states `[layers, tokens from its start, width]`, in any order."""
    shape = model.shape
    lengths = np.array([len(passage.ids) for passage in passages])
    kept = lengths - [passage.start for passage in passages]
    cached = shape.cache_bytes_per_token * (max(layers) + 1) // shape.layers
    row_bytes = cached * lengths + 4 * shape.width * len(layers) * kept

    def read(rows: Ints) -> list[Floats]:
        return _read_batch(model, [passages[row] for row in rows], layers, steering_of(steering or {}, rows))

    for band in bands(lengths, lambda shortest: 2 * shortest + 64):
        alike_together = np.array(sorted(band, key=lambda row: list(passages[row].ids)))
        size = model.backend.capacity.batch_bytes // 2 // int(row_bytes[band].max())
        yield from in_batches(alike_together, size, read)


def read_distributions(
    model: Model, passages: Sequence[Passage], steering: Steering | None = None
) -> Iterator[tuple[int, slice, Array]]:
    """A passage's index, some of its tokens from its start, and the log-probabilities that preceded them."""
    before = [Passage(passage.ids[:-1], passage.start - 1) for passage in passages]
    most = model.backend.capacity.head_rows
    waiting: list[tuple[int, int, Floats]] = []
    for index, (states,) in read_states(model, before, [model.shape.layers - 1], steering):
        for part in even_slices(len(states), most):
            if sum(len(each) for _, _, each in waiting) + len(states[part]) > most:
                yield from _through_the_head(model, waiting)
                waiting = []
            waiting.append((index, part.start, states[part]))
    if waiting:
        yield from _through_the_head(model, waiting)


def _through_the_head(model: Model, parts: Sequence[tuple[int, int, Floats]]) -> Iterator[tuple[int, slice, Array]]:
    """Parts of several passages at once, each with its passage's index and its first token's place there."""
    ops, row = model.backend.ops, 0
    logits = model.backend.logits(ops.array(np.concatenate([states for _, _, states in parts])))
    for index, first, states in parts:
        for few in even_slices(len(states), model.reduced_rows):
            logprobs = ops.log_softmax(logits[row + few.start : row + few.stop])
            yield index, slice(first + few.start, first + few.stop), logprobs
        row += len(states)


def read_logprobs(model: Model, passages: Sequence[Passage]) -> list[Floats]:
    """The log-probability of each passage's tokens from its start."""
    ops, found = model.backend.ops, [np.empty(len(passage.ids) - passage.start) for passage in passages]
    for index, part, logprobs in read_distributions(model, passages):
        written = np.array(passages[index].ids[passages[index].start :])[part, None]
        found[index][part] = ops.numpy(ops.take(logprobs, ops.array(written)))[:, 0]
    return list(found)


def _read_batch(model: Model, passages: Sequence[Passage], layers: Sequence[int], steering: Steering) -> list[Floats]:
    ops, width = model.backend.ops, model.shape.width
    starts, lengths = np.array([(passage.start, len(passage.ids)) for passage in passages]).T
    tokens = padded([passage.ids for passage in passages], lengths.max())
    ends = np.cumsum(lengths - starts)
    states = np.empty((len(layers), ends[-1], width), np.float32)
    batch = Batch(model, len(tokens), tokens.shape[1], steering)
    for chunk in batch.chunks(tokens, lengths):
        rows, positions = np.flatnonzero(lengths > chunk.start), np.arange(chunk.start, chunk.stop)
        result = batch.advance(rows, tokens[rows, chunk], layers)
        row, column = np.nonzero((starts[rows, None] <= positions) & (positions < lengths[rows, None]))
        places = (ends - lengths)[rows[row]] + positions[column]
        for index, layer in enumerate(layers if len(places) else []):
            wanted = result.slots[layer][row] * len(positions) + column
            states[index, places] = ops.numpy(ops.rows(result.states[layer].reshape(-1, width), wanted))
    if not np.isfinite(states).all():
        raise model.non_finite()
    return np.split(states, ends[:-1], axis=1)
