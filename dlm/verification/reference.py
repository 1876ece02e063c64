"""What a trusted copy of the model expects at each position of a reply."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from dlm.checkpoints.adapters import Adapter
from dlm.datatypes import Floats, Ints, Progress, silent
from dlm.engine.adapted import adapted
from dlm.engine.backend import Array
from dlm.engine.model import Model
from dlm.engine.reading import read_distributions
from dlm.engine.request import Request, Steering
from dlm.verification.replay import Replay
from dlm.verification.vocabulary import LocalVocabulary, Vocabulary

TOP_TOKENS = 32


@dataclass(frozen=True)
class Expectation:
    """The likeliest tokens at one step, best first."""

    step: int
    logprobs: Floats
    ids: Sequence[int | None]
    texts: Sequence[str | None]
    emitted: float | None = None
    """The log-probability of the token that was written, if the reference can give it wherever it ranks."""
    moments: tuple[float, float] = (np.nan, np.nan)
    """The expected log-probability of a draw, and that of its square, over the whole vocabulary."""


class Reference(Protocol):
    @property
    def vocabulary(self) -> Vocabulary | None: ...
    @property
    def signature(self) -> Any:
        """All that decides its answers, as JSON."""

    def require_room(self, replay: Replay) -> None: ...
    def expect(self, replays: Sequence[Replay], progress: Progress) -> Iterator[tuple[int, list[Expectation]]]:
        """Each replay's index with its expectations, in any order."""


@dataclass(frozen=True)
class Steered:
    """What the server is meant to apply."""

    shifts: Mapping[int, Floats] = field(default_factory=dict)
    adapters: Sequence[Adapter] = ()

    def __bool__(self) -> bool:
        return bool(self.shifts or self.adapters)

    def changed(self, fraction: float, layers_later: int) -> "Steered":
        shifts = {layer + layers_later: fraction * shift for layer, shift in self.shifts.items()}
        return Steered(shifts, [adapter.times(fraction) for adapter in self.adapters])


@dataclass
class LocalReference:
    """Local weights: every position, in one pass."""

    model: Model
    steered: Steered = field(default_factory=Steered)

    def __post_init__(self) -> None:
        self.vocabulary = LocalVocabulary(self.model.tokenizer)
        self.model, self._steering = adapted(self.model, self.steered.adapters), Steering(self.steered.shifts)
        self.signature = [self.model.signature, self._steering.digest]

    def require_room(self, replay: Replay) -> None:
        self.model.require_room(max(len(each.ids) for each in (replay, *replay.rivals)), "the record")

    def expect(self, replays: Sequence[Replay], progress: Progress = silent) -> Iterator[tuple[int, list[Expectation]]]:
        model, written = self.model, [index for index, replay in enumerate(replays) if replay.steps]
        requests = [self._request(replays[index]) for index in written]
        expectations: list[Expectation] = []
        done = 0
        for row, part, logprobs in read_distributions(model, requests):
            steps = replays[written[row]].steps
            expectations += self._expectations(logprobs, part.start, np.array([[step.id] for step in steps[part]]))
            if part.stop == len(steps):
                yield written[row], expectations
                expectations, done = [], done + 1
                progress("Scoring", done, len(requests))

    def _request(self, replay: Replay) -> Request:
        prompt = replay.prompt_ids or self.model.tokenizer.encode_prompt("")
        return Request((*prompt, *replay.ids[-len(replay.steps) :]), steering=self._steering, start=len(prompt))

    def _expectations(self, logprobs: Array, first_step: int, written: Ints) -> Iterator[Expectation]:
        ops = self.model.backend.ops
        best = ops.top_ids(logprobs, min(TOP_TOKENS, logprobs.shape[-1]))
        top, emitted = (ops.numpy(ops.take(logprobs, ids)) for ids in (best, ops.array(written)))
        if not np.isfinite(top).all():
            raise self.model.non_finite()
        weighted = ops.softmax(logprobs) * logprobs
        moments = zip(*(ops.numpy(terms.sum(-1)).tolist() for terms in (weighted, weighted * logprobs)), strict=True)
        for row, ids in enumerate(ops.numpy(best).tolist()):
            spelt = [self.model.tokenizer.text_of(token) for token in ids]
            yield Expectation(first_step + row, top[row], ids, spelt, float(emitted[row, 0]), next(moments))
