"""Making a verdict artifact."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from dlm.datatypes import Memory, Progress, silent
from dlm.errors import DlmError
from dlm.files.envelope import Provenance
from dlm.files.tags import name_of
from dlm.steering.jobs.vectors import Dose, adapters_of, combined
from dlm.verification.artifacts import VerdictArtifact
from dlm.verification.audit import VerifySettings, audit
from dlm.verification.comparison import compare, over_time
from dlm.verification.jobs.referees import LocalReferee, RemoteReferee
from dlm.verification.readers import Traffic
from dlm.verification.reference import Steered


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
        referee.steered = Steered(combined(doses), adapters_of(doses))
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
        tag=_tag(traffic),
        reference=referee.name,
        provenance=Provenance.of(identity, recorded, [traffic.source, *(dose.source for dose in doses)]),
    )


def run_comparison(traffic: Traffic, earlier: Iterable[Traffic]) -> VerdictArtifact:
    """Against one or more earlier samples or logs of the same requests, which are read one at a time."""
    verdicts, inputs = [], {traffic.source.name: traffic.source.sha256}
    for each in earlier:
        if not _is_same_file(each, traffic):
            each.one_model()  # Or another model's replies would pass for the endpoint's noise.
            verdicts.append(compare(traffic.records, each.records, each.source.name, traffic.unread))
            inputs[each.source.name] = each.source.sha256
    if not verdicts:
        raise DlmError(f"there is no earlier file to compare {traffic.source.name} with", "Give --against another one")
    verdict = over_time(verdicts)
    return VerdictArtifact(
        **dict(verdict),
        tag=_tag(traffic),
        reference=verdict.history[0].name if len(verdicts) == 1 else f"{len(verdicts)} earlier samples",
        provenance=Provenance.of(None, {}).model_copy(update={"inputs": inputs}),
    )


def _is_same_file(first: Traffic, second: Traffic) -> bool:
    return Path(first.source.name).resolve() == Path(second.source.name).resolve()


def _tag(traffic: Traffic) -> str:
    return name_of(Path(traffic.source.name).stem.removesuffix(".sample"))
