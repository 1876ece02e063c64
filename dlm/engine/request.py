"""What a feature asks of the engine, and what it gets back. Layer N is always the output of zero-based block N."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from dlm.datatypes import Floats


class Steering:
    """What to add to some layers at every position, strength included. Equal steerings share their work."""

    def __init__(self, shifts: Mapping[int, Floats]) -> None:
        self.shifts = {layer: np.asarray(shifts[layer], np.float32) for layer in sorted(shifts) if shifts[layer].any()}
        data = b"".join(b"%d:" % layer + shift.tobytes() for layer, shift in self.shifts.items())
        self.digest = hashlib.sha256(data).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Steering) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


UNSTEERED = Steering({})


@dataclass(frozen=True)
class Sampling:
    """How a reply is drawn, where it ends, and what is recorded of it. Temperature 0 is greedy."""

    max_tokens: int = 1
    temperature: float = 1.0
    seed: int = 0
    top_k: int = 0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()
    """The reply ends with the token that completes one of these."""
    ignore_eos: bool = False
    clean_nll: bool = False
    alternatives: int | None = None
    """Record each token's log-probability, with this many of the likeliest tokens."""


@dataclass(frozen=True)
class Request:
    tokens: tuple[int, ...]
    sampling: Sampling = Sampling()
    steering: Steering = UNSTEERED
    draw: int = 0
    """Requests with equal tokens, seeds and draws get equal noise, which keeps their replies paired."""
    start: int = 0
    """Where the tokens are read or scored, the first one of interest."""


@dataclass
class Reply:
    tokens: list[int] = field(default_factory=list)
    finished: bool = False
    stopped: bool = False
    """It ended on a stop token or a stop string, and not for its length."""
    clean_nll: list[float] = field(default_factory=list)
    """At each step, the unsteered model's surprise, averaged over all that the sampler might have drawn."""
    clean_logprobs: list[float] = field(default_factory=list)
    """The unsteered model's, of the tokens that were drawn."""
    logprobs: list[float] = field(default_factory=list)
    alternatives: list[dict[int, float]] = field(default_factory=list)
