"""Giving each scored token of the target one partner in the contrast."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from dlm.alignment.schema import Link, Origin
from dlm.alignment.tokens import Side
from dlm.errors import DlmError

Alignments = Literal["auto", "position"] | list[tuple[int, int]]
Partners = dict[int, tuple[int, Origin]]

TOKENS_LISTED = 60


def pair_tokens(target: Side, contrast: Side, alignments: Alignments, links: Sequence[Link] = ()) -> Partners:
    if alignments == "position":
        return {
            index: (_by_position(index, contrast), "given" if index in contrast.scored else "filled")
            for index in target.scored
        }
    if alignments == "auto":
        return _assign(target, contrast, _linked(target, contrast, links), "auto")
    candidates: dict[int, dict[int, float]] = defaultdict(dict)
    for pair in alignments:
        _check(pair, target, contrast)
        candidates[pair[0]][pair[1]] = 1.0
    return _assign(target, contrast, candidates, "given")


def _assign(target: Side, contrast: Side, candidates: dict[int, dict[int, float]], origin: Origin) -> Partners:
    partners: Partners = {}
    taken: set[int] = set()
    for index in target.scored:
        if strengths := candidates.get(index):
            best = min(strengths, key=lambda other: (other in taken, -strengths[other], other))
            partners[index] = best, origin
            taken.add(best)
        else:
            partners[index] = _by_position(index, contrast), "filled"
    return partners


def _by_position(index: int, contrast: Side) -> int:
    return min(max(index, contrast.start), len(contrast.ids) - 1)


def _linked(target: Side, contrast: Side, links: Sequence[Link]) -> dict[int, dict[int, float]]:
    candidates: dict[int, dict[int, float]] = defaultdict(dict)
    for link in links:
        others = contrast.covering(link.contrast_span)
        for index in target.covering(link.target_span):
            for other in others:
                candidates[index][other] = max(candidates[index].get(other, 0), link.score)
    if target.spans[-1] is None and target.ids[-1] == contrast.ids[-1]:
        candidates[len(target.ids) - 1][len(contrast.ids) - 1] = 1.0
    return candidates


def _check(pair: tuple[int, int], target: Side, contrast: Side) -> None:
    for name, index, side in (("target", pair[0], target), ("contrast", pair[1], contrast)):
        unscorable = name == "contrast" and index == 0 and pair[0] in target.scored
        if unscorable or not 0 <= index < len(side.ids):
            problem = "has no prefix, so no probability" if unscorable else "does not exist"
            first = max(0, min(side.start, len(side.ids) - TOKENS_LISTED))
            listed = " ".join(
                f"{place}:{side.labels[place]!r}" for place in range(first, len(side.ids))[:TOKENS_LISTED]
            )
            more = f" … {len(side.ids) - 1}" if len(side.ids) > first + TOKENS_LISTED else ""
            raise DlmError(
                f"in the alignment {list(pair)}, {name} token {index} {problem}", f"Choose from {listed}{more}"
            )
