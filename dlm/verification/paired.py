"""The paired test: are the reported log-probabilities those of the reference, within honest noise?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr, logsumexp

from dlm.datatypes import Flags, Floats
from dlm.verification.emitted import log_normaliser
from dlm.verification.evidence import Evidence
from dlm.verification.noise import Noise, centred, gaps
from dlm.verification.penalties import comparable, fresh_logprobs

# Another honest implementation may be this much noisier than the one that was measured.
TOLERANCE = 1.25
# The relative spread of one position's gap, and what no number of positions averages away.
POSITION_SPREAD, LASTING_SPREAD = 0.52, 0.04
# No position counts for more than this many times the noise, so that one that is out of step cannot decide.
CAP = 8
MIN_POSITIONS = 4
# A changed prompt shows most at the opening of a reply, and a cheat may touch only some replies.
OPENING_STEPS = 6
OPENING_TOLERANCE, REPLY_TOLERANCE, PART_PRIOR = 1.15, 1.5, 0.25
# Where the server admits to a longer prompt, only log-probabilities far closer than the noise acquit it.
LONGER_PROMPT_TOLERANCE = 0.4
# An undeclared penalty must explain this many times the gap that it leaves, over this many positions.
PENALTY_FITS, FEWEST_FOR_A_PENALTY = 4, 16


def log_odds(z: float) -> float:
    return float(log_ndtr(z) - log_ndtr(-z))


@dataclass(frozen=True)
class Window:
    """Some positions' mean gap, as a multiple of what is tolerated there."""

    excess: float
    positions: float
    noise_positions: float

    def log_odds(self, times: float = 1) -> float:
        if self.positions * times < MIN_POSITIONS:
            return -math.inf
        variance = POSITION_SPREAD**2 * (1 / self.positions + 1 / self.noise_positions) / times + LASTING_SPREAD**2
        return log_odds(math.log(max(self.excess, 1e-3)) / math.sqrt(variance))


@dataclass(frozen=True)
class Paired:
    gaps: Floats
    """For each row of the evidence; NaN where nothing could be compared."""
    noise: Noise
    """On average over those positions, whose context adds to it."""
    whole: Window
    opening: Window
    replies: dict[int, Window]
    reported: Floats
    """The reported log-probabilities, with any temperature undone."""
    scaled_by: float | None = None
    """The temperature that the server's log-probabilities turned out to be divided by."""
    unplaced: Sequence[int] = ()
    """Replies whose log-probabilities differ, and may do so because of their own penalty or grammar."""
    shows_a_penalty: bool = False

    @property
    def positions(self) -> int:
        return int(np.isfinite(self.gaps).sum())

    @property
    def gap(self) -> float:
        return _mean(self.gaps)

    @property
    def opening_ratio(self) -> float:
        return self.opening.excess * OPENING_TOLERANCE / max(self.whole.excess, 1e-9)

    def log_odds(self, times: float = 1) -> float:
        """That the gap is beyond tolerance: overall, at the openings, or in any one reply."""
        priors = [1, PART_PRIOR, *[PART_PRIOR / len(self.replies)] * len(self.replies)]
        odds = [self.whole.log_odds(times), self.opening.log_odds(times)]
        return float(logsumexp([*odds, *(reply.log_odds() for reply in self.replies.values())], b=priors))


def paired_test(evidence: Evidence, noise: Noise, longer_prompt: bool = False) -> Paired | None:
    reported, scaled_by = _unscaled(evidence)
    reported, unplaced, is_penalised = _as_sampled(evidence, reported, TOLERANCE * noise.at(evidence.context))
    paired = compared(replace(evidence, reported=reported), noise, longer_prompt)
    if not (paired.positions or unplaced):
        return None
    return replace(paired, scaled_by=scaled_by, unplaced=unplaced, shows_a_penalty=is_penalised)


def compared(evidence: Evidence, noise: Noise, longer_prompt: bool = False) -> Paired:
    """The log-probabilities as they stand."""
    reported, levels = evidence.reported, noise.at(evidence.context)
    found = gaps(reported, evidence.recomputed)
    known = np.isfinite(found)
    weights = np.where(np.isfinite(reported - evidence.recomputed).sum(axis=1) > 1, 1.0, 0.5) * known
    tolerated = noise.level * LONGER_PROMPT_TOLERANCE if longer_prompt else levels * TOLERANCE
    excess = np.minimum(np.nan_to_num(found), CAP * levels) / tolerated

    def window(rows: Flags | slice, slack: float) -> Window:
        count = float(weights[rows].sum())
        return Window(float(excess[rows] @ weights[rows]) / max(count, 0.5) / slack, count, noise.positions)

    replies = {record: window(rows, REPLY_TOLERANCE) for record, rows in evidence.rows_by_reply().items()}
    opening = window(evidence.step < OPENING_STEPS, OPENING_TOLERANCE)
    felt = replace(noise, level=_mean(levels[known]))
    return Paired(found, felt, window(known, 1), opening, replies, reported)


