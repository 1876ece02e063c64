"""The contents of a verdict file. Each name here is a released key."""

from typing import Literal

from dlm.datatypes import Value

Band = Literal["PASS", "LIKELY PASS", "UNCERTAIN", "LIKELY FAIL", "FAIL"]


class Deployment(Value):
    applied_fraction: float
    interval: tuple[float, float]
    state: Literal["applied", "absent", "reversed", "mis-scaled", "another layer", "unresolved"]
    layer_offset: int = 0


class Metrics(Value):
    """Over every matched pair of log-probabilities. They are reported, and do not decide."""

    ks_statistic: float | None = None
    p_value: float | None = None
    correlation: float | None = None
    mean_difference: float | None = None


class Position(Value):
    record: int
    step: int
    token: str
    reported: float | None
    recomputed: float | None
    gap: float | None


class SetAside(Value):
    reason: str
    count: int
    places: list[str]
    """The first few."""


class Replies(Value):
    read: int
    tested: int
    set_aside: list[SetAside]
    accused: list[str]
    """By their place in the file."""


class Verdict(Metrics):
    verdict: Band
    same_model_probability: float
    findings: list[str]
    tokens_needed: int | None
    n_tokens: int
    n_compared: int
    gap: float | None
    noise: float
    noise_source: str
    log_odds: dict[str, float]
    steering: Deployment | None
    replies: Replies | None = None
    positions: list[Position]
