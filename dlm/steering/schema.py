"""What a sweep finds: its curve, its boundaries and the strength to ship."""

from typing import Literal

from pydantic import Field

from dlm.datatypes import Value
from dlm.steering.boundary import Interval
from dlm.steering.direction import Direction
from dlm.steering.instructing import Prompted
from dlm.steering.recommendation import Basis
from dlm.steering.scale import Scale

# The range in which Cappello (2026) found the boundary of 11 checkpoints.
PUBLISHED_KAPPAS = (0.2, 1.2)


class Strength(Value):
    alpha: float
    kappa: float


class Point(Strength):
    nll: float
    nll_interval: Interval
    tone: float | None
    repetition: float
    early_stops: float
    replies: int
    sample: str
    nll_by_prompt: list[float]
    """Summed over tokens, as intervals across curves need it."""
    tokens_by_prompt: list[int]


class Budget(Strength):
    limited_by: Literal["nll", "repetition", "early_stops", "range"]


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
    thinking: bool = False
    negative: bool = False
    curve: list[Point] = []
    prompted: Prompted | None = None
    directions: list[Direction] = Field(min_length=1)
