"""Writing replies in batches, each row with its own steering."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from dlm.models.batch import Batch, bands, in_batches, padded, steering_of
from dlm.models.protocol import Array, Model, Steering
from dlm.values import Ints, Progress, silent


@dataclass(frozen=True)
class Decoding:
    """Sampling from the whole distribution: no top-k, top-p or penalty. Temperature 0 is greedy."""

    max_tokens: int
    temperature: float
    seed: int = 0
    clean_nll: bool = False
    alternatives: int | None = None
    """Record each token's log-probability, with this many of the likeliest tokens."""


@dataclass(frozen=True)
class Request:
    """Requests with equal prompts and draws get equal noise, which keeps their replies paired."""

    prompt: Sequence[int]
    draw: int = 0


@dataclass
class Reply:
    tokens: list[int] = field(default_factory=list)
    stopped: bool = False
    clean_nll: list[float] = field(default_factory=list)
    """At each step, the unsteered model's surprise, averaged over all that the sampler might have drawn."""
    logprobs: list[float] = field(default_factory=list)
    alternatives: list[dict[int, float]] = field(default_factory=list)


def generate(
    model: Model,
    requests: Sequence[Request],
    decoding: Decoding,
    steering: Steering | None = None,
    progress: Progress = silent,
) -> list[Reply]:
    lengths = np.array([len(request.prompt) for request in requests])
    replies: dict[int, Reply] = {}
    total = len(requests) * decoding.max_tokens

    def write(rows: Ints) -> list[Reply]:
        writer = _Writer(model, [requests[row] for row in rows], decoding, steering_of(steering or {}, rows))
        for done in writer.steps():
            progress("Generating", len(replies) * decoding.max_tokens + done, total)
        return writer.replies

    token_bytes = model.shape.cache_bytes_per_token
    if decoding.clean_nll and steering:
        shared_layers = min(steering) + 1 if model.forks else 0
        token_bytes += token_bytes * (model.shape.layers - shared_layers) // model.shape.layers
    # Longer prompts catch up one token a step, so a batch spans only as many as a reply has.
    for band in bands(lengths, lambda shortest: shortest + max(decoding.max_tokens, 16)):
        longest = int(lengths[band].max()) + decoding.max_tokens
        alike_together = np.array(sorted(band, key=lambda row: (lengths[row], list(requests[row].prompt))))
        size = model.backend.capacity.batch_bytes // (token_bytes * longest)
        for row, reply in in_batches(alike_together, size, write):
            replies[row] = reply
    return [replies[row] for row in range(len(requests))]


class _Writer:
    """One batch of replies. For `clean_nll`, each row has an unsteered twin that is fed the same tokens."""

    def __init__(self, model: Model, requests: Sequence[Request], decoding: Decoding, steering: Steering) -> None:
        self.replies = [Reply() for _ in requests]
        self._model, self._decoding, self._ops = model, decoding, model.backend.ops
        self._copies = 2 if decoding.clean_nll else 1
        self._streams = [repr((decoding.seed, request.draw, list(request.prompt))) for request in requests]
        self._lengths = np.array([len(request.prompt) for request in requests])
        length = int(self._lengths.max()) + decoding.max_tokens
        self._tokens = padded([request.prompt for request in requests], length)
        if decoding.clean_nll:
            steering = {layer: np.vstack([shift, np.zeros_like(shift)]) for layer, shift in steering.items()}
        self._batch = Batch(model, self._copies * len(requests), length, steering)

    def steps(self) -> Iterator[int]:
        """Write to the end, yielding how many of the batch's tokens are settled."""
        live, position = np.arange(len(self.replies)), int(self._lengths.min())
        opening = np.tile(self._tokens[:, :position], (self._copies, 1))
        stretches = list(self._batch.stretches(opening, np.full(len(opening), position)))
        while len(live):
            for stretch in stretches:
                hidden, slots = self._feed(live, stretch)
            due = np.flatnonzero(self._lengths[live] <= position)
            for part in self._model.vocabulary_slices(len(due), self._model.backend.capacity.head_logits):
                self._extend(live[due[part]], hidden, slots[:, due[part]])
            live = np.array([row for row in live if not self._finished(self.replies[row])], np.int64)
            stretches, position = [slice(position, position + 1)], position + 1
            unwritten = sum(self._decoding.max_tokens - len(self.replies[row].tokens) for row in live)
            yield len(self.replies) * self._decoding.max_tokens - unwritten

    def _finished(self, reply: Reply) -> bool:
        return reply.stopped or len(reply.tokens) >= self._decoding.max_tokens

    def _feed(self, live: Ints, stretch: slice) -> tuple[Array, Ints]:
        """The last block's newest outputs, and `[copies, live]` places in them."""
        top = self._model.shape.layers - 1
        rows = np.concatenate([live + copy * len(self.replies) for copy in range(self._copies)])
        result = self._batch.advance(rows, np.tile(self._tokens[live, stretch], (self._copies, 1)), [top])
        return result.states[top][:, -1], result.slots[top].reshape(self._copies, -1)

    def _extend(self, rows: Ints, hidden: Array, slots: Ints) -> None:
        """Give each row its next token. The head wants many rows at once; the reductions want few, in cache."""
        ops, backend = self._ops, self._model.backend
        needed, places = np.unique(slots, return_inverse=True)
        logits = backend.logits(ops.rows(hidden, needed))
        keys = [f"{self._streams[row]} {len(self.replies[row].tokens)}" for row in rows]
        gumbel = cache(lambda key: ops.gumbel(_seed_of(key), logits.shape[-1]))
        for part in self._model.vocabulary_slices(len(rows), backend.capacity.reduced_logits):
            own, *clean = (ops.rows(logits, copy[part]) for copy in places)
            noise = ops.stack([gumbel(key) for key in keys[part]]) if self._decoding.temperature else None
            self._draw(rows[part], own, clean[0] if clean else None, noise)

    def _draw(self, rows: Ints, logits: Array, clean: Array | None, noise: Array | None) -> None:
        ops, decoding = self._ops, self._decoding
        scaled = logits if noise is None else logits / decoding.temperature
        drawn = ops.argmax(scaled if noise is None else scaled + noise)
        replies = [self.replies[row] for row in rows]
        if not np.isfinite(ops.numpy(ops.take(logits, drawn[:, None]))).all():
            raise self._model.non_finite()
        if clean is not None:
            clean = ops.log_softmax(clean)
            expected = ops.take(clean, drawn[:, None]) if noise is None else ops.softmax(scaled) * clean
            for reply, nll in zip(replies, ops.numpy(-expected.sum(-1)).tolist(), strict=True):
                reply.clean_nll.append(nll)
        if decoding.alternatives is not None:
            self._record_logprobs(replies, ops.log_softmax(logits), drawn, decoding.alternatives)
        for row, reply, token in zip(rows, replies, ops.numpy(drawn).tolist(), strict=True):
            self._tokens[row, self._lengths[row] + len(reply.tokens)] = token
            reply.tokens.append(token)
            reply.stopped = token in self._model.tokenizer.stop_ids

    def _record_logprobs(self, replies: Sequence[Reply], logprobs: Array, drawn: Array, count: int) -> None:
        ops = self._ops
        best = ops.top_ids(logprobs, count)
        columns = (ops.take(logprobs, drawn[:, None])[:, 0], best, ops.take(logprobs, best))
        for reply, logprob, ids, values in zip(replies, *(ops.numpy(c).tolist() for c in columns), strict=True):
            reply.logprobs.append(logprob)
            reply.alternatives.append(dict(zip(ids, values, strict=True)))


def _seed_of(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=7).digest())
