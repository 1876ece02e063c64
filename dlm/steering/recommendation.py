"""The strength to ship: the gentlest that gives most of the gain, and that holds up on long replies."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import isotonic_regression

from dlm.datatypes import Floats
from dlm.steering.boundary import first_crossing, resampling_weights
from dlm.steering.damage import SYMPTOMS, DamageMeter
from dlm.steering.judge import Judge, is_clear
from dlm.steering.limits import damage_shares, first_limit
from dlm.steering.searches import Search
from dlm.steering.trials import Trials

MOST_OF_THE_GAIN, MOST_OF_A_RATE = 0.8, 0.97
MAX_SHARE_OF_BUDGET = 0.9
# The choice is settled when this part of its resamples lies within a factor of `CLOSE_ENOUGH`.
LIKELY, CLOSE_ENOUGH, RESAMPLES = (0.15, 0.85), 1.3, 200
WORTH_A_LOOK = 0.2
MAX_DRAWS = 3
LONG_PROMPTS, LONG_TOKENS = 4, 96
LONG_SYMPTOMS = [SYMPTOMS.index("nll"), SYMPTOMS.index("repetition")]
BACK_OFFS = (1.0, 0.85, 0.7, 0.55, 0.4, 0.25)


def gentlest(kappas: Sequence[float], scores: Floats, budget: float, judge: Judge) -> tuple[float, Floats]:
    """From `[strengths, items]` scores: the strength, and each item's score over the strengths that do as well."""
    limit = MAX_SHARE_OF_BUDGET * budget
    grid = np.array([0, *(kappa for kappa in kappas if 0 < kappa < limit), limit])
    on_grid = np.array([np.interp(grid, kappas, item) for item in scores.T]).T
    # A rising fit pools the strengths of a plateau, so that the luckiest of them does not set the goal.
    gains = isotonic_regression(judge.sign * (on_grid[1:] - on_grid[0]).mean(axis=1)).x
    goal = (MOST_OF_A_RATE if judge.is_rate else MOST_OF_THE_GAIN) * gains[-1]
    if not goal > 0:
        return limit, on_grid[-1]
    return float(first_crossing(grid, np.r_[0, gains] - goal)), on_grid[1:][gains >= goal].mean(axis=0)


def settled(trials: Trials, meter: DamageMeter, judge: Judge, scores: Callable[[], Floats]) -> Search[float | None]:
    """The gentlest strength, or None if the judge finds no gain. While the call is close, more replies are drawn."""
    for draws in range(2, MAX_DRAWS + 2):
        now = scores()
        kappa, at_best = gentlest(trials.kappas, now, first_limit(trials, meter)[1], judge)
        low, high = np.quantile(_resampled_choices(trials, meter, judge, now), LIKELY)
        if gain := judge.finds_gain(at_best, now[0]):
            close = high > CLOSE_ENOUGH * low
        else:
            close = is_clear(judge.sign * (at_best - now[0]), WORTH_A_LOOK)
        if not (close and trials.sampling.temperature and draws <= MAX_DRAWS):
            break
        near = _around(trials.kappas, low, high / MAX_SHARE_OF_BUDGET)
        yield from trials.run(dict.fromkeys(near, draws) | {0.0: 2 if gain else draws})
    return kappa if gain else None


def _resampled_choices(trials: Trials, meter: DamageMeter, judge: Judge, scores: Floats) -> list[float]:
    shares = damage_shares(trials, meter, resampling_weights(len(trials.prompts), RESAMPLES))
    budgets = np.minimum(first_crossing(trials.kappas, shares.max(axis=-1) - 1), trials.kappas[-1])
    items = np.random.default_rng(0).integers(scores.shape[1], size=(RESAMPLES, scores.shape[1]))
    return [
        gentlest(trials.kappas, scores[:, each].mean(axis=1, keepdims=True), budget, judge)[0]
        for each, budget in zip(items, budgets, strict=True)
    ]


def _around(kappas: list[float], low: float, high: float) -> list[float]:
    return kappas[max(bisect_right(kappas, low) - 1, 0) : bisect_left(kappas, high) + 1]


def checked_at_length(trials: Trials, meter: DamageMeter, kappa: float, least: float) -> Search[tuple[float, bool]]:
    """The strength, lowered toward `least` until long replies neither loop nor lose sense, and whether they hold."""
    prompts, instructed = trials.prompts[:LONG_PROMPTS], trials.instructed[:LONG_PROMPTS]
    length = max(LONG_TOKENS, trials.sampling.max_tokens)
    if (context := meter.model.shape.context) is not None:
        length = min(length, context - max(map(len, (*prompts, *instructed))))
    long = Trials(prompts, trials.unit, replace(trials.sampling, max_tokens=length), instructed)
    meter = replace(meter, prompts=prompts, instructed=instructed, relevance_kept=None)
    for candidate in [float(f"{share * kappa:.3g}") for share in BACK_OFFS if share == 1 or share * kappa >= least]:
        # One reply in four may loop by chance, so a failure is tried again on more.
        for draws in (1, MAX_DRAWS) if trials.sampling.temperature else (1,):
            yield from long.run(dict.fromkeys([0.0, candidate], draws))
            if damage_shares(long, meter)[long.kappas.index(candidate), LONG_SYMPTOMS].max() <= 1:
                return candidate, True
    return candidate, False
