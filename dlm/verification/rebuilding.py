"""From records to evidence, with each reply under the convention that fits it and no mismatch that may be dlm's own."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dlm.endpoints.records import Record
from dlm.errors import DlmError
from dlm.verification.emitted import DEEPEST, emitted_test
from dlm.verification.evidence import Evidence
from dlm.verification.independence import without_repeats
from dlm.verification.noise import Noise, gaps
from dlm.verification.paired import REPLY_TOLERANCE, paired_test
from dlm.verification.reference import Reference
from dlm.verification.replay import Replay, replay

# The log odds from which a reply's text counts as a mismatch.
SUSPICIOUS = 3
UNBUILT = "its prompt cannot be rebuilt, or does not fit the model's context"
UNPLACED = "its log-probabilities differ, perhaps by its penalty or grammar, and no alternatives were given to tell"


def replays_of(records: Sequence[Record], reference: Reference, text_only: bool = False) -> list[Replay]:
    """A request that cannot be rebuilt is set aside. If none can, the first one's error is the user's to see."""
    replays, errors = [], []
    for record in records:
        try:
            found = replay(record, reference.vocabulary, text_only)
            reference.require_room(found)
        except DlmError as error:
            errors.append(error.at(record.place))
            found = Replay(record, [], by_id=False, set_aside=UNBUILT)
        replays.append(found)
    if errors and len(errors) == len(records):
        raise errors[0]
    return without_repeats(replays)


def best_fitting(
    replays: Sequence[Replay], evidence: Evidence, score: Callable[[Sequence[Replay]], Evidence]
) -> tuple[list[Replay], Evidence]:
    chosen, parts = list(replays), evidence.by_reply()
    for turn in range(max((len(each.rivals) for each in replays), default=0)):
        rivals = [each.rivals[turn] if turn < len(each.rivals) else replace(each, steps=[]) for each in replays]
        for index, rows in score(rivals).by_reply().items():
            if index not in parts or _misfit(rows) < _misfit(parts[index]):
                chosen[index], parts[index] = rivals[index], rows
    return chosen, Evidence.joined([parts[index] for index in sorted(parts)])


def without_doubtful_mismatches(
    replays: Sequence[Replay], evidence: Evidence, noise: Noise
) -> tuple[list[Replay], Evidence, list[int]]:
    """And the indices of those replies, which count neither against the server nor for it."""
    if not (any(each.doubt for each in replays) or (evidence.is_penalised | evidence.is_constrained).any()):
        return list(replays), evidence, []
    paired, emitted = paired_test(evidence, noise), emitted_test(evidence, noise.level)
    unexplained = dict.fromkeys(paired.unplaced if paired else [], UNPLACED)
    for index, each in enumerate(replays):
        if each.doubt and (
            (paired and index in paired.replies and paired.replies[index].excess * REPLY_TOLERANCE > 1)
            or (emitted and emitted.replies.get(index, 0) > SUSPICIOUS)
        ):
            unexplained[index] = f"it does not match, and {each.doubt}"
    kept = [
        replace(each, steps=[], set_aside=unexplained[at]) if at in unexplained else each
        for at, each in enumerate(replays)
    ]
    return kept, evidence[~np.isin(evidence.record, [*unexplained])], [*unexplained]


def _misfit(rows: Evidence) -> tuple[float, float]:
    """By the reported log-probabilities, or else by the surprise of the text."""
    found = gaps(rows.reported, rows.recomputed)
    found = found[np.isfinite(found)]
    return float(found.mean()) if len(found) else np.inf, -float(np.nansum(np.maximum(rows.emitted, DEEPEST)))
