"""A small part of the replies, for the measurements that need not see them all."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dlm.verification.evidence import Evidence
from dlm.verification.replay import Replay

CALIBRATION_TOKENS, CALIBRATION_TOKENS_A_REPLY = 512, 64


def excerpts(replays: Sequence[Replay], tokens: int = CALIBRATION_TOKENS) -> list[Replay]:
    """The openings of replies from all over the sample, with the others emptied so that indices still hold."""
    longest = max(CALIBRATION_TOKENS_A_REPLY, tokens // max(len(replays), 1))
    kept = [replace(each, steps=[]) for each in replays]
    for index in np.random.default_rng(0).permutation(len(replays)):
        kept[index] = replace(replays[index], steps=replays[index].steps[: min(longest, tokens)])
        tokens -= len(kept[index].steps)
    return kept


def rows_of(evidence: Evidence, replays: Sequence[Replay]) -> Evidence:
    return evidence[evidence.step < np.array([len(each.steps) for each in replays])[evidence.record]]
