"""The strength to ship: the gentlest that gives most of the gain, and that holds up on long replies."""

from dataclasses import replace

import numpy as np

from dlm.datatypes import Floats
from dlm.steering.boundary import first_crossing
from dlm.steering.limits import holds_up
from dlm.steering.schema import Basis
from dlm.steering.searches import Search
from dlm.steering.trials import Trials

MOST_OF_THE_GAIN = 0.8
MAX_SHARE_OF_BUDGET = 0.9
LONG_PROMPTS, LONG_TOKENS = 4, 96
BACK_OFFS = ((1.0, 0.75), (0.55, 0.4), (0.25, 0.1))


def gentlest(kappas: list[float], tones: Floats | None, budget: float) -> tuple[float, Basis]:
    """From `[strengths, prompts]` scores that rise with the wanted trait. With no clear gain, half the budget."""
    if tones is None or tones.shape[1] < 2:
        return budget / 2, "half_budget"
    gains = (tones - tones[0])[np.array(kappas) <= budget]
    means = gains.mean(axis=1)
    best = means.argmax()
    if means[best] <= 2 * gains[best].std(ddof=1) / np.sqrt(gains.shape[1]):
        return budget / 2, "half_budget"
    enough = float(first_crossing(kappas[: len(means)], means - MOST_OF_THE_GAIN * means[best]))
    return min(enough, MAX_SHARE_OF_BUDGET * budget), "tone"


def checked_at_length(trials: Trials, kappa: float, context: int | None) -> Search[tuple[float, bool]]:
    """The strength, lowered until long replies stay within every limit, and whether they ever did."""
    prompts = trials.prompts[:LONG_PROMPTS]
    length = max(LONG_TOKENS, trials.sampling.max_tokens)
    if context is not None:
        length = min(length, context - max(map(len, prompts)))
    long = Trials(prompts, trials.unit, replace(trials.sampling, max_tokens=length))
    for shares in BACK_OFFS:
        candidates = [float(f"{share * kappa:.3g}") for share in shares]
        yield from long.run(dict.fromkeys([0.0, *candidates], 1))
        for candidate in candidates:
            if holds_up(long, candidate):
                return candidate, True
    return candidates[-1], False
