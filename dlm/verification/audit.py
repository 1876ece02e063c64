"""The audit: replay the records, run the tests, and name the cause of what they find."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from dlm.datatypes import Floats, Memory, Progress, Value, silent
from dlm.endpoints.records import Record
from dlm.engine.model import Model
from dlm.errors import DlmError
from dlm.verification.deployment import NEARBY_LAYERS, find_deployment
from dlm.verification.emitted import suspect_test
from dlm.verification.evidence import Evidence, gather
from dlm.verification.excerpts import excerpts, rows_of
from dlm.verification.findings import Context
from dlm.verification.independence import REPEAT, with_independent_draws
from dlm.verification.noise import Noise, Precision
from dlm.verification.rebuilding import best_fitting, replays_of, without_doubtful_mismatches
from dlm.verification.reference import LocalReference, Reference
from dlm.verification.replay import Replay
from dlm.verification.schema import Deployment, Verdict
from dlm.verification.verdict import run_tests, verdict_of


class VerifySettings(Value):
    expect: Precision = "full"
    suspect: str | None = None
    text_only_matching: bool = False
    strict_text_matching: bool = True


class Referee(Protocol):
    """The trusted copy of a model. It may hold one model at a time, so nothing that it returns is kept."""

    @property
    def shifts(self) -> Mapping[int, Floats]:
        """The steering that the server should apply."""

    def reference(self) -> Reference: ...
    def noise(self, precision: Precision, replays: Sequence[Replay], evidence: Evidence) -> Noise: ...
    def model(self, name: str | None = None) -> Model:
        """Local weights: its own, or those of that name."""


def audit(
    records: Sequence[Record],
    referee: Referee,
    settings: VerifySettings,
    progress: Progress = silent,
    memory: Memory | None = None,
    unread: Sequence[tuple[str, str]] = (),
) -> Verdict:
    def score(replays: Sequence[Replay]) -> Evidence:
        return gather(replays, referee.reference(), settings.strict_text_matching, progress, memory)

    replays = replays_of(records, referee.reference(), settings.text_only_matching)
    replays, evidence = best_fitting(replays, score(replays), score)
    noise = referee.noise(settings.expect, replays, evidence)
    distinct = max(sum(each.set_aside != REPEAT for each in replays), 1)
    unbuilt = sum(each.set_aside not in ("", REPEAT) for each in replays)
    replays, evidence, unexplained = without_doubtful_mismatches(replays, evidence, noise)
    evidence = with_independent_draws(evidence, replays)

    context = Context(replays, settings.expect, suspect=settings.suspect, unread=unread)
    tests = run_tests(evidence, noise, longer_prompt=context.extra_prompt_tokens > 1)
    tests = replace(tests, unexplained_share=len(unexplained) / distinct, unbuilt_share=unbuilt / distinct)
    if settings.suspect:
        odds = _against_suspect(referee.model(settings.suspect), replays, evidence, progress, memory)
        tests = replace(tests, suspect=odds)
    if referee.shifts:
        deployment = _deployment(referee.model(), referee.shifts, replays, evidence, noise)
        tests = replace(tests, steered=True, deployment=deployment)
    # Naming a cause takes one more calibration, so it waits until there is something to explain.
    if tests.accuses("paired"):
        four_bit = noise if settings.expect == "4bit" else referee.noise("4bit", replays, evidence)
        context = replace(context, four_bit_noise=four_bit)
    elif settings.expect != "full" and tests.paired:
        context = replace(context, full_noise=referee.noise("full", replays, evidence))
    return verdict_of(tests, evidence, noise, context)


def _against_suspect(
    model: Model, replays: Sequence[Replay], evidence: Evidence, progress: Progress, memory: Memory | None
) -> float | None:
    suspect = LocalReference(model)
    theirs = replays_of([each.record for each in replays], suspect)
    theirs = [each if ours.steps else replace(each, steps=[]) for each, ours in zip(theirs, replays, strict=True)]
    scored = gather(theirs, suspect, progress=progress, memory=memory)
    # The two may split a text differently, so each reply counts whole or not at all.
    dependent = evidence.record[evidence.is_draw == 0]
    evidence, scored = (
        replace(each, is_draw=each.is_draw * ~np.isin(each.record, dependent)) for each in (evidence, scored)
    )
    if len(evidence) == sum(len(each.steps) for each in replays) and np.isfinite(evidence.emitted).all():
        return suspect_test(evidence, scored)
    if any([s.id for s in a.steps] != [s.id for s in b.steps] for a, b in zip(replays, theirs, strict=True)):
        raise DlmError(
            f"{model.identity.id} splits the text differently, and the verifier scored only some positions",
            "Verify against local weights, or name a suspect with the same --tokenizer",
        )
    starts = np.searchsorted(scored.record, evidence.record)
    return suspect_test(evidence, scored[starts + evidence.step])


def _deployment(
    model: Model, shifts: Mapping[int, Floats], replays: Sequence[Replay], evidence: Evidence, noise: Noise
) -> Deployment | None:
    sample = excerpts(replays)

    def score(fraction: float, offset: int) -> Evidence:
        if (fraction, offset) == (1, 0):
            return rows_of(evidence, sample)
        moved = {layer + offset: fraction * shift for layer, shift in shifts.items()}
        return gather(sample, LocalReference(model, moved))

    possible = tuple(o for o in NEARBY_LAYERS if all(0 <= layer + o < model.shape.layers for layer in shifts))
    return find_deployment(score, noise, possible)
