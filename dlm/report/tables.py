"""A study's summary as text, for the terminal and the page alike."""

from dlm.studies.artifacts import StudyArtifact
from dlm.studies.schema import Estimate

STUDY_COLUMNS = ("model", "layer", "s", "boundary", "κ", "ρ_sem", "shuffled/random")


def study_rows(study: StudyArtifact) -> list[tuple[str, ...]]:
    return [
        (
            model.id.rpartition("/")[2],
            str(model.layer),
            f"{model.scale_clean:.4g}",
            _figure(model.boundary.value, ".4g"),
            *map(_with_interval, (model.kappa, model.rho_sem, model.shuffled_over_random)),
        )
        for model in study.models
    ]


def fit_lines(study: StudyArtifact) -> list[str]:
    fits = {name: fit for name, fit in (("s", study.fit), ("s with sinks", study.fit_with_sinks)) if fit}
    slopes = {name: Estimate(value=fit.slope, interval=fit.slope_interval) for name, fit in fits.items()}
    return [f"Log-log slope of the boundary on {name}: {_with_interval(slope)}" for name, slope in slopes.items()]


def _figure(value: float | None, spec: str = ".2f") -> str:
    return "beyond" if value is None else format(value, spec)


def _with_interval(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    return f"{_figure(estimate.value)} ({' to '.join(map(_figure, estimate.interval))})"
