"""The audit: replay the records, run the tests, and name the cause of what they find."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from dlm.datatypes import Memory, Progress, Value, silent
from dlm.endpoints.records import Record
from dlm.engine.model import Model
from dlm.errors import DlmError
from dlm.verification.deployment import NEARBY_LAYERS, find_deployment
from dlm.verification.emitted import suspect_test
from dlm.verification.evidence import Evidence, gather
from dlm.verification.excerpts import excerpts, rows_of
from dlm.verification.findings import Context, findings_of
from dlm.verification.independence import REPEAT, with_independent_draws, with_independent_replies
from dlm.verification.noise import Noise, Precision
from dlm.verification.rebuilding import best_fitting, replays_of, without_doubtful_mismatches
from dlm.verification.reference import LocalReference, Reference, Steered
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
    def steered(self) -> Steered: ...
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

    if referee.steered.adapters:  # llama-server's own strength for a request is what the audit is to measure.
        records = [each.model_copy(update={"request": each.request | {"lora": None}}) for each in records]
    replays = replays_of(records, referee.reference(), settings.text_only_matching)
    replays, evidence = best_fitting(replays, score(replays), score)
    noise = referee.noise(settings.expect, replays, evidence)
    distinct = max(sum(each.set_aside != REPEAT for each in replays), 1)
    unbuilt = sum(each.set_aside not in ("", REPEAT) for each in replays)
    replays, evidence, unexplained = without_doubtful_mismatches(replays, evidence, noise)
    evidence = with_independent_draws(evidence, replays)

    context = Context(
        replays, settings.expect, suspect=settings.suspect, unread=unread, by_adapter=bool(referee.steered.adapters)
    )
    tests = run_tests(evidence, noise, longer_prompt=context.extra_prompt_tokens > 1)
    tests = replace(tests, unexplained_share=len(unexplained) / distinct, unbuilt_share=unbuilt / distinct)
    if settings.suspect:
        odds = _against_suspect(referee.model(settings.suspect), replays, evidence, progress, memory)
        tests = replace(tests, suspect=odds)
    if referee.steered:
        deployment = _deployment(referee.model(), referee.steered, replays, evidence, noise)
        tests = replace(tests, steered=True, deployment=deployment)
    # Naming a cause takes one more calibration, so it waits until there is something to explain.
    if tests.accuses("paired"):
        four_bit = noise if settings.expect == "4bit" else referee.noise("4bit", replays, evidence)
        context = replace(context, four_bit_noise=four_bit)
    elif settings.expect != "full" and tests.paired:
        context = replace(context, full_noise=referee.noise("full", replays, evidence))
    return verdict_of(tests, evidence, noise, context, findings_of(tests, context))


def _against_suspect(
    model: Model, replays: Sequence[Replay], evidence: Evidence, progress: Progress, memory: Memory | None
) -> float | None:
    suspect = LocalReference(model)
    theirs = replays_of([each.record for each in replays], suspect)
    theirs = [each if ours.steps else replace(each, steps=[]) for each, ours in zip(theirs, replays, strict=True)]
    scored = gather(theirs, suspect, progress=progress, memory=memory)
    if all([s.id for s in a.steps] == [s.id for s in b.steps] for a, b in zip(replays, theirs, strict=True)):
        same_rows = scored[np.searchsorted(scored.record, evidence.record) + evidence.step]
        return suspect_test(evidence, replace(same_rows, is_draw=evidence.is_draw))
    if len(evidence) < sum(len(each.steps) for each in replays) or not np.isfinite(evidence.emitted).all():
        raise DlmError(
            f"{model.identity.id} splits the text differently, and the verifier scored only some positions",
            "Verify against local weights, or name a suspect with the same --tokenizer",
        )
    return suspect_test(*(with_independent_replies(each, replays) for each in (evidence, scored)))


def _deployment(
    model: Model, steered: Steered, replays: Sequence[Replay], evidence: Evidence, noise: Noise
) -> Deployment | None:
    sample = excerpts(replays)

    def score(fraction: float, offset: int) -> Evidence:
        if (fraction, offset) == (1, 0):
            return rows_of(evidence, sample)
        return gather(sample, LocalReference(model, steered.changed(fraction, offset)))

    layers = steered.shifts
    possible = tuple(o for o in NEARBY_LAYERS if layers and all(0 <= n + o < model.shape.layers for n in layers))
    return find_deployment(score, noise, possible)
