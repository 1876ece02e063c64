"""The strengths at which text breaks down, and the search that finds them."""

import math

import numpy as np

from dlm.datatypes import Floats
from dlm.steering.boundary import first_crossing, nll_boundary, resampled_means
from dlm.steering.damage import SYMPTOMS, DamageMeter, Symptoms
from dlm.steering.schema import Limit
from dlm.steering.searches import Search
from dlm.steering.trials import Trials

WAVES = ((0.0, 0.15, 0.3, 0.45, 0.6, 0.8), (1.0, 1.25, 1.5), (2.0, 2.6, 3.4), (4.5, 6.0, 8.0), (11.0, 16.0))
# In multiples of the strength that training arrived at.
TRAINED_WAVES = ((0.0, 0.55, 0.75, 1.0), (1.35,), (2.0,), (3.0,), (4.5, 7.0))
MIN_KAPPA = 0.001
RESOLUTION = 1.05
MAX_ROUNDS = 10
TARGET_ERROR = 0.045
MIN_DRAWS, MAX_DRAWS = 2, 6


def boundary(trials: Trials, tau: float) -> float:
    return float(nll_boundary(trials.kappas, trials.column("nll"), tau))


def resampled_nll(trials: Trials) -> Floats:
    return resampled_means(trials.column("nll_by_prompt"), trials.column("tokens_by_prompt"))


def symptoms_of(trials: Trials, meter: DamageMeter) -> Symptoms:
    """At each strength, and last those of the instructed replies, if there are any."""
    groups = [trial.replies for trial in (*trials.by_kappa.values(), trials.prompted) if trial.draws]
    return meter.symptoms(groups, trials.sampling.max_tokens)


def damage_shares(trials: Trials, meter: DamageMeter, weights: Floats | None = None) -> Floats:
    """`[strengths, symptoms]`, where 1 is the limit, after a first axis of resamples if there are weights."""
    shares = meter.shares(symptoms_of(trials, meter).levels(weights), [0, -1] if trials.instructed else [0])
    return shares[..., : len(trials.kappas), :]


def first_limit(trials: Trials, meter: DamageMeter) -> tuple[Limit, float]:
    """Which limit comes first, and at what strength."""
    crossings = first_crossing(trials.kappas, damage_shares(trials, meter).T - 1)
    if np.isinf(crossings).all():
        return "range", trials.kappas[-1]
    return SYMPTOMS[crossings.argmin()], float(crossings.min())


def climb(trials: Trials, meter: DamageMeter, trained_kappa: float | None) -> Search[None]:
    """Raise the strength until a limit and the boundaries are passed, or the waves run out.

    A trained vector keeps its text likely long after it has broken, so τ=3 is not chased.
    """
    for wave in TRAINED_WAVES if trained_kappa else WAVES:
        yield from trials.run({float(f"{step * (trained_kappa or 1):.3g}"): 1 for step in wave})
        if math.isfinite(boundary(trials, 2 if trained_kappa else 3)) and first_limit(trials, meter)[0] != "range":
            return


def refine(trials: Trials, meter: DamageMeter) -> Search[None]:
    """Close in on each crossing until the strengths on its two sides are within the resolution."""
    draws = _draws_needed(trials)
    for _ in range(MAX_ROUNDS):
        wanted = {0.0: draws} if len(trials.by_kappa[0].draws) < draws else {}
        wanted |= dict.fromkeys(_closer_to(boundary(trials, 3), trials.kappas), 1)
        limit, budget = first_limit(trials, meter)
        for crossing in (boundary(trials, 2), math.inf if limit == "range" else budget):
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
