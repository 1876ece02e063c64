"""The artifact that `verify` writes."""

from typing import Literal

from dlm.files.envelope import Artifact
from dlm.verification.verdict import Verdict


class VerdictArtifact(Verdict, Artifact):
    kind: Literal["verdict"] = "verdict"
    reference: str
