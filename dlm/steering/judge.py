"""Scoring a trait, and telling a gain in it from noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from dlm.datatypes import Floats
from dlm.engine.request import UNSTEERED, Steering
from dlm.messages import Prompt

# Strict, since the best of several strengths is tested, and again as more replies come in.
SIGNIFICANCE = 0.01
# A gain must cover this much of the way to the best score or, where there is none, of the scores' spread.
LEAST_SHARE_OF_ROOM, LEAST_SHARE_OF_SPREAD = 0.2, 0.5


@dataclass(frozen=True)
class Transcript:
    """What the model wrote under one condition: for each draw, a reply to every prompt."""

    prompts: Sequence[Prompt]
    replies: Sequence[str]
    steering: Steering = UNSTEERED
    instruction: str | None = None


Scorer = Callable[[Sequence[Transcript]], Floats]
"""`[transcripts, items]` scores. An item is a prompt, or a question of the judge's own."""


@dataclass(frozen=True)
class Judge:
    name: str
    score: Scorer
    worst: float = 0
    best: float = 1
    """The scores with none of the trait and with all of it. Either may be infinite, and `best` may be the lower."""
    is_rate: bool = False
    """A reply has the trait or has not, so any shortfall is a reply that missed."""

    @property
    def sign(self) -> int:
        return 1 if self.best > self.worst else -1

    def reversed(self) -> "Judge":
        return replace(self, worst=self.best, best=self.worst)

    def finds_gain(self, scores: Floats, plain: Floats) -> bool:
        room = self.sign * (self.best - plain.mean())
        least = LEAST_SHARE_OF_ROOM * room if math.isfinite(room) else LEAST_SHARE_OF_SPREAD * plain.std()
        gains = self.sign * (scores - plain)
        return bool(gains.mean() >= least) and is_clear(gains)


def is_clear(gains: Floats, significance: float = SIGNIFICANCE) -> bool:
    """Whether paired differences lie above zero, by a one-sided t-test."""
    if len(gains) < 2:
        return False
    return bool(gains.mean() > stdtrit(len(gains) - 1, 1 - significance) * gains.std(ddof=1) / math.sqrt(len(gains)))


def by_reply(score: Callable[[Sequence[Prompt], Sequence[str]], Floats]) -> Scorer:
    """A scorer from a function of prompts and their replies. It is never shown the same reply twice."""
    known: dict[tuple[str, str], float] = {}

    def scorer(transcripts: Sequence[Transcript]) -> Floats:
        exchanges = [
            [(each.prompts[at % len(each.prompts)], reply) for at, reply in enumerate(each.replies)]
            for each in transcripts
        ]
        new = {key: prompt for group in exchanges for prompt, r in group if (key := (str(prompt), r)) not in known}
        if new:
            known.update(zip(new, score([*new.values()], [reply for _, reply in new]), strict=True))
        return np.array(
            [
                np.reshape([known[str(prompt), reply] for prompt, reply in group], (-1, len(each.prompts))).mean(axis=0)
                for each, group in zip(transcripts, exchanges, strict=True)
            ]
        )

    return scorer
