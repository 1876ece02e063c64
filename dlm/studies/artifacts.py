"""The summary that `study` writes beside its curves."""

from typing import Literal

from dlm.files.envelope import Artifact
from dlm.studies.schema import Curve, Fit, ModelSummary


class StudyArtifact(Artifact):
    kind: Literal["study"] = "study"
    models: list[ModelSummary]
    fit: Fit | None
    fit_with_sinks: Fit | None
    curves: list[Curve]
    failures: dict[str, str]
