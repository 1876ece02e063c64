"""The emitted-token test: could the reference have drawn these tokens? It needs no reported log-probabilities.

Each test is a likelihood ratio, so an honest server reaches odds of N at most once in N runs, however short
or peculiar the text.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from dlm.datatypes import Flags, Floats
from dlm.verification.evidence import Evidence
from dlm.verification.noise import Noise
from dlm.verification.penalties import given_a_fresh_token, log_ratio_of_a_penalty

# Another model's text looks to the reference like its own with the log-probabilities shrunk by about this share.
FOREIGN_SHRINKAGE = 0.075
# Rounding shrinks them too, by this multiple of the squared noise.
SHRINKAGE_BY_NOISE = 0.4
COOLER_SHRINKAGE = -0.1
# Noise on greedy decoding acts as a temperature. An honest server's is this multiple of the noise in nats, and another
# model or 4-bit weights add about the second figure.
HONEST_BLUR, FOREIGN_BLUR = 1.5, 0.5
# This share of an honest server's tokens is excused, so that one that was rebuilt wrongly cannot decide.
EXCUSED = 0.05
# A writer may run cooler than it declares, to hide its excess surprise.
SUSPECT_COOLING = (1.0, 0.85, 0.7, 0.5)
# No token is taken as less likely than this, so that one that was rebuilt wrongly cannot decide.
DEEPEST = -16
SMALLEST_REST = 1e-6
SWAPPED_SHARES, SOME_PRIOR = (0.02, 0.1, 0.3), 0.25
CLEAR_PENALTY = 5


@dataclass(frozen=True)
class Emitted:
    positions: int
    replies: dict[int, float]
    """For each, the log ratio of foreign text against honest text."""
    cooler_log_ratio: float
    """A colder or truncated sampler against the declared one."""
    expected_log_ratio: float
    """What foreign text of this length would score on average: the test's power."""
    shows_a_penalty: bool = False
    greedy_log_ratio: float = 0
    """The part from greedy tokens, which a cooler sampler cannot imitate."""

    @property
    def log_ratio(self) -> float:
        """That all the replies are foreign."""
        return sum(self.replies.values())

    @property
    def log_ratio_of_some(self) -> float:
        """That each is foreign only with some chance. A mean of likelihood ratios is one too."""
        ratios, shares = np.array([*self.replies.values()]), np.array(SWAPPED_SHARES)[:, None]
        mixed = np.logaddexp(np.log1p(-shares), np.log(shares) + ratios).sum(axis=1)
        return float(logsumexp(mixed, b=SOME_PRIOR / len(shares)))


def emitted_test(evidence: Evidence, noise: float) -> Emitted | None:
    """A penalty that no request declared is allowed for only if the text itself shows one."""
    is_declared = evidence.is_penalised > 0
    is_hidden = log_ratio_of_a_penalty(evidence[testable(evidence) & ~is_declared]) > CLEAR_PENALTY
    evidence = given_a_fresh_token(evidence, is_declared | is_hidden)
    usable = evidence[testable(evidence)]
    if not len(usable):
        return None
    is_greedy, ratios = usable.temperature == 0, np.zeros(len(usable))
    greedy, sampled = usable[is_greedy], usable[~is_greedy]
    ratios[is_greedy], greedy_power = _greedy_ratios(greedy, noise)

    honest = 1 - min(SHRINKAGE_BY_NOISE * noise**2, 0.5)
    # The mass below the list is exact at temperature 1 and overstated under it, which can only acquit.
    with_rest = sampled.temperature <= 1
    own, foreign = (_Draws(sampled, share, with_rest) for share in (honest, honest - FOREIGN_SHRINKAGE))
    declared, cooler = (_Draws(sampled, share, np.zeros_like(with_rest)) for share in (1, 1 - COOLER_SHRINKAGE))
    ratios[~is_greedy] = foreign.drawn - own.drawn
    records, places = np.unique(usable.record, return_inverse=True)
    return Emitted(
        positions=len(usable),
        replies=dict(zip(records.tolist(), np.bincount(places, ratios).tolist(), strict=True)),
        cooler_log_ratio=float(cooler.drawn.sum() - declared.drawn.sum()),
        expected_log_ratio=foreign.divergence(own) + greedy_power,
        shows_a_penalty=is_hidden,
        greedy_log_ratio=float(ratios[is_greedy].sum()),
    )


