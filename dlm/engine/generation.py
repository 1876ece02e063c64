"""Writing replies in batches, each row with its own steering."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dlm.datatypes import Ints, Progress, silent
from dlm.engine.backend import Array, Steering
from dlm.engine.batch import Batch, padded, steering_of
from dlm.engine.model import Model
from dlm.engine.planning import bands, in_batches
from dlm.engine.sampler import Decoding, Drawn, draw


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
    """One batch of replies. For `clean_nll`, each row has an unsteered twin that is fed the same tokens.

    Tokens stay on the device for `steps_ahead` steps. A row that stops meanwhile runs on, and its surplus is dropped.
    """

    def __init__(self, model: Model, requests: Sequence[Request], decoding: Decoding, steering: Steering) -> None:
        self.replies = [Reply() for _ in requests]
        self._model, self._decoding, self._ops = model, decoding, model.backend.ops
        self._copies = 2 if decoding.clean_nll else 1
        self._streams = [repr((decoding.seed, request.draw, list(request.prompt))) for request in requests]
        self._starts = np.array([len(request.prompt) for request in requests])
        self._ends = self._starts + decoding.max_tokens
        self._tokens = padded([request.prompt for request in requests], self._ends.max())
        self._unread: list[tuple[Ints, Drawn]] = []
        if decoding.clean_nll:
            steering = {layer: np.vstack([shift, np.zeros_like(shift)]) for layer, shift in steering.items()}
        self._batch = Batch(model, self._copies * len(requests), self._tokens.shape[1], steering)

    def steps(self) -> Iterator[int]:
        """Write to the end, yielding how many of the batch's tokens are settled."""
        live, position = np.arange(len(self.replies)), int(self._starts.min())
        opening = np.tile(self._tokens[:, :position], (self._copies, 1))
        chunks = list(self._batch.chunks(opening, np.full(len(opening), position)))
        while len(live):
            for chunk in chunks:
                hidden, slots = self._feed(live, chunk)
            if (due := self._starts[live] <= position).any():
                self._extend(live[due], position, hidden, slots[:, due])
            chunks, position = [slice(position, position + 1)], position + 1
            if len(self._unread) == self._model.backend.capacity.steps_ahead or position == self._ends[live].max():
                self._settle()
                yield int((self._decoding.max_tokens - (self._ends - np.maximum(self._starts, position)).clip(0)).sum())
            live = live[self._ends[live] > position]

    def _feed(self, live: Ints, chunk: slice) -> tuple[Array, Ints]:
        """The last block's newest outputs, and `[copies, live]` places in them."""
        top = self._model.shape.layers - 1
        rows = np.concatenate([live + copy * len(self.replies) for copy in range(self._copies)])
        tokens = np.tile(self._tokens[live, chunk], (self._copies, 1))
        result = self._batch.advance(rows, tokens, [top], self._unread[-1][1]["token"] if self._unread else None)
        return result.states[top][:, -1], result.slots[top].reshape(self._copies, -1)

    def _extend(self, rows: Ints, position: int, hidden: Array, slots: Ints) -> None:
        noise_keys = [f"{self._streams[row]} {position - self._starts[row]}" for row in rows]
        drawn = draw(self._model, self._decoding, hidden, slots, noise_keys)
        self._ops.start(list(drawn.values()))
        self._tokens[rows, position] = ~np.arange(len(rows))
        self._unread.append((rows, drawn))

    def _settle(self) -> None:
        """Fetch all that was drawn since the last time, and end the replies that stopped."""
        if not self._unread:
            return
        rows, steps = zip(*self._unread, strict=True)
        fetched = {name: self._ops.numpy(self._ops.concatenate([s[name] for s in steps])).tolist() for name in steps[0]}
        self._unread = []
        for row, values in zip(np.concatenate(rows), zip(*fetched.values(), strict=True), strict=True):
            if not self.replies[row].stopped:
                self._keep(row, dict(zip(fetched, values, strict=True)))

    def _keep(self, row: int, drawn: dict[str, Any]) -> None:
        if not math.isfinite(drawn["logit"]):
            raise self._model.non_finite()
        reply = self.replies[row]
        self._tokens[row, self._starts[row] + len(reply.tokens)] = drawn["token"]
        reply.tokens.append(drawn["token"])
        if "clean_nll" in drawn:
            reply.clean_nll.append(drawn["clean_nll"])
        if "logprob" in drawn:
            reply.logprobs.append(drawn["logprob"])
            reply.alternatives.append(dict(zip(drawn["best"], drawn["best_logprobs"], strict=True)))
        if drawn["token"] in self._model.tokenizer.stop_ids:
            reply.stopped, self._ends[row] = True, self._starts[row] + len(reply.tokens)
