"""Every kind of artifact, in the order that a report shows them."""

from dlm.formats.alignments import AlignmentArtifact
from dlm.formats.samples import SampleArtifact
from dlm.formats.studies import StudyArtifact
from dlm.formats.vectors import SweepArtifact, VectorArtifact
from dlm.formats.verdicts import VerdictArtifact

KINDS = (StudyArtifact, SweepArtifact, VerdictArtifact, AlignmentArtifact, VectorArtifact, SampleArtifact)
