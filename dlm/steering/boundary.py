"""Where a curve first crosses a line, and how sure that is."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dlm.datatypes import Floats
from dlm.steering.schema import Interval

RESAMPLES = 2000


def first_crossing(kappas: ArrayLike, excess: ArrayLike) -> Floats:
    """The first upward crossing of zero along the last axis, interpolated; infinity where there is none."""
    kappas, excess = np.asarray(kappas, float), np.asarray(excess, float)
    above = excess > 0
    after = above.argmax(axis=-1)
    before = np.maximum(after - 1, 0)
    low, high = (np.take_along_axis(excess, index[..., None], -1)[..., 0] for index in (before, after))
    share = -low / np.where(high > low, high - low, 1)
    return np.where(above.any(axis=-1), kappas[before] + share * (kappas[after] - kappas[before]), np.inf)


def nll_boundary(kappas: ArrayLike, nll: Floats, tau: float) -> Floats:
    """Where NLL first rises by `ln τ` over its first value, which is that at strength 0."""
    return first_crossing(kappas, nll - nll[..., :1] - math.log(tau))


def resampling_weights(items: int, resamples: int = RESAMPLES) -> Floats:
    """`[resamples, items]`: how often each item is drawn, with replacement."""
    return np.random.default_rng(0).multinomial(items, np.full(items, 1 / items), resamples).astype(float)


def resampled_means(sums: Floats, counts: Floats) -> Floats:
    """From `[strengths, prompts]` totals, `[resamples, strengths]` means over prompts drawn with replacement."""
    weights = resampling_weights(sums.shape[1])
    return np.asarray((weights @ sums.T) / (weights @ counts.T))


def interval(resamples: Floats) -> Interval:
    low, high = np.quantile(resamples, [0.025, 0.975], method="inverted_cdf")
    return within_range(low), within_range(high)


def within_range(kappa: Any) -> float | None:
    return float(kappa) if np.isfinite(kappa) else None