def _as_sampled(evidence: Evidence, reported: Floats, tolerated: Floats) -> tuple[Floats, list[int], bool]:
    """Some servers report log-probabilities after a penalty or a grammar. Keep those that it cannot have moved.

    Also gives the replies that leave none, and whether there seems to be a penalty that no request declared.
    """
    fresh, is_altered = fresh_logprobs(evidence, reported), (evidence.is_penalised | evidence.is_constrained) > 0
    # A grammar only takes tokens away, and the rest move together.
    allowed = comparable(evidence, reported, evidence.ages > 0)
    unmoved = np.where(evidence.is_penalised[:, None], fresh, allowed)
    raw_excess, unmoved_excess, fresh_excess = (
        gaps(each, evidence.recomputed) / tolerated for each in (reported, unmoved, fresh)
    )
    reported, unplaced = reported.copy(), []
    for record in np.unique(evidence.record[is_altered]).tolist():
        rows = slice(*np.searchsorted(evidence.record, [record, record + 1]))
        if _mean(raw_excess[rows]) > 1:
            reported[rows] = unmoved[rows]
            unplaced += [] if np.isfinite(unmoved_excess[rows]).any() else [record]
    raw, left = raw_excess[~is_altered], fresh_excess[~is_altered]
    is_penalised = np.isfinite(left).sum() >= FEWEST_FOR_A_PENALTY and _mean(raw) > max(1, PENALTY_FITS * _mean(left))
    if is_penalised := bool(is_penalised and _mean(left) < 1):
        reported[~is_altered] = fresh[~is_altered]
    return reported, unplaced, is_penalised


def _mean(values: Floats) -> float:
    return float(np.nanmean(values)) if np.isfinite(values).any() else 0.0


def _unscaled(evidence: Evidence) -> tuple[Floats, float | None]:
    """Some servers report log-probabilities after temperature. Take that reading wherever it fits far better."""
    reported, scaled_by = evidence.reported.copy(), None
    declared = np.nan_to_num(evidence.temperature, nan=0)
    for temperature in np.unique(declared):
        part = evidence[declared == temperature]
        best = _mean_gap(part.reported, part) / 2
        for candidate in (temperature, _fitted_temperature(part)):
            if candidate > 0 and (gap := _mean_gap(values := _before(part, candidate), part)) < best:
                reported[declared == temperature], scaled_by, best = values, float(candidate), gap / 2
    # Truncating or heating the sampler moves the normaliser in ways that a lone value cannot be cleared of.
    lone = np.isfinite(reported - evidence.recomputed).sum(axis=1) == 1
    raised = (reported - evidence.recomputed)[:, 0]
    raised = raised[lone & ~(raised > _most_raised_by_truncating(evidence))]
    if len(raised) >= MIN_POSITIONS * 4 and np.nanmin(raised) > -0.05 and np.nanmean(raised) > 0.05:
        reported[lone] = np.nan
    reported[lone & (declared > 1)] = np.nan
    return reported, scaled_by


def _most_raised_by_truncating(evidence: Evidence) -> Floats:
    """A sampler that kept the written token kept every likelier one. A margin of 1 covers rounding."""
    kept = np.sum(np.exp(evidence.top), axis=1, where=evidence.top >= evidence.emitted[:, None])
    return np.where(evidence.temperature == 1, 1 - np.log(np.maximum(kept, 1e-9)), np.inf)


def _before(evidence: Evidence, temperature: float) -> Floats:
    """Values that were reported after temperature, as they would have been before it."""
    shift = np.nan_to_num(log_normaliser(evidence, 1 / temperature), neginf=0)
    return np.asarray((evidence.reported + shift[:, None]) * temperature)


def _fitted_temperature(evidence: Evidence) -> float:
    unknown = 0 * (evidence.reported - evidence.recomputed)
    reported, recomputed = centred(evidence.reported + unknown), centred(evidence.recomputed + unknown)
    size = np.nansum(reported**2)
    return float(np.nansum(reported * recomputed) / size) if size and len(evidence) >= MIN_POSITIONS else 0.0


def _mean_gap(reported: Floats, evidence: Evidence) -> float:
    found = gaps(reported, evidence.recomputed)
    return float(np.nanmean(found)) if np.isfinite(found).any() else math.inf
