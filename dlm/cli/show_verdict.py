"""A verdict in the terminal."""

from rich.text import Text

from dlm.cli.terminal import number, plain, show, table
from dlm.report.verdict_text import figures_of, headline_of
from dlm.verification.artifacts import VerdictArtifact

COLOURS = {"PASS": "green", "LIKELY PASS": "green", "UNCERTAIN": "yellow", "LIKELY FAIL": "red", "FAIL": "red"}


def show_verdict(verdict: VerdictArtifact) -> None:
    band = (verdict.verdict, f"bold {COLOURS[verdict.verdict]}")
    show(Text.assemble(band, ": ", plain(headline_of(verdict))), "", *(f"- {each}" for each in verdict.findings), "")
    if len(verdict.history) > 1:
        rows = table(["verdict", "gap", "replies changed"], "against")
        for each in verdict.history:
            rows.add_row(each.verdict, number(each.gap, ".3f"), number(each.parted, ".0%"), plain(each.dated))
        show(rows, "")
    show(*(f"{name:<10}{text}" for name, text in figures_of(verdict)))
