"""The contents of vector, sweep and evaluation files. Each name here is a released key."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from dlm.datatypes import Flags, Floats, UnitVector, Value
from dlm.messages import Message
from dlm.steering.pairs import Pair

Interval = tuple[float | None, float | None]
"""A 95% interval. An end that lies beyond the range that was swept is None."""


Basis = Literal["tone", "half_budget", "training"]
Symptom = Literal["nll", "repetition", "early_stops", "refusals", "relevance"]
Limit = Literal[Symptom, "range"]


class Direction(Value):
    layer: int | None
    direction: UnitVector
    explained_variance: float | None = None
    scale_clean: float | None = None
    share: float | None = None
    """In a vector that is applied at several layers at once, this layer's part of κ."""
    agreement: list[float] = []
    """Each pair's cosine with the mean difference of all the others. Below zero, it pulls the other way."""


MAX_EXAMPLES = 64


class Question(Value):
    """A held-out pair whose answers are short."""

    prompt: str | list[Message]
    chosen: str
    rejected: str


class Trait(Value):
    """What a vector carries of its trait: replies from both sides, for a judge, and how to ask for it."""

    name: str
    chosen: list[str] = Field(min_length=1)
    rejected: list[str] = Field(min_length=1)
    instructions: tuple[str, str | None] | None = None
    max_tokens: int | None = None
    """Where the model wrote the replies under the instructions, the length at which they were cut."""
    system: str | None = None
    """The system prompt under which it wrote them."""
    sweep_questions: list[Question] = []
    evaluation_questions: list[Question] = []

    @classmethod
    def of(cls, name: str, pairs: Sequence[Pair], **others: Any) -> "Trait":
        kept = [pairs[i] for i in np.linspace(0, len(pairs) - 1, min(len(pairs), MAX_EXAMPLES)).round().astype(int)]
        chosen, rejected = [pair.chosen.strip() for pair in kept], [pair.rejected.strip() for pair in kept]
        return cls(name=name, chosen=chosen, rejected=rejected, **others)

    def instruction(self, negative: bool) -> str:
        """A system prompt that asks for the trait or its opposite: by example, where nothing names it."""
        if self.instructions and (worded := self.instructions[negative]):
            return worded
        examples = (self.rejected if negative else self.chosen)[:3]
        return "Reply in the manner of these examples." + "".join(f"\n- {text[:160]}" for text in examples)

    @property
    def length_ratio(self) -> float:
        """A typical chosen reply's length over a rejected one's."""
        chosen, rejected = (np.median([len(text) for text in side]) + 1 for side in (self.chosen, self.rejected))
        return float(chosen / rejected)


class Training(Value):
    kappa: float
    """The strength at which the vector was trained."""
    steps: int
    plain_loss: float
    loss: float
    """On held-out examples, without the vector and with it."""


class HeldOut(Value):
    """How often the model prefers the chosen side of pairs that the vector was not made from."""

    pairs: int
    accuracy: float
    plain_accuracy: float
    away_accuracy: float | None = None
    """With the vector subtracted."""
    kappa: float
    helps: bool
    """Whether the vector clearly moves the model toward the chosen side."""


class Extraction(Value):
    n_pairs: int
    directions: list[Direction]
    method: Literal["svd", "mean", "train"] | None = None
    training: Training | None = None
    held_out: HeldOut | None = None
    unstable_layers: list[int] = []
    """Layers that were asked for and have no direction, since its sign would be unstable."""
    sink_pairs: list[int] = []
    """The indices of pairs that count for nothing at some layer, where a side has only attention sinks to pool."""
    same_difference: tuple[str, str] | None = None
    """The tokens that were read on each side, where they are the same in every pair."""
    length_gap: float | None = None
    """How many tokens longer the chosen replies are, on average. A large gap makes length part of the trait."""


# Sinks are tens to hundreds of times the median norm; ordinary tokens stay within about twice.
SINK_NORM_RATIO = 5


class Scale(Value):
    sigma_med: float
    scale_clean: float
    full_norm: float
    scale_with_sinks: float

    def is_sink(self, states: Floats) -> Flags:
        return np.asarray(np.linalg.norm(states, axis=-1) > SINK_NORM_RATIO * self.full_norm)


class Prompted(Value):
    """Unsteered replies under a system prompt that asks for the trait."""

    instruction: str
    tone: float
    nll: float
    """Of those replies under the model with no such prompt, as for a point on the curve."""
    sample: str


# The range in which Cappello (2026) found the boundary of 11 checkpoints.
PUBLISHED_KAPPAS = (0.2, 1.2)


class Strength(Value):
    alpha: float
    kappa: float


class Point(Strength):
    nll: float
    nll_interval: Interval
    tone: float | None
    """The judge's score for the trait."""
    damage: float | None = None
    """How much of its limit the worst symptom has used. Past 1 the text is broken."""
    repetition: float
    early_stops: float
    refusals: float | None = None
    relevance: float | None = None
    replies: int
    sample: str
    nll_by_prompt: list[float]
    """Summed over tokens, as intervals across curves need it."""
    tokens_by_prompt: list[int]


class Budget(Strength):
    limited_by: Limit


class Recommended(Strength):
    basis: Basis
    holds_on_long_replies: bool


class Prediction(Value):
    kappa: tuple[float, float]
    alpha: tuple[float, float]


class Sweep(Scale):
    d: int
    layer: int
    predicted: Prediction
    kappa_tau2: float | None = None
    kappa_tau2_interval: Interval | None = None
    kappa_tau3: float | None = None
    kappa_tau3_interval: Interval | None = None
    budget: Budget | None = None
    recommended: Recommended | None = None
    """None where the judge found no gain."""
    trained_kappa: float | None = None
    thinking: bool = False
    negative: bool = False
    curve: list[Point] = []
    prompted: Prompted | None = None
    directions: list[Direction] = Field(min_length=1)


class Estimate(Value):
    """A value that lies beyond the range that was swept is None."""

    value: float | None
    interval: Interval

    def times(self, factor: float) -> "Estimate":
        value, low, high = (None if each is None else each * factor for each in (self.value, *self.interval))
        return Estimate(value=value, interval=(low, high))


class Condition(Value):
    name: Literal["plain", "prompt", "vector", "both"]
    trait: Estimate
    damage: Estimate
    """How much of its limit the worst symptom has used. Past 1 the text is broken."""
    worst_symptom: Symptom
    relevance: Estimate
    tokens: Estimate
    refusals: Estimate
    ability: Estimate
    replies: list[str]
    """One to each prompt."""
    answers: list[str]
    """One to each question of general ability."""


Conclusion = Literal["ship the vector", "use the prompt", "use both", "do not ship"]


class Evaluation(Value):
    conclusion: Conclusion
    reason: str
    vector_passes: bool
    """False where the vector has no clear effect, or does harm."""
    instruction: str | None
    prompts: list[str]
    conditions: list[Condition]
