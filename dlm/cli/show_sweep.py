"""A sweep in the terminal: what to ship, and then the curve with a reply at each strength."""

from rich.table import Table
from rich.text import Text

from dlm.cli.terminal import notice, number, plain, show, table
from dlm.report.sweep_text import advice_of, facts_of, key_of, trait_name, warnings_of
from dlm.report.tables import layers_of
from dlm.steering.artifacts import SweepArtifact
from dlm.steering.schema import Budget

BAR_CELLS_TO_LIMIT, TRAIT_WIDTH = 4, 12


def show_sweep(sweep: SweepArtifact) -> None:
    show(plain(advice_of(sweep), "bold"), *facts_of(sweep), "", f"{sweep.tag}: {layers_of(sweep.directions)}")
    if sweep.budget:
        show(_curve(sweep, sweep.budget), plain(key_of(sweep), "dim"))
    else:
        show(f"A typical hidden state there has the length s = {sweep.scale_clean:.4g}, and α = κ × s.")


def warn_of_sweep(sweep: SweepArtifact) -> None:
    for warning in warnings_of(sweep):
        notice(warning)


def _curve(sweep: SweepArtifact, budget: Budget) -> Table:
    rows = table(["κ", "surprise", "damage", "", ""], "a reply")
    trait = rows.columns[4]
    trait.header, trait.max_width, trait.no_wrap = plain(trait_name(sweep)), TRAIT_WIDTH, False
    for point in sweep.curve:
        cells = round((point.damage or 0) * BAR_CELLS_TO_LIMIT)
        bar = ("█" * min(cells, 2 * BAR_CELLS_TO_LIMIT)).ljust(2 * BAR_CELLS_TO_LIMIT, "·")
        rows.add_row(
            number(point.kappa, ".3f"),
            number(point.nll),
            number(point.damage),
            Text(bar, "green" if point.kappa <= budget.kappa else "red"),
            number(point.tone),
            plain(" ".join(point.sample.split())),
        )
    if rival := sweep.prompted:
        rows.add_section()
        rows.add_row("prompt", number(rival.nll), "", "", number(rival.tone), plain(" ".join(rival.sample.split())))
    return rows
