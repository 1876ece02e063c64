"""Every kind of artifact, in the order that a report shows them."""

from dlm.alignment.artifacts import AlignmentArtifact
from dlm.steering.artifacts import EvaluationArtifact, SweepArtifact, VectorArtifact
from dlm.studies.artifacts import StudyArtifact
from dlm.verification.artifacts import SampleArtifact, VerdictArtifact

KINDS = (
    EvaluationArtifact,
    VerdictArtifact,
    StudyArtifact,
    SweepArtifact,
    AlignmentArtifact,
    VectorArtifact,
    SampleArtifact,
)
