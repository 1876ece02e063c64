"""A sweep in words, for the terminal and the page alike."""

from collections.abc import Iterator

import numpy as np

from dlm.steering.artifacts import SweepArtifact
from dlm.steering.caveats import caveats_of
from dlm.steering.schema import Interval

LONGEST_NAME = 30
LIMITS = {
    "nll": "replies start to lose sense",
    "repetition": "replies start to loop",
    "early_stops": "replies start to end early",
    "refusals": "the model starts to refuse",
    "relevance": "replies drift from the question",
}
BASES = {
    "tone": "It is the gentlest strength with most of the gain.",
    "half_budget": "With no judge, it is half the strength that breaks the text.",
    "training": "With no judge, it comes from training.",
}


def trait_name(sweep: SweepArtifact) -> str:
    """Short enough for a column's head."""
    trait = sweep.trait
    name = ("trait" if not trait else trait.instruction(False) if trait.max_tokens else trait.name).rstrip(".")
    return "not " * sweep.negative + (name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…")


def advice_of(sweep: SweepArtifact) -> str:
    if not sweep.budget:
        kappa, alpha = sweep.predicted.kappa, sweep.predicted.alpha
        return f"Predicted boundary: α from {alpha[0]:.4g} to {alpha[1]:.4g} (κ from {kappa[0]} to {kappa[1]})."
    if not (best := sweep.recommended):
        remedy = "Try other examples." if sweep.trained_kappa else "Try `dlm extract --method train`."
        return f"No strength is recommended: the judge finds no gain before the text breaks. {remedy}"
    return f"Recommended strength: κ = {best.kappa:.3g}. {BASES[best.basis]}"


def facts_of(sweep: SweepArtifact) -> Iterator[str]:
    if not (budget := sweep.budget):
        return
    if sweep.prompted and sweep.recommended:
        steered = np.interp(sweep.recommended.kappa, [p.kappa for p in sweep.curve], [p.tone or 0 for p in sweep.curve])
        yield (
            f'For "{trait_name(sweep)}" the judge gives {steered:.2f} at that strength, {sweep.curve[0].tone or 0:.2f} '
            f"unsteered, and {sweep.prompted.tone:.2f} with a system prompt instead."
        )
    if budget.limited_by == "range":
        yield f"Nothing broke up to κ = {budget.kappa:.3g}, the strongest that was tried."
    else:
        yield f"The text breaks at κ = {budget.kappa:.3g}, where {LIMITS[budget.limited_by]}. That is the budget."
    last = sweep.curve[-1].kappa
    yield (
        f"Perplexity doubles {_boundary(sweep.kappa_tau2, sweep.kappa_tau2_interval, last)}, and triples "
        f"{_boundary(sweep.kappa_tau3, sweep.kappa_tau3_interval, last)}."
    )


def key_of(sweep: SweepArtifact) -> str:
    judged = f' Under "{trait_name(sweep)}" is the judge\'s score.' if sweep.curve[0].tone is not None else ""
    return (
        f"κ is the vector's length as a share of a typical hidden state's ({sweep.scale_clean:.4g} here). Surprise is "
        f"the unsteered model's at the replies, in nats a token. Damage above 1 is broken text.{judged}"
    )


def warnings_of(sweep: SweepArtifact) -> list[str]:
    quantised = "These weights are quantised; the published range of κ is for unquantised ones."
    return [quantised] * sweep.quantised + [*caveats_of(sweep)]


def _boundary(kappa: float | None, interval: Interval | None, last: float) -> str:
    if kappa is None:
        return f"beyond κ = {last:g}"
    ends = [f"beyond {last:g}" if end is None else f"{end:.3g}" for end in interval or ()]
    return f"at κ = {kappa:.3g}" + (f" (95% interval {ends[0]} to {ends[1]})" if ends else "")
