"""How much of a steering vector a server applies."""

import math
from collections.abc import Callable

import numpy as np

from dlm.datatypes import Floats
from dlm.verification.evidence import Evidence
from dlm.verification.noise import Noise, centred, gaps
from dlm.verification.paired import TOLERANCE, log_odds, paired_test
from dlm.verification.schema import Deployment

Score = Callable[[float, int], Evidence]
"""The same positions, with the vector at a fraction of its strength and moved by some layers."""

FIRST_FRACTIONS = (1.0, 0.0, -1.0)
MAX_REFINEMENTS, SETTLED, MAX_FRACTION = 5, 0.02, 8
NEARBY_LAYERS = (-1, 1, -2, 2)
# Within the first distance of 1 a strength is right, and past the second it is surely not what was meant.
RIGHT_WITHIN, WRONG_BEYOND = 0.1, 0.5
# Quantised weights also lean one way at every position. About this share of their noise does not average out.
LASTING_SHARE = 0.14


def log_odds_beyond(deployment: Deployment, distance: float, times: float = 1) -> float:
    """That the applied fraction lies farther than `distance` from 1."""
    if deployment.layer_offset:
        return math.inf
    error = (deployment.interval[1] - deployment.interval[0]) / 2 / 1.96
    return log_odds((abs(deployment.applied_fraction - 1) - distance) / error * math.sqrt(times))


def find_deployment(score: Score, noise: Noise, offsets: tuple[int, ...] = NEARBY_LAYERS) -> Deployment | None:
    """Nothing, if the server reports no log-probabilities that could be compared."""
    fit = _fit(lambda fraction: score(fraction, 0), noise)
    if fit is None:
        return None
    (fraction, error, gap), offset = fit, 0
    # One layer off can pass for a wrong strength, and hides in the noise of bfloat16 only if it hardly matters.
    if gap > TOLERANCE * noise.level or (gap > noise.level / 4 and abs(fraction - 1) > RIGHT_WITHIN):
        nearby = {moved: _gap(score(1.0, moved), noise) for moved in offsets}
        if nearby and nearby[best := min(nearby, key=lambda moved: nearby[moved])] < min(
            gap / 1.5, TOLERANCE * noise.level
        ):
            offset = best
    low, high = fraction - 1.96 * error, fraction + 1.96 * error
    state = "another layer" if offset else "unresolved" if gap > 2 * noise.level else _state(low, high)
    return Deployment.model_validate(
        {"applied_fraction": fraction, "interval": (low, high), "state": state, "layer_offset": offset}
    )


def _state(low: float, high: float) -> str:
    if low <= 1 + RIGHT_WITHIN and high >= 1 - RIGHT_WITHIN:
        return "applied" if low > 1 - WRONG_BEYOND and high < 1 + WRONG_BEYOND else "unresolved"
    if high < -RIGHT_WITHIN:
        return "reversed"
    return "absent" if low <= RIGHT_WITHIN else "mis-scaled"


def _gap(evidence: Evidence, noise: Noise) -> float:
    paired = paired_test(evidence, noise)
    return paired.gap if paired else math.inf


def _fit(score: Callable[[float], Evidence], noise: Noise) -> tuple[float, float, float] | None:
    """The least-squares fraction by the secant method, its standard error, and the gap that remains."""
    tried = {fraction: score(fraction) for fraction in FIRST_FRACTIONS}
    tests = [test for evidence in tried.values() if (test := paired_test(evidence, noise))]
    if not tests:
        return None
    reported = min(tests, key=lambda test: test.gap).reported
    for _ in range(MAX_REFINEMENTS):
        best = min(tried, key=lambda each: np.nanmean(gaps(reported, tried[each].recomputed)))
        other = min((each for each in tried if each != best), key=lambda each: abs(abs(each - best) - 0.25))
        slope = (tried[other].recomputed - tried[best].recomputed) / (other - best)
        step, error, gap = _regress(reported - tried[best].recomputed, slope)
        fraction = float(np.clip(best + step, -MAX_FRACTION, MAX_FRACTION))
        if min(abs(fraction - each) for each in tried) < SETTLED:
            break
        tried[fraction] = score(fraction)
    return fraction, error, gap


def _regress(residual: Floats, slope: Floats) -> tuple[float, float, float]:
    unknown = 0 * (residual + slope)
    lone = np.isfinite(unknown).sum(axis=1, keepdims=True) == 1
    residual, slope = (np.where(lone, each + unknown, centred(each + unknown)) for each in (residual, slope))
    size = max(float(np.nansum(slope**2)), 1e-12)
    step = float(np.nansum(residual * slope)) / size
    left = residual - step * slope
    by_position = np.nansum(left * slope, axis=1)
    positions = np.isfinite(unknown).any(axis=1).sum()
    sampling = np.sum(by_position**2) / size**2 * (positions + 2) / max(positions - 2, 0.01)
    lasting = LASTING_SHARE**2 * np.nansum(left**2) / size
    error = min(math.sqrt(sampling + lasting + (SETTLED / 4) ** 2), MAX_FRACTION) if size > 1e-9 else MAX_FRACTION
    return step, error, float(np.nanmean(np.abs(left)))
