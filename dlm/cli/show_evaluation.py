"""An evaluation in the terminal: the conclusion, the figures, and some replies side by side."""

from rich.table import Column, Table
from rich.text import Text

from dlm.cli.terminal import plain, show, table
from dlm.report.tables import EVALUATION_KEY, conclusion_of, evaluation_rows, setting_of
from dlm.steering.artifacts import EvaluationArtifact

PROMPTS_SHOWN, CHARACTERS_SHOWN = 3, 220


def show_evaluation(evaluation: EvaluationArtifact) -> None:
    figures = table(["", *(each.name for each in evaluation.conditions)])
    for row in evaluation_rows(evaluation):
        figures.add_row(*row)
    show(plain(conclusion_of(evaluation), "bold"), "", setting_of(evaluation), figures, Text(EVALUATION_KEY, "dim"))
    for at, prompt in enumerate(evaluation.prompts[:PROMPTS_SHOWN]):
        replies = Table(Column(style="dim"), Column(), box=None, show_header=False, pad_edge=False)
        for each in evaluation.conditions:
            replies.add_row(each.name, plain(_brief(each.replies[at])))
        show("", plain(_brief(prompt), "bold"), replies)


def _brief(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= CHARACTERS_SHOWN else line[: CHARACTERS_SHOWN - 1] + "…"
