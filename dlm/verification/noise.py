"""How far two sets of log-probabilities lie apart, and how far honest arithmetic alone would put them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from dlm.datatypes import Floats, Ints
from dlm.endpoints.records import ALTERNATIVES
from dlm.verification.evidence import Evidence

Precision = Literal["full", "8bit", "4bit"]

# Rounding weights to 6 bits stands in for 8-bit formats, since FP8 keeps only three bits of mantissa.
WEIGHT_BITS: dict[Precision, int | None] = {"full": None, "8bit": 6, "4bit": 4}
# For a remote verifier, which cannot change its precision. `full` covers GPT-2, the noisiest model measured.
CAUTIOUS_LEVELS: dict[Precision, float] = {"full": 0.16, "8bit": 0.22, "4bit": 0.6}
# Servers round what they print, and no level is taken to be finer than this.
FINEST_LEVEL = 0.002
# A verifier may repeat itself exactly, where an honest provider on other hardware does not.
FINEST_BASELINE = 0.05
# Over this many tokens of context, drift adds as much as 16-bit arithmetic does, which is at most the second figure.
DRIFT_TOKENS, MOST_DRIFT = 2000, 0.06
# A lone value cannot be centred, so it carries the normaliser's rounding too; and near certainty it says nothing.
LONE_VALUE_DISCOUNT, LONE_VALUE_CEILING = 1.5, np.log(0.8)


@dataclass(frozen=True)
class Noise:
    level: float
    positions: float = np.inf
    """How many positions it was measured on."""
    source: str = "a cautious default"

    def at(self, context: Ints) -> Floats:
        """Attention kernels that sum in 16 bits, as llama.cpp's does on a CPU, drift as the root of the context."""
        return np.asarray(np.sqrt(self.level**2 + min(self.level, MOST_DRIFT) ** 2 * context / DRIFT_TOKENS))


def centred(differences: Floats) -> Floats:
    known = np.isfinite(differences)
    mean = np.where(known, differences, 0).sum(axis=1) / np.maximum(known.sum(axis=1), 1)
    return np.asarray(differences - mean[:, None])


def gaps(first: Floats, second: Floats) -> Floats:
    """At each position, the mean absolute difference between candidates once their common shift is removed."""
    count = np.isfinite(first - second).sum(axis=1)
    spread = np.nansum(np.abs(centred(first - second)), axis=1) / np.sqrt(np.maximum(count * (count - 1), 1))
    telling = (count == 1) & (np.minimum(first[:, 0], second[:, 0]) < LONE_VALUE_CEILING)
    lone = np.where(telling, np.abs(first[:, 0] - second[:, 0]) / LONE_VALUE_DISCOUNT, np.nan)
    return np.where(count > 1, spread, lone)


def measured_noise(reference: Evidence, rough: Evidence, source: str) -> Noise:
    """From the same positions scored twice: as the reference runs, and at the precision that was agreed."""
    best = reference.top[:, :ALTERNATIVES]
    same = reference.top_ids[:, :ALTERNATIVES, None] == rough.top_ids[:, None, :]
    again = np.where(same.any(axis=-1), np.take_along_axis(rough.top, same.argmax(axis=-1), 1), np.nan)
    again[best == reference.emitted[:, None]] = np.nan
    found = gaps(np.column_stack([reference.emitted, best]), np.column_stack([rough.emitted, again]))
    found = found[np.isfinite(found)]
    return Noise(max(float(found.mean()) if len(found) else 0, FINEST_LEVEL), max(len(found), 1), source)


def remote_noise(expect: Precision, baseline: Evidence | None = None) -> Noise:
    """The cautious level, tightened by the trusted endpoint's own replies where there are some."""
    cautious = Noise(CAUTIOUS_LEVELS[expect])
    own = np.array([]) if baseline is None else gaps(baseline.reported, baseline.recomputed)
    own = own[np.isfinite(own)]
    if expect != "full" or len(own) < 16:
        return cautious
    level = max(1.5 * float(own.mean()), FINEST_BASELINE)
    return Noise(level, len(own), "the verifier's own replies") if level < cautious.level else cautious