def _greedy_ratios(greedy: Evidence, noise: float) -> tuple[Floats, float]:
    """And their expected sum for foreign text. A token that any model would have chosen counts for nothing."""
    blur = HONEST_BLUR * np.maximum(Noise(noise).at(greedy.context), 0.01)[:, None]
    written = np.maximum(greedy.emitted, np.nanmin(greedy.top, axis=1, initial=0))
    candidates = np.nan_to_num(np.column_stack([written, greedy.top]), nan=-1e6)
    honest, foreign = (
        scaled - np.logaddexp.reduce(scaled[:, 1:], axis=1, keepdims=True)
        for scaled in (candidates / blur, candidates / np.hypot(blur, FOREIGN_BLUR))
    )
    ratios = foreign - np.logaddexp(math.log(1 - EXCUSED) + honest, math.log(EXCUSED) + foreign)
    return ratios[:, 0], float(np.sum(np.exp(foreign[:, 1:]) * ratios[:, 1:]))


def suspect_test(reference: Evidence, suspect: Evidence) -> float | None:
    """The log-likelihood ratio of the same text under the suspect and the reference, each at its best temperature."""
    reference, suspect = (each[testable(each) & (each.is_penalised == 0)] for each in (reference, suspect))
    if not len(reference) or not len(suspect):
        return None
    if np.isinf(reference.emitted).any() and len(reference) == len(suspect):
        # A remote reference does not say how unlikely a token outside its list is, so neither side is told.
        floor = np.nanmin(reference.top, axis=1)
        return _best_fit(suspect, floor) - _best_fit(reference, floor)
    return _best_fit(suspect, -100.0) - _best_fit(reference, -100.0)


def log_normaliser(evidence: Evidence, power: Floats | float) -> Floats:
    """Of the reference's probabilities raised to a power: exact at 1, and a little high above it."""
    everywhere = np.ones(len(evidence), bool)
    return np.asarray(logsumexp(_weights(evidence, power * everywhere, everywhere), axis=1))


def _best_fit(evidence: Evidence, floor: Floats | float) -> float:
    totals = []
    for cooling in SUSPECT_COOLING:
        power = 1 / (cooling * np.maximum(evidence.temperature, 0.3))
        totals.append(np.sum(np.maximum(power * evidence.emitted - log_normaliser(evidence, power), power * floor)))
    return float(max(totals))


def testable(evidence: Evidence) -> Flags:
    known = ~np.isnan(evidence.temperature) & ~np.isnan(evidence.emitted) & np.isfinite(evidence.top[:, 0])
    return np.asarray(known & evidence.is_draw.astype(bool))


def _rest(evidence: Evidence) -> tuple[Floats, Floats, Floats]:
    """The mass below the list, and the mean and variance of its log-probabilities where they are known."""
    top = evidence.top.astype(np.float64)
    mass = np.maximum(1 - np.nansum(np.exp(top), axis=1), SMALLEST_REST)
    mean, square = ((evidence.moments[:, n - 1] - np.nansum(np.exp(top) * top**n, axis=1)) / mass for n in (1, 2))
    # In a rest that small, the subtraction leaves only rounding.
    return mass, mean, np.where(mass > 100 * SMALLEST_REST, np.maximum(square - mean**2, 0), np.nan)


def _weights(evidence: Evidence, power: Floats, with_rest: Flags) -> Floats:
    """Log weights of the listed tokens, and of the rest taken as so many more of the last one."""
    listed = np.nan_to_num(power[:, None] * evidence.top, nan=-np.inf)
    rest = np.log(_rest(evidence)[0]) + (power - 1) * np.nanmin(evidence.top, axis=1, initial=0)
    return np.column_stack([listed, np.where(with_rest, rest, -np.inf)])


class _Draws:
    """The reference's distributions with their log-probabilities scaled by `share`, at the declared temperature."""

    def __init__(self, evidence: Evidence, share: float, with_rest: Flags) -> None:
        power, last = share / evidence.temperature, np.nanmin(evidence.top, axis=1, initial=0)
        weights = _weights(evidence, power, with_rest)
        drawn = power * np.maximum(evidence.emitted, last)
        # Near a power of 1, two moments describe the rest well, and a token's depth in it can count too.
        mass, mean, variance = _rest(evidence)
        deep = with_rest & (evidence.temperature == 1) & np.isfinite(variance)
        weights[deep, -1] = (np.log(mass) + (power - 1) * mean + (power - 1) ** 2 * variance / 2)[deep]
        drawn[deep] = (power * np.maximum(evidence.emitted, DEEPEST))[deep]
        normaliser = logsumexp(weights, axis=1) if len(evidence) else np.zeros(0)
        self.logprobs = weights - normaliser[:, None]
        self.drawn = np.where(with_rest | (evidence.emitted >= last), drawn - normaliser, 0)

    def divergence(self, other: "_Draws") -> float:
        possible = np.isfinite(self.logprobs)
        return float(np.exp(self.logprobs[possible]) @ (self.logprobs[possible] - other.logprobs[possible]))
