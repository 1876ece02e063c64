"""The verdict, with LOGIC's four metrics beside it."""

import warnings
from dataclasses import replace

import numpy as np

from dlm.datatypes import Floats
from dlm.verification.emitted import emitted_test, testable
from dlm.verification.evidence import Evidence
from dlm.verification.findings import Context
from dlm.verification.noise import Noise
from dlm.verification.odds import Tests, band_of
from dlm.verification.paired import TOLERANCE, paired_test
from dlm.verification.schema import Metrics, Position, Replies, SetAside, Verdict

PLACES_KEPT = 100


def run_tests(evidence: Evidence, noise: Noise, longer_prompt: bool = False) -> Tests:
    paired = paired_test(evidence, noise, longer_prompt)
    paired = paired if paired and paired.positions else None
    # The text is excused only as much rounding as the log-probabilities show.
    rounding = min(noise.level, TOLERANCE * paired.gap) if paired else noise.level
    used = testable(replace(evidence, is_draw=1 - evidence.is_constrained)) | (
        np.isfinite(paired.gaps) if paired else False
    )
    untested = int(np.sum(~np.isin(evidence.record, evidence.record[used])))
    return Tests(len(evidence), paired, emitted_test(evidence, rounding), untested=untested)


def verdict_of(tests: Tests, evidence: Evidence, noise: Noise, context: Context, findings: list[str]) -> Verdict:
    probability, paired = tests.probability(), tests.paired
    reported = paired.reported if paired else evidence.reported
    columns = (reported[:, 0], evidence.emitted, paired.gaps if paired else np.full(len(evidence), np.nan))
    known = zip(*(np.where(np.isfinite(column), column.round(4), None).tolist() for column in columns), strict=True)  # type: ignore[call-overload]
    return Verdict(
        **dict(logic_metrics(reported, evidence.recomputed)),
        verdict=band_of(probability),
        same_model_probability=probability,
        findings=findings,
        tokens_needed=tests.tokens_needed() if band_of(probability) == "UNCERTAIN" else None,
        n_tokens=len(evidence),
        n_compared=paired.positions if paired else 0,
        gap=paired.gap if paired else None,
        noise=(paired.noise if paired else noise).level,
        noise_source=noise.source,
        log_odds={name: np.clip(odds, -1e6, 1e6) for name, odds in tests.accusations().items()},
        steering=tests.deployment,
        substituted_share=tests.share,
        replies=Replies(
            read=len(context.replays) + len(context.unread),
            tested=len(np.unique(evidence.record)),
            set_aside=[
                SetAside(reason=why, count=len(at), places=at[:PLACES_KEPT]) for why, at in context.set_aside.items()
            ],
            accused=context.places(tests.accused()),
        ),
        positions=[
            Position(
                record=r, step=s, token=context.replays[r].steps[s].text, reported=ours, recomputed=theirs, gap=gap
            )
            for r, s, (ours, theirs, gap) in zip(evidence.record.tolist(), evidence.step.tolist(), known, strict=True)
        ],
    )


def logic_metrics(reported: Floats, recomputed: Floats) -> Metrics:
    from scipy.stats import ks_2samp

    matched = np.isfinite(reported - recomputed)
    first, second = reported[matched], recomputed[matched]
    if not len(first):
        return Metrics()
    with warnings.catch_warnings(action="ignore"):  # It says when it falls back to the asymptotic p-value.
        test = ks_2samp(first, second)
    return Metrics(
        ks_statistic=test.statistic,
        p_value=np.nan_to_num(test.pvalue, nan=1),
        correlation=np.corrcoef(first, second)[0, 1] if first.std() and second.std() else None,
        mean_difference=np.abs(first - second).mean(),
    )
