"""A study's summary, from its curves."""

import math
from collections.abc import Sequence

from dlm.files.envelope import Provenance
from dlm.steering.artifacts import SweepArtifact
from dlm.steering.jobs.sweep import Variant
from dlm.steering.schema import PUBLISHED_KAPPAS, Estimate
from dlm.studies.artifacts import StudyArtifact
from dlm.studies.comparison import boundary_ratio, log_log_fit, median_boundary
from dlm.studies.schema import Curve, ModelSummary

Curves = Sequence[tuple[Variant, SweepArtifact]]


def summary_of(by_model: Sequence[Curves], failures: dict[str, str], tag: str, provenance: Provenance) -> StudyArtifact:
    models = [summary for curves in by_model if (summary := _model(curves))]
    crossed = [(model, model.boundary.value) for model in models if model.boundary.value]
    boundaries = [boundary for _, boundary in crossed]
    return StudyArtifact(
        tag=tag,
        provenance=provenance,
        models=models,
        fit=log_log_fit([model.scale_clean for model, _ in crossed], boundaries),
        fit_with_sinks=log_log_fit([model.scale_with_sinks for model, _ in crossed], boundaries),
        curves=[Curve.of(sweep, _rho(variant, sweep, curves)) for curves in by_model for variant, sweep in curves],
        failures=failures,
    )


def _randoms(curves: Curves) -> list[SweepArtifact]:
    return [sweep for variant, sweep in curves if variant.random is not None]


def _rho(variant: Variant, sweep: SweepArtifact, curves: Curves) -> Estimate | None:
    """Only against controls at the same layer and on the same prompts."""
    prompts = sweep.provenance.settings["prompts"]
    alike = [c for c in _randoms(curves) if (c.layer, c.provenance.settings["prompts"]) == (sweep.layer, prompts)]
    return boundary_ratio([sweep], alike) if alike and not variant.is_control else None


def _model(curves: Curves) -> ModelSummary | None:
    if not curves or not curves[0][0].is_plain or not (identity := curves[0][1].provenance.model):
        return None
    (variant, first), randoms = curves[0], _randoms(curves)
    shuffled = [sweep for variant, sweep in curves if variant.shuffle is not None]
    kappa, s, (low, high) = median_boundary([first]), first.scale_clean, PUBLISHED_KAPPAS
    return ModelSummary(
        id=identity.id,
        revision=identity.revision,
        layer=first.layer,
        scale_clean=s,
        scale_with_sinks=first.scale_with_sinks,
        boundary=kappa.times(s),
        kappa=kappa,
        kappa_with_sinks=kappa.times(s / first.scale_with_sinks).value,
        random_kappa=median_boundary(randoms) if randoms else None,
        rho_sem=_rho(variant, first, curves),
        shuffled_over_random=boundary_ratio(shuffled, randoms) if shuffled and randoms else None,
        prediction_error=kappa.times(1 / math.sqrt(low * high)).value,
        within_prediction=kappa.value is not None and low <= kappa.value <= high,
    )
