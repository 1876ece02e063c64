"""Making a verdict artifact."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dlm.datatypes import Progress, Value, silent
from dlm.errors import DlmError
from dlm.files.envelope import Provenance
from dlm.files.tags import name_of
from dlm.steering.jobs.vectors import Dose, combined
from dlm.verification.artifacts import VerdictArtifact
from dlm.verification.deployment import NEARBY_LAYERS, find_deployment
from dlm.verification.emitted import suspect_test
from dlm.verification.evidence import Evidence, gather
from dlm.verification.excerpts import excerpts, rows_of
from dlm.verification.findings import Context
from dlm.verification.jobs.referees import LocalReferee, RemoteReferee
from dlm.verification.noise import Noise, Precision
from dlm.verification.readers import Traffic
from dlm.verification.reference import LocalReference
from dlm.verification.replay import Replay, replay
from dlm.verification.schema import Deployment
from dlm.verification.verdict import run_tests, verdict_of


class VerifySettings(Value):
    expect: Precision = "full"
    suspect: str | None = None
    text_only_matching: bool = False
    strict_text_matching: bool = True


def run_verify(
    traffic: Traffic,
    referee: LocalReferee | RemoteReferee,
    settings: VerifySettings | None = None,
    doses: Sequence[Dose] = (),
    progress: Progress = silent,
) -> VerdictArtifact:
    settings = settings or VerifySettings()
    if isinstance(referee, LocalReferee):
        referee.shifts = combined(doses)
    elif doses:
        raise DlmError("a remote verifier cannot apply a vector", "Verify against local weights")
    identity = referee.identity
    replays = _replays(traffic, referee, settings)
    evidence = gather(replays, referee.reference(), settings.strict_text_matching, progress)
    noise = referee.noise(settings.expect, replays, evidence)

    context = Context(replays, settings.expect, suspect=settings.suspect)
    tests = run_tests(evidence, noise, longer_prompt=context.extra_prompt_tokens > 1)
    if settings.suspect:
        tests = replace(tests, suspect=_against_suspect(settings.suspect, referee, replays, evidence))
    if doses and isinstance(referee, LocalReferee):
        tests = replace(tests, steered=True, deployment=_deployment(referee, replays, evidence, noise))
    # Naming a cause takes one more calibration, so it waits until there is something to explain.
    if tests.accuses("paired"):
        four_bit = noise if settings.expect == "4bit" else referee.noise("4bit", replays, evidence)
        context = replace(context, four_bit_noise=four_bit)
    elif settings.expect != "full" and tests.paired:
        context = replace(context, full_noise=referee.noise("full", replays, evidence))

    verdict = verdict_of(tests, evidence, noise, context)
    if traffic.failed_requests:
        verdict.findings.append(f"{traffic.failed_requests} requests in the log ended in an error, and were left out.")
    recorded = settings.model_dump() | {"steer": [dose.described() for dose in doses]}
    if isinstance(referee, RemoteReferee):
        recorded |= {"n_samples": referee.positions, "seed": referee.seed, "route": referee.reference().route}
    return VerdictArtifact(
        **dict(verdict),
        tag=name_of(Path(traffic.source.name).stem.removesuffix(".sample")),
        reference=referee.name,
        provenance=Provenance.of(identity, recorded, [traffic.source, *(dose.source for dose in doses)]),
    )


def _replays(traffic: Traffic, referee: LocalReferee | RemoteReferee, settings: VerifySettings) -> list[Replay]:
    vocabulary = referee.reference().vocabulary
    return [replay(record, vocabulary, settings.text_only_matching) for record in traffic.records]


def _against_suspect(
    name: str, referee: LocalReferee | RemoteReferee, replays: Sequence[Replay], evidence: Evidence
) -> float | None:
    host = referee if isinstance(referee, LocalReferee) else LocalReferee(name, referee.runtime)
    suspect = LocalReference(host.model(name))
    theirs = [replay(each.record, suspect.vocabulary) for each in replays]
    scored = gather(theirs, suspect)
    if len(evidence) == sum(len(each.steps) for each in replays) and np.isfinite(evidence.emitted).all():
        return suspect_test(evidence, scored)
    if any([s.id for s in a.steps] != [s.id for s in b.steps] for a, b in zip(replays, theirs, strict=True)):
        raise DlmError(
            f"{name} splits the text differently, and the verifier scored only some positions",
            "Verify against local weights, or name a suspect with the same --tokenizer",
        )
    starts = np.searchsorted(scored.record, evidence.record)
    return suspect_test(evidence, scored[starts + evidence.step])


def _deployment(
    referee: LocalReferee, replays: Sequence[Replay], evidence: Evidence, noise: Noise
) -> Deployment | None:
    model, sample = referee.model(), excerpts(replays)

    def score(fraction: float, offset: int) -> Evidence:
        if (fraction, offset) == (1, 0):
            return rows_of(evidence, sample)
        shifts = {layer + offset: fraction * shift for layer, shift in referee.shifts.items()}
        return gather(sample, LocalReference(model, shifts))

    possible = tuple(o for o in NEARBY_LAYERS if all(0 <= layer + o < model.shape.layers for layer in referee.shifts))
    return find_deployment(score, noise, possible)
