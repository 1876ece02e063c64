"""The tests of one sample against another, with the noise that an endpoint's own repeats show."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.stats import beta

from dlm.endpoints.records import Record
from dlm.verification.emitted import Emitted
from dlm.verification.evidence import Evidence
from dlm.verification.noise import CAUTIOUS_LEVELS, Noise, gaps
from dlm.verification.twins import Twins, tokens_in

FEWEST_POSITIONS, FEWEST_TOKENS = 8, 32
# An endpoint may repeat itself exactly today, and honestly run another kernel or 16-bit type next week.
FINEST_LEVEL = 0.04
# Logits that are rounded to a grid, as bfloat16 ones are, differ between kernels by about this share of its step.
GRIDS, NOISE_OF_A_GRID = (1 / 2, 1 / 4, 1 / 8), 0.6
# The chance that two greedy replies part at a token: with no repeats to go by, for another kernel, and what another
# model or 4-bit weights add.
CAUTIOUS_PARTING, KERNEL_PARTING, FOREIGN_PARTING = 0.06, 0.02, 0.09
# Where the server counts another prompt than before, only texts that hardly ever part acquit it.
PARTING_UNDER_ANOTHER_PROMPT = 0.005
SIGN_FLIPS, FEWEST_FOR_WORDING, MOST_FOR_WORDING = 9999, 12, 1000
# At this p-value the wording accuses, once the benefit of the doubt has been given.
ACCUSING_P = 0.001


def own_noise(repeats: Sequence[Twins], records: Sequence[Record]) -> Noise:
    rows = Evidence.joined([twins.evidence(0) for twins in repeats])
    found = gaps(rows.reported, rows.recomputed)
    found, floor = found[np.isfinite(found)], max(FINEST_LEVEL, NOISE_OF_A_GRID * _grid(records))
    if len(found) < FEWEST_POSITIONS:
        return Noise(max(CAUTIOUS_LEVELS["full"], floor), source="a cautious default, as no request was repeated")
    if (level := 1.5 * float(found.mean())) > floor:
        return Noise(level, len(found), "the endpoint's own repeats")
    return Noise(floor, source="the endpoint's own repeats, and room for another kernel")


def own_parting(repeats: Sequence[Twins]) -> float:
    """An upper bound, so that a few lucky repeats do not make an endpoint look steadier than it is."""
    greedy = [twins for twins in repeats if twins.new.temperature == 0]
    if sum(tokens_in(twins.new) for twins in greedy) < FEWEST_TOKENS:
        return CAUTIOUS_PARTING
    parted, shared = sum(twins.part for twins in greedy), sum(twins.shared_tokens for twins in greedy)
    return min(KERNEL_PARTING + float(beta.ppf(0.9, parted + 0.5, shared + 0.5)), 0.9)


def parting_test(greedy: Mapping[int, Twins], honest: float) -> Emitted | None:
    """A likelihood ratio of how soon the texts part. After that they say nothing."""
    if not greedy:
        return None
    foreign = honest + FOREIGN_PARTING * (1 - honest)
    at_parting, while_shared = math.log(foreign / honest), math.log1p(-FOREIGN_PARTING)
    ratios = {at: twins.part * at_parting + twins.shared_tokens * while_shared for at, twins in greedy.items()}
    positions = sum(twins.part + twins.shared_tokens for twins in greedy.values())
    power = positions * (foreign * at_parting + (1 - foreign) * while_shared)
    return Emitted(positions, ratios, 0, power, greedy_log_ratio=sum(ratios.values()))


def wording_p_value(pairs: Sequence[Twins], fewest: int = FEWEST_FOR_WORDING) -> float | None:
    """A permutation test: if nothing changed, it is chance which of two replies came first."""
    if len(pairs := pairs[:MOST_FOR_WORDING]) < fewest:
        return None
    from sklearn.feature_extraction.text import HashingVectorizer

    features = HashingVectorizer(analyzer="char", ngram_range=(1, 4), lowercase=False, binary=True)
    changes = features.transform([p.new.text for p in pairs]) - features.transform([p.old.text for p in pairs])
    alike = (changes @ changes.T).toarray()
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (SIGN_FLIPS, len(pairs)))
    return float(1 + np.sum(np.sum(signs @ alike * signs, axis=1) >= alike.sum() - 1e-9)) / (1 + SIGN_FLIPS)


def _grid(records: Sequence[Record]) -> float:
    """The widest step of which nearly all differences between alternatives are multiples."""
    listed = [token.alternatives for record in records for token in record.tokens[:8]]
    spacings = np.array([(best[0].logprob or 0) - (best[1].logprob or 0) for best in listed if best[1:]])
    if len(spacings) < FEWEST_POSITIONS:
        return 0
    return next((step for step in GRIDS if np.mean(np.abs((spacings / step + 0.5) % 1 - 0.5) < 0.02) > 0.8), 0)
