"""The contents of an alignment file. Each name here is a released key."""

from typing import Any, Literal

from dlm.datatypes import Value

Span = tuple[int, int]


Origin = Literal["given", "auto", "filled"]


class Link(Value):
    target: str
    contrast: str
    target_word: int
    contrast_word: int
    target_span: Span
    contrast_span: Span
    score: float


class Step(Value):
    pair: int = 0
    target_index: int
    contrast_index: int
    target_token: str
    contrast_token: str
    origin: Origin
    probability: float | None = None
    contrast_prob: float | None = None
    contrast_prob_diff: float | None = None
    attribution: list[float] | None = None
    contrast_attribution: list[float] | None = None
    baseline_score: float | None = None

    @property
    def integration_gap(self) -> float:
        if self.baseline_score is None or self.contrast_prob_diff is None:
            return 0.0
        total = sum(self.attribution or []) + sum(self.contrast_attribution or [])
        return total - (self.contrast_prob_diff - self.baseline_score)

    @property
    def label(self) -> str:
        return arrow(self.contrast_token, self.target_token)


class Scored(Value):
    """A word or a phrase, with the summed log-probability of its tokens."""

    text: str
    span: Span
    logprob: float | None = None
    steering_shift: float | None = None
    """How much the vector raises that log-probability."""


class Phrase(Value):
    target: Scored
    contrast: Scored


class Difference(Phrase):
    """A stretch of each text. Together they hold every scored token once."""

    target_indices: list[int]

    @property
    def nats(self) -> float:
        return (self.target.logprob or 0) - (self.contrast.logprob or 0)


class ScoredLink(Link):
    pair: int
    target_logprob: float | None
    contrast_logprob: float | None


class AlignedPair(Value):
    prompt: Any
    target: str
    contrast: str
    source_tokens: list[str]
    """An encoder's input. In `attribution` these come before the target's tokens."""
    target_tokens: list[str]
    contrast_tokens: list[str]
    target_words: list[Scored]
    contrast_words: list[Scored]
    phrases: list[Phrase]
    differences: list[Difference] = []
    """With a model: where its preference comes from."""
    added_spaces: tuple[bool, bool] = (False, False)
    """Whether one was put between the prompt and the target, and the contrast."""


def arrow(contrast: str, target: str) -> str:
    contrast, target = (text.strip() or repr(text) for text in (contrast, target))
    return target if contrast == target else f"{contrast} → {target}"
