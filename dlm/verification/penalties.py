"""Testing replies that a penalty or a bias has shaped.

Servers differ in a penalty's formula and in how far back it looks. But each leaves the tokens that the context does not
hold in proportion, so those can be tested exactly, whatever was done to the others.
"""

from dataclasses import replace

import numpy as np

from dlm.datatypes import Flags, Floats
from dlm.verification.evidence import Evidence

# llama.cpp and Ollama look this far back. The others look further.
RECENT_TOKENS = 64
# In nats. A repetition penalty of 1.1 takes about 2 from a likely token.
PENALTY_SIZES = (0.5, 1.0, 2.0, 4.0)
COLDEST = 0.3
# The mass below the list may hold penalised tokens too, so it must be small beside what is left.
LEAST_FRESH_MASS = 0.02


def fresh_logprobs(evidence: Evidence, reported: Floats) -> Floats:
    """The reported log-probabilities that no penalty can have moved against each other."""
    return comparable(evidence, reported, np.isinf(evidence.ages))


def comparable(evidence: Evidence, reported: Floats, is_wanted: Flags) -> Floats:
    """The wanted log-probabilities, at the positions that have two or more of them."""
    is_kept = is_wanted & np.isfinite(reported - evidence.recomputed)
    return np.where(is_kept & (is_kept.sum(axis=1, keepdims=True) > 1), reported, np.nan)


def given_a_fresh_token(evidence: Evidence, rows: Flags) -> Evidence:
    """In those rows, the distribution of the written token given that the context did not hold it."""
    is_moved = rows[:, None] & np.isfinite(evidence.top_ages) & np.isfinite(evidence.top)
    mass = 1 - np.sum(np.exp(evidence.top), axis=1, where=is_moved)
    shift = np.log(np.maximum(mass, LEAST_FRESH_MASS))
    top = -np.sort(-np.where(is_moved, np.nan, evidence.top - shift[:, None]), axis=1)
    is_usable = ~rows | (np.isinf(evidence.ages[:, 0]) & (mass >= LEAST_FRESH_MASS))
    return replace(
        evidence,
        top=top,
        emitted=np.where(is_usable, evidence.emitted - shift, np.nan),
        moments=np.where(rows[:, None], np.nan, evidence.moments),
    )


def log_ratio_of_a_penalty(draws: Evidence) -> float:
    """How much better the text is explained if recent tokens were held back."""
    power = 1 / np.maximum(draws.temperature, COLDEST)
    weights = np.nan_to_num(np.exp(power[:, None] * draws.top))
    rest = np.where(power <= 1, np.maximum(1 - np.nansum(np.exp(draws.top), axis=1), 0), 0)
    recent = np.sum(weights, axis=1, where=_is_recent(draws.top_ages)) / (weights.sum(axis=1) + rest + 1e-30)
    lowered = np.outer(PENALTY_SIZES, power)
    ratios = -lowered * _is_recent(draws.ages[:, 0]) - np.log1p(np.expm1(-lowered) * recent)
    return float(ratios.sum(axis=1).max())


def _is_recent(ages: Floats) -> Flags:
    return (ages > 0) & (ages <= RECENT_TOKENS)
