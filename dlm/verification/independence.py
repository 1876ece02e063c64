"""Counting each piece of evidence once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dlm.verification.evidence import Evidence
from dlm.verification.replay import Replay

REPEAT = "it repeats an earlier reply to the same prompt"


def without_repeats(replays: Sequence[Replay]) -> list[Replay]:
    """As from a cache: the same tokens with the same log-probabilities."""
    seen, kept = set(), []
    for each in replays:
        record = each.record
        key = hash((str(record.prompt), str(each.prompt_ids), record.text, *(token.logprob for token in record.tokens)))
        is_repeat = key in seen and len(each.steps) > 0
        kept.append(replace(each, steps=[], rivals=(), set_aside=REPEAT) if is_repeat else each)
        seen.add(key)
    return kept


def with_independent_draws(evidence: Evidence, replays: Sequence[Replay]) -> Evidence:
    """Replies that share a seed share a random number at each step, and greedy ones share what they have in common."""
    is_draw, seen = evidence.is_draw.copy(), set()
    contexts = [_contexts(each) if each.record.temperature == 0 else [] for each in replays]
    for row in np.random.default_rng(0).permutation(np.flatnonzero(is_draw)).tolist():
        index, step = evidence.record[row], evidence.step[row]
        if contexts[index] or replays[index].record.seed is not None:
            key = contexts[index][step] if contexts[index] else (replays[index].record.seed, step)
            is_draw[row] = key not in seen
            seen.add(key)
    return replace(evidence, is_draw=is_draw)


def with_independent_replies(evidence: Evidence, replays: Sequence[Replay]) -> Evidence:
    """For a test that takes each reply whole or not at all: of those that share a seed, the longest."""
    longest = {}
    for index in sorted(range(len(replays)), key=lambda at: len(replays[at].steps)):
        record = replays[index].record
        if not (record.is_constrained or record.unknown_settings):
            longest[-1 - index if record.seed is None or record.temperature == 0 else record.seed] = index
    return replace(evidence, is_draw=np.isin(evidence.record, [*longest.values()]).astype(int))


def _contexts(replay: Replay) -> list[int]:
    """For each step, a hash of all the tokens up to and with its own."""
    hashes = [hash((str(replay.record.prompt), str(replay.prompt_ids)))]
    for step in replay.steps:
        hashes.append(hash((hashes[-1], step.id, step.text)))
    return hashes[1:]
