"""The states of texts that are already written."""

from collections.abc import Iterator, Sequence

import numpy as np

from dlm.models.batch import Batch, bands, in_batches, padded, steering_of
from dlm.models.protocol import Array, Model, Steering
from dlm.models.tokenizer import Passage
from dlm.values import Floats, Ints


def read_states(
    model: Model, passages: Sequence[Passage], layers: Sequence[int], steering: Steering | None = None
) -> Iterator[tuple[int, Floats]]:
    """Each passage's index and its float32 states `[layers, tokens from its start, width]`, in any order."""
    shape = model.shape
    lengths = np.array([len(passage.ids) for passage in passages])
    cached = shape.cache_bytes_per_token * (max(layers) + 1) // shape.layers
    token_bytes = cached + 4 * shape.width * len(layers)

    def read(rows: Ints) -> list[Floats]:
        return _read_batch(model, [passages[row] for row in rows], layers, steering_of(steering or {}, rows))

    for band in bands(lengths, lambda shortest: 2 * shortest + 64):
        alike_together = np.array(sorted(band, key=lambda row: list(passages[row].ids)))
        size = model.backend.capacity.batch_bytes // 2 // (token_bytes * int(lengths[band].max()))
        yield from in_batches(alike_together, size, read)


def read_distributions(
    model: Model, passages: Sequence[Passage], steering: Steering | None = None
) -> Iterator[tuple[int, slice, Array]]:
    """A passage's index, some of its tokens from its start, and the log-probabilities that preceded them."""
    backend, before = model.backend, [Passage(passage.ids[:-1], passage.start - 1) for passage in passages]
    for index, (states,) in read_states(model, before, [model.shape.layers - 1], steering):
        for part in model.vocabulary_slices(len(states), backend.capacity.head_logits):
            yield index, part, backend.ops.log_softmax(backend.logits(backend.ops.array(states[part])))


def read_logprobs(model: Model, passages: Sequence[Passage]) -> list[Floats]:
    """The log-probability of each passage's tokens from its start."""
    ops, found = model.backend.ops, [np.empty(len(passage.ids) - passage.start) for passage in passages]
    for index, part, logprobs in read_distributions(model, passages):
        written = np.array(passages[index].ids[passages[index].start :])[part, None]
        found[index][part] = ops.numpy(ops.take(logprobs, ops.array(written)))[:, 0]
    return list(found)


def _read_batch(model: Model, passages: Sequence[Passage], layers: Sequence[int], steering: Steering) -> list[Floats]:
    lengths = np.array([len(passage.ids) for passage in passages])
    tokens = padded([passage.ids for passage in passages], lengths.max())
    first = min(passage.start for passage in passages)
    states = np.empty((len(passages), len(layers), tokens.shape[1] - first, model.shape.width), np.float32)
    batch = Batch(model, len(tokens), tokens.shape[1], steering)
    for stretch in batch.stretches(tokens, lengths):
        rows = np.flatnonzero(lengths > stretch.start)
        result = batch.advance(rows, tokens[rows, stretch], layers)
        if stretch.stop <= first:
            continue
        begin = max(stretch.start, first)
        for index, layer in enumerate(layers):
            outputs = model.backend.ops.numpy(result.states[layer][:, begin - stretch.start :])
            if not np.isfinite(outputs).all():
                raise model.non_finite()
            states[rows, index, begin - first : stretch.stop - first] = outputs[result.slots[layer]]
    return [
        row[:, passage.start - first : len(passage.ids) - first] for row, passage in zip(states, passages, strict=True)
    ]
