"""Making a verdict artifact."""

from collections.abc import Sequence
from pathlib import Path

from dlm.datatypes import Memory, Progress, silent
from dlm.errors import DlmError
from dlm.files.envelope import Provenance
from dlm.files.tags import name_of
from dlm.steering.jobs.vectors import Dose, combined
from dlm.verification.artifacts import VerdictArtifact
from dlm.verification.audit import VerifySettings, audit
from dlm.verification.jobs.referees import LocalReferee, RemoteReferee
from dlm.verification.readers import Traffic


def run_verify(
    traffic: Traffic,
    referee: LocalReferee | RemoteReferee,
    settings: VerifySettings | None = None,
    doses: Sequence[Dose] = (),
    progress: Progress = silent,
    memory: Memory | None = None,
) -> VerdictArtifact:
    settings = settings or VerifySettings()
    if isinstance(referee, LocalReferee):
        referee.shifts = combined(doses)
    elif doses:
        raise DlmError("a remote verifier cannot apply a vector", "Verify against local weights")
    identity = referee.identity
    verdict = audit(traffic.records, referee, settings, progress, memory, traffic.unread)
    if identity and identity.quantised:
        verdict.findings.append(
            "The reference's own weights are quantised, so a gap may be theirs and not the server's."
        )
    recorded = settings.model_dump() | {"steer": [dose.described() for dose in doses]}
    if isinstance(referee, RemoteReferee):
        recorded |= {"n_samples": referee.positions, "seed": referee.seed, "route": referee.reference().route}
    return VerdictArtifact(
        **dict(verdict),
        tag=name_of(Path(traffic.source.name).stem.removesuffix(".sample")),
        reference=referee.name,
        provenance=Provenance.of(identity, recorded, [traffic.source, *(dose.source for dose in doses)]),
    )
