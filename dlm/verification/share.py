"""What share of the requests another model answered, from each reply's own evidence."""

import math
from collections.abc import Collection

import numpy as np

from dlm.verification.schema import Share

# Closer together near 0 and 1, where a long log makes the estimate sharp.
SHARES = np.sin(np.linspace(0, math.pi / 2, 1001)) ** 2
SUREST = 30
# A short reply from another model may look honest. At least this share do not.
CAUGHT = 0.75


def substituted_share(log_ratios: Collection[float]) -> Share:
    """The likeliest share, and the likeliest 95% of a flat prior. A ratio is of foreign against honest."""
    ratios, counts = np.unique(np.clip([*log_ratios], -SUREST, SUREST).round(1), return_counts=True)
    likelihood = np.log(1 - SHARES[:, None] + SHARES[:, None] * np.exp(ratios)) @ counts
    order = np.argsort(-likelihood, kind="stable")
    mass = np.cumsum((np.exp(likelihood - likelihood.max()) * np.gradient(SHARES))[order])
    inside = SHARES[order[: np.searchsorted(mass, 0.95 * mass[-1]) + 1]].round(4)
    return Share(value=inside[0], interval=(inside.min(), inside.max()))


def requests_to_rule_out(share: float) -> int:
    """If that many look honest, the interval ends below this share."""
    return math.ceil(math.log(0.05) / math.log1p(-CAUGHT * share))
