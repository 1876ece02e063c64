"""What each artifact comes to, for the top of the page."""

from collections.abc import Sequence
from dataclasses import dataclass

from dlm.alignment.artifacts import AlignmentArtifact
from dlm.files.envelope import Artifact
from dlm.report import alignment_text, sweep_text, vector_text
from dlm.report.tables import fit_lines
from dlm.report.verdict_text import headline_of
from dlm.steering.artifacts import EvaluationArtifact, SweepArtifact, VectorArtifact
from dlm.studies.artifacts import StudyArtifact
from dlm.verification.artifacts import SampleArtifact, VerdictArtifact


@dataclass(frozen=True)
class Conclusion:
    topic: str
    sentence: str
    label: str = ""
    is_good: bool | None = None
    warnings: Sequence[str] = ()


def conclusion_of(item: Artifact) -> Conclusion:
    match item:
        case EvaluationArtifact():
            label = item.conclusion.capitalize()
            return Conclusion("Vector or system prompt?", _sentence(item.reason) + ".", label, item.vector_passes)
        case VerdictArtifact():
            is_good = None if item.verdict == "UNCERTAIN" else "PASS" in item.verdict
            return Conclusion("Audit", _sentence(headline_of(item)), item.verdict, is_good)
        case SweepArtifact():
            return Conclusion("Strength", sweep_text.advice_of(item), warnings=sweep_text.warnings_of(item))
        case VectorArtifact():
            return Conclusion("Vector", vector_text.outcome_of(item), warnings=[*vector_text.warnings_of(item)])
        case AlignmentArtifact():
            return Conclusion("Two texts", _preference(item), warnings=[*alignment_text.warnings_of(item.steps)])
        case StudyArtifact():
            failed = [f"{tag} failed: {cause}" for tag, cause in item.failures.items()]
            lines = [f"{len(item.curves)} sweeps of {len(item.models)} models", *fit_lines(item)]
            return Conclusion("Study", ". ".join(lines) + ".", warnings=failed)
    assert isinstance(item, SampleArtifact)
    return Conclusion("Replies", f"{len(item.records):,} recorded from {item.model}.")


def _preference(alignment: AlignmentArtifact) -> str:
    scored = [pair for pair in alignment.pairs if pair.differences]
    if len(scored) == 1:
        return alignment_text.preference_of(scored[0])
    if scored:
        wins = sum(sum(each.nats for each in pair.differences) > 0 for pair in scored)
        return f"The model prefers the target in {wins:,} of {len(scored):,} pairs."
    rate = "" if alignment.error_rate is None else f" The error rate is {alignment.error_rate:.2%}."
    return f"{len(alignment.word_links):,} links were found between the texts' words.{rate}"


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
