"""Results as text, for the terminal and the page alike."""

import textwrap
from collections.abc import Sequence

from dlm.steering.artifacts import EvaluationArtifact
from dlm.steering.schema import Direction, Estimate
from dlm.studies.artifacts import StudyArtifact

STUDY_COLUMNS = ("model", "layer", "s", "boundary", "κ", "ρ_sem", "shuffled/random")
STUDY_KEY = (
    "s is the length of a typical hidden state. The boundary is the vector's length at which perplexity doubles, and κ "
    "is that over s. ρ_sem is the trait's boundary over that of random directions. In brackets, 95% intervals."
)
EVALUATION_MEASURES = {
    "trait": ".2f",
    "damage": ".2f",
    "relevance": ".2f",
    "tokens": ".0f",
    "refusals": ".0%",
    "ability": ".0%",
}
EVALUATION_KEY = (
    "In brackets, 95% intervals. Damage above 1 is broken text. Relevance is how much better a reply fits its own "
    "prompt than another, in nats a token. Ability is the share of factual questions answered right."
)


def layers_of(directions: Sequence[Direction]) -> str:
    layers = [found.layer or 0 for found in directions]
    if len(layers) > 2 and layers == [*range(layers[0], layers[-1] + 1)]:
        return f"layers {layers[0]} to {layers[-1]}"
    return f"layer{'s' * (len(layers) > 1)} {', '.join(map(str, layers))}"


def conclusion_of(evaluation: EvaluationArtifact) -> str:
    return f"{evaluation.conclusion.capitalize()}: {evaluation.reason}."


def setting_of(evaluation: EvaluationArtifact) -> str:
    strength = "as it was exported" if evaluation.kappa is None else f"at κ = {evaluation.kappa:.3g}"
    rival = f' The prompt is "{textwrap.shorten(evaluation.instruction, 80)}"' if evaluation.instruction else ""
    seen = evaluation.seen_prompts_left_out
    left_out = f" ({seen} more were left out, since training or the sweep saw them)" if seen else ""
    return f"The vector {strength}, on {len(evaluation.prompts)} unseen prompts{left_out}.{rival}"


def evaluation_rows(evaluation: EvaluationArtifact) -> list[tuple[str, ...]]:
    return [
        (measure, *(_with_interval(getattr(each, measure), spec) for each in evaluation.conditions))
        for measure, spec in EVALUATION_MEASURES.items()
    ]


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


def _with_interval(estimate: Estimate | None, spec: str = ".2f") -> str:
    if estimate is None:
        return "-"
    return f"{_figure(estimate.value, spec)} ({' to '.join(_figure(end, spec) for end in estimate.interval)})"
