"""A study in the terminal."""

from dlm.cli.terminal import notice, plain, show, table
from dlm.report.tables import STUDY_COLUMNS, STUDY_KEY, fit_lines, study_rows
from dlm.studies.artifacts import StudyArtifact
from dlm.studies.jobs import Outcome


def tell_of(outcome: Outcome) -> None:
    if outcome.failure:
        notice(f"error: {outcome.tag}: {outcome.failure}")
    else:
        notice(f"{outcome.tag}: {'done' if outcome.data else 'unchanged'}")


def show_study(study: StudyArtifact) -> None:
    rows = table(STUDY_COLUMNS)
    for row in study_rows(study):
        rows.add_row(*map(plain, row))
    show(rows, plain(STUDY_KEY, "dim"), *fit_lines(study))
