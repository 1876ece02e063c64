"""The contents of a verdict file. Each name here is a released key."""

from datetime import UTC, datetime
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


class Share(Value):
    value: float
    interval: tuple[float, float]


class Earlier(Value):
    """How an earlier sample of the same requests compares with the new one."""

    name: str
    created: float | None
    verdict: Band
    gap: float | None
    parted: float | None
    """The share of the greedy replies whose text differs."""

    @property
    def dated(self) -> str:
        return self.name + (
            f" ({datetime.fromtimestamp(self.created, UTC):%Y-%m-%d %H:%M} UTC)" if self.created else ""
        )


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
    substituted_share: Share | None = None
    """Of the replies that were tested, those that another model wrote."""
    history: list[Earlier] = []
    """Under `--against`, oldest first."""
    positions: list[Position]
