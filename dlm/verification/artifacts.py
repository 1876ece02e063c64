"""The artifacts that `sample` and `verify` write."""

from typing import Literal

from dlm.endpoints.records import Record
from dlm.files.envelope import Artifact
from dlm.verification.schema import Verdict


class VerdictArtifact(Verdict, Artifact):
    kind: Literal["verdict"] = "verdict"
    reference: str


class SampleArtifact(Artifact):
    kind: Literal["sample"] = "sample"
    model: str
    records: list[Record]
