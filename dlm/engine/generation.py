"""Writing replies to any mix of requests."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dlm.datatypes import Progress, silent
from dlm.engine import scheduler
from dlm.engine.batch import Pass, Row, Span
from dlm.engine.model import Model
from dlm.engine.request import UNSTEERED, Reply, Request, Sampling
from dlm.engine.sampler import Drawn, sample


def stream(model: Model, requests: Sequence[Request], progress: Progress = silent) -> Iterator[tuple[int, Reply]]:
    """A request's index and its reply so far, each time that the reply has grown. The last time, it is `finished`."""
    rows = (_Writing.of(index, request) for index, request in enumerate(requests))
    return scheduler.run(model, rows, [model.shape.layers - 1], _Writer(model, requests, progress))


def generate(model: Model, requests: Sequence[Request], progress: Progress = silent) -> list[Reply]:
    """The replies, in the order of the requests."""
    replies = dict(stream(model, requests, progress))
    return [replies[index] for index in range(len(requests))]


@dataclass(eq=False, kw_only=True)
class _Writing(Row):
    request: Request
    reply: Reply = field(default_factory=Reply)

    @classmethod
    def of(cls, index: int, request: Request) -> "_Writing":
        steerings = (request.steering, UNSTEERED) if request.sampling.clean_nll else (request.steering,)
        return cls(index, list(request.tokens), _tokens_fed(request), steerings, request=request)

    @property
    def noise_key(self) -> str:
        return f"{self._noise_stream} {len(self.tokens) - len(self.request.tokens)}"

    @cached_property
    def sampler(self) -> Sampling:
        """What rows must agree on to be drawn in one call."""
        return replace(self.request.sampling, max_tokens=1, seed=0, stop=(), ignore_eos=False)

    @cached_property
    def _noise_stream(self) -> str:
        return repr((self.request.sampling.seed, self.request.draw, list(self.request.tokens)))


def _tokens_fed(request: Request) -> int:
    return len(request.tokens) + request.sampling.max_tokens - 1


class _Writer:
    """Tokens stay on the device for `steps_ahead` passes. A row that stops meanwhile runs on, to no purpose."""

    def __init__(self, model: Model, requests: Sequence[Request], progress: Progress) -> None:
        self._model, self._ops, self._progress = model, model.backend.ops, progress
        self._unread: defaultdict[Sampling, list[tuple[list[_Writing], Drawn]]] = defaultdict(list)
        self._passes = self._finished = self._finished_tokens = 0
        self._total, self._total_tokens = len(requests), sum(map(_tokens_fed, requests))

    def take(self, result: Pass[_Writing]) -> list[tuple[int, Reply]]:
        if due := [span for span in result.spans if span.stop == len(span.row.tokens)]:
            self._extend(due, result.states[self._model.shape.layers - 1])
        self._passes += 1
        rows = [span.row for span in result.spans]
        if self._passes < self._model.backend.capacity.steps_ahead and not all(row.done for row in rows):
            return []
        grown = self._settle()
        fed = self._finished_tokens + sum(row.fed for row in rows if not row.reply.finished)
        self._progress("Generating", self._finished, self._total, fed / self._total_tokens)
        return grown

    def forget(self) -> list[_Writing]:
        rows = [row for steps in self._unread.values() for rows, _ in steps for row in rows]
        for row in rows:
            row.tokens, row.unread, row.done = [*row.request.tokens, *row.reply.tokens], None, row.reply.finished
        self._unread.clear()
        return rows

    def _extend(self, due: Sequence[Span[_Writing]], hidden: Any) -> None:
        by_sampler = defaultdict(list)
        for span in due:
            by_sampler[span.row.sampler].append(span)
        extended, tokens = [], []
        for sampling, spans in by_sampler.items():
            rows, places = [span.row for span in spans], np.array([[b[-1] for b in span.branches] for span in spans]).T
            drawn = sample(self._model, sampling, hidden, places, [row.noise_key for row in rows])
            self._ops.start(list(drawn.values()))
            self._unread[sampling].append((rows, drawn))
            extended += rows
            tokens.append(drawn["token"])
        unread = self._ops.concatenate(tokens)
        for place, row in enumerate(extended):
            row.tokens.append(~place)
            row.unread, row.done = unread, len(row.tokens) > row.length

    def _settle(self) -> list[tuple[int, Reply]]:
        """Fetch all that was drawn since the last time, and end the replies that stopped."""
        ops, fetched = self._ops, []
        for steps in self._unread.values():
            rows, draws = [row for rows, _ in steps for row in rows], [drawn for _, drawn in steps]
            columns = {name: ops.numpy(ops.concatenate([each[name] for each in draws])).tolist() for name in draws[0]}
            fetched += [(row, {name: each[at] for name, each in columns.items()}) for at, row in enumerate(rows)]
        self._unread.clear()
        self._passes = 0
        for row, drawn in fetched:
            if not row.reply.finished:
                self._keep(row, drawn)
        return list({row.index: row.reply for row, _ in fetched}.items())

    def _keep(self, row: _Writing, drawn: dict[str, Any]) -> None:
        if not math.isfinite(drawn["logit"]):
            raise self._model.non_finite()
        reply, sampling = row.reply, row.request.sampling
        row.tokens[len(row.request.tokens) + len(reply.tokens)] = drawn["token"]
        reply.tokens.append(drawn["token"])
        if "clean_nll" in drawn:
            reply.clean_nll.append(drawn["clean_nll"])
            reply.clean_logprobs.append(drawn["clean_logprob"])
        if "logprob" in drawn:
            reply.logprobs.append(drawn["logprob"])
            reply.alternatives.append(dict(zip(drawn["best"], drawn["best_logprobs"], strict=True)))
        reply.stopped = self._stops(reply.tokens, sampling)
        if reply.stopped or len(reply.tokens) == sampling.max_tokens:
            reply.finished = row.done = True
            self._finished, self._finished_tokens = self._finished + 1, self._finished_tokens + row.length

    def _stops(self, tokens: Sequence[int], sampling: Sampling) -> bool:
        tokenizer = self._model.tokenizer
        if tokens[-1] in tokenizer.stop_ids and not sampling.ignore_eos:
            return True
        # A string of n bytes spans at most n tokens.
        return any(stop in tokenizer.bytes_of(tokens[-len(stop) :]) for stop in map(str.encode, sampling.stop))
