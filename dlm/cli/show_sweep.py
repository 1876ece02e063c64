"""A sweep in the terminal: the curve, a sample at each strength, and what to ship."""

import textwrap

import numpy as np
from rich.table import Table
from rich.text import Text

from dlm.cli.terminal import notice, number, plain, show, table
from dlm.report.tables import layers_of
from dlm.steering.artifacts import SweepArtifact
from dlm.steering.schema import Budget, Interval, Strength

BAR_CELLS_TO_LIMIT = 4
LIMITS = {
    "nll": "where perplexity has doubled, leaving the wanted change aside",
    "repetition": "where loops set in",
    "early_stops": "where replies start to end early",
    "refusals": "where the model starts to refuse",
    "relevance": "where replies drift from the question",
    "range": "the end of the range; nothing broke before it",
}
BASES = {
    "tone": "the gentlest with most of the gain",
    "half_budget": "from the budget alone, with no judge",
    "training": "from training and the budget, with no judge",
}
NO_GAIN = "nothing, since the judge finds no gain before the text breaks. Try `dlm extract --method train`."


def show_sweep(sweep: SweepArtifact) -> None:
    show(f"{sweep.tag}: {layers_of(sweep.directions)}, s = {sweep.scale_clean:.4g}")
    if not sweep.budget:
        kappa, alpha = sweep.predicted.kappa, sweep.predicted.alpha
        show(f"Predicted boundary: α from {alpha[0]:.4g} to {alpha[1]:.4g} (κ from {kappa[0]} to {kappa[1]})")
        return
    last, best = sweep.curve[-1].kappa, sweep.recommended
    show(
        _curve(sweep, sweep.budget),
        "",
        f"Boundary τ=2  {_boundary(sweep.kappa_tau2, sweep.kappa_tau2_interval, last)}",
        f"Boundary τ=3  {_boundary(sweep.kappa_tau3, sweep.kappa_tau3_interval, last)}",
        f"Budget        {_strength(sweep.budget)}: {LIMITS[sweep.budget.limited_by]}",
        Text(f"Recommended   {f'{_strength(best)}: {BASES[best.basis]}' if best else NO_GAIN}", "bold"),
    )
    if sweep.prompted and best:
        steered = np.interp(best.kappa, [p.kappa for p in sweep.curve], [p.tone or 0 for p in sweep.curve])
        show(
            f"Trait         {number(sweep.curve[0].tone)} plain, {steered:.2f} steered, {sweep.prompted.tone:.2f} "
            f'with the system prompt "{textwrap.shorten(sweep.prompted.instruction, 50)}"'
        )


def warn_of_sweep(sweep: SweepArtifact) -> None:
    if sweep.quantised:
        notice("These weights are quantised; the published range of κ is for unquantised ones.")
    if sweep.thinking:
        notice("The model spent these tokens thinking, so the curve describes its thoughts and not its answers.")
    if sweep.recommended and not sweep.recommended.holds_on_long_replies:
        notice("Long replies broke down at every strength tried. Read some before you ship this vector.")


def _curve(sweep: SweepArtifact, budget: Budget) -> Table:
    rows = table(["κ", "α", "NLL", "damage", "", "trait"], "sample")
    for point in sweep.curve:
        cells = round((point.damage or 0) * BAR_CELLS_TO_LIMIT)
        bar = ("█" * min(cells, 2 * BAR_CELLS_TO_LIMIT)).ljust(2 * BAR_CELLS_TO_LIMIT, "·")
        rows.add_row(
            number(point.kappa, ".3f"),
            number(point.alpha, ".4g"),
            number(point.nll),
            number(point.damage),
            Text(bar, "green" if point.kappa <= budget.kappa else "red"),
            number(point.tone),
            plain(" ".join(point.sample.split())),
        )
    if rival := sweep.prompted:
        rows.add_section()
        rows.add_row("prompt", "", number(rival.nll), "", "", number(rival.tone), plain(" ".join(rival.sample.split())))
    return rows


def _boundary(kappa: float | None, interval: Interval | None, last: float) -> str:
    if kappa is None:
        return f"beyond κ = {last:g}"
    if interval is None:
        return f"κ = {kappa:.3g}"
    low, high = (f"beyond {last:g}" if end is None else f"{end:.3g}" for end in interval)
    return f"κ = {kappa:.3g} (95% interval over prompts: {low} to {high})"


def _strength(strength: Strength) -> str:
    return f"κ = {strength.kappa:.3g}, α = {strength.alpha:.4g}"
