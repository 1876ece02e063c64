"""The strengths at which text breaks down, and the search that finds them."""

import math

import numpy as np

from dlm.datatypes import Floats
from dlm.steering.boundary import first_crossing, nll_boundary, resampled_means
from dlm.steering.searches import Search
from dlm.steering.trials import Trials

# NLL falls in a loop and says nothing of silence, so these are watched too: the rise allowed over strength 0.
DEGENERATION_MARGINS = {"repetition": 0.15, "early_stops": 0.25}

WAVES = ((0.0, 0.15, 0.3, 0.45, 0.6, 0.8), (1.0, 1.25, 1.5), (2.0, 2.6, 3.4), (4.5, 6.0, 8.0), (11.0, 16.0))
MIN_KAPPA = 0.001
RESOLUTION = 1.05
MAX_ROUNDS = 10
TARGET_ERROR = 0.045
MIN_DRAWS, MAX_DRAWS = 2, 6


def boundary(trials: Trials, tau: float) -> float:
    return float(nll_boundary(trials.kappas, trials.column("nll"), tau))


def resampled_nll(trials: Trials) -> Floats:
    return resampled_means(trials.column("nll_by_prompt"), trials.column("tokens_by_prompt"))


def first_limit(trials: Trials) -> tuple[str, float]:
    """Which limit comes first, and at what strength: infinity if none is within the range."""
    limits = {"nll": boundary(trials, 2)}
    for measure, margin in DEGENERATION_MARGINS.items():
        rates = trials.column(measure)
        limits[measure] = float(first_crossing(trials.kappas, rates - rates[0] - margin))
    return min(limits.items(), key=lambda limit: limit[1])


def holds_up(trials: Trials, kappa: float) -> bool:
    trial, baseline = trials.by_kappa[kappa], trials.by_kappa[0]
    margins = {"nll": math.log(2), **DEGENERATION_MARGINS}
    return all(getattr(trial, name) - getattr(baseline, name) <= margin for name, margin in margins.items())


def climb(trials: Trials) -> Search[None]:
    """Raise the strength until both boundaries are passed, or the waves run out."""
    for wave in WAVES:
        yield from trials.run(dict.fromkeys(wave, 1))
        if math.isfinite(boundary(trials, 3)):
            return


def refine(trials: Trials) -> Search[None]:
    """Close in on each crossing until the strengths on its two sides are within the resolution."""
    draws = _draws_needed(trials)
    for _ in range(MAX_ROUNDS):
        wanted = {0.0: draws} if len(trials.by_kappa[0].draws) < draws else {}
        wanted |= dict.fromkeys(_closer_to(boundary(trials, 3), trials.kappas), 1)
        for crossing in (boundary(trials, 2), first_limit(trials)[1]):
            wanted |= dict.fromkeys(_closer_to(crossing, trials.kappas), draws)
        if not wanted:
            return
        yield from trials.run(wanted)


def _draws_needed(trials: Trials) -> int:
    """Replies to each prompt near the boundary: more where the curve is flat or noisy."""
    estimate = boundary(trials, 2)
    if not trials.sampling.temperature or math.isinf(estimate):
        return 1
    resamples = np.minimum(nll_boundary(trials.kappas, resampled_nll(trials), 2), 2 * estimate)
    return int(np.clip(np.ceil((resamples.std() / estimate / TARGET_ERROR) ** 2), MIN_DRAWS, MAX_DRAWS))


def _closer_to(crossing: float, kappas: list[float]) -> list[float]:
    if math.isinf(crossing):
        return []
    low = max(kappa for kappa in kappas[:-1] if kappa <= crossing)
    high = min(kappa for kappa in kappas if kappa > low)
    if high <= max(low * RESOLUTION * 1.001, MIN_KAPPA):
        return []
    if high > 1.6 * low:
        steps = [(2 * low + high) / 3, (low + 2 * high) / 3]
    else:
        below = math.floor(math.log(crossing, RESOLUTION))
        steps = [RESOLUTION**below, RESOLUTION ** (below + 1)]
    # Rounding keeps the strengths on one lattice, whatever the last bits of the estimate.
    inside = [kappa for kappa in (float(f"{step:.4g}") for step in steps) if low < kappa < high]
    return inside or [float(f"{(low + high) / 2:.4g}")]
