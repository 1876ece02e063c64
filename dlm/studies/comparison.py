"""Boundaries set against their controls, and against the scale of their models."""

from collections.abc import Sequence

import numpy as np

from dlm.datatypes import Floats
from dlm.steering.boundary import RESAMPLES, interval, nll_boundary, resampled_means, within_range
from dlm.steering.schema import Estimate, Sweep
from dlm.studies.schema import Fit


def median_boundary(sweeps: Sequence[Sweep]) -> Estimate:
    return Estimate(value=within_range(_median(sweeps)), interval=interval(_resampled_median(sweeps)))


def boundary_ratio(sweeps: Sequence[Sweep], controls: Sequence[Sweep]) -> Estimate:
    """Median over median. Where the controls never crossed, only 0 bounds it from below."""
    with np.errstate(invalid="ignore"):
        resamples = _resampled_median(sweeps) / _resampled_median(controls)
    low, high = (
        interval(np.nan_to_num(resamples, nan=0, posinf=np.inf))[0],
        interval(np.nan_to_num(resamples, nan=np.inf, posinf=np.inf))[1],
    )
    top, bottom = _median(sweeps), _median(controls)
    return Estimate(value=top / bottom if np.isfinite([top, bottom]).all() else None, interval=(low, high or None))


def log_log_fit(scales: Sequence[float], boundaries: Sequence[float]) -> Fit | None:
    from scipy import stats

    if len(set(scales)) < 2:
        return None
    line, freedom = stats.linregress(np.log(scales), np.log(boundaries)), len(scales) - 2
    reach = float(stats.t.ppf(0.975, freedom) * line.stderr) if freedom else np.inf
    return Fit(
        slope=line.slope,
        slope_interval=(within_range(line.slope - reach), within_range(line.slope + reach)),
        intercept=line.intercept,
        r_squared=within_range(line.rvalue**2),
        models=len(scales),
    )


def _median(sweeps: Sequence[Sweep]) -> float:
    return float(np.median([np.inf if sweep.kappa_tau2 is None else sweep.kappa_tau2 for sweep in sweeps]))


def _resampled_median(sweeps: Sequence[Sweep]) -> Floats:
    """Over the same redrawn prompts in every curve, and over redrawn curves."""
    boundaries = np.column_stack([_resampled_boundary(sweep) for sweep in sweeps])
    drawn = np.random.default_rng(len(sweeps)).integers(len(sweeps), size=(RESAMPLES, len(sweeps)))
    return np.asarray(np.median(np.take_along_axis(boundaries, drawn, 1), axis=1))


def _resampled_boundary(sweep: Sweep) -> Floats:
    sums = np.array([point.nll_by_prompt for point in sweep.curve])
    counts = np.array([point.tokens_by_prompt for point in sweep.curve], float)
    return nll_boundary([point.kappa for point in sweep.curve], resampled_means(sums, counts), 2)
