"""The alignment error rate of Och and Ney (2000)."""

from collections.abc import Sequence
from dataclasses import dataclass

Pairs = set[tuple[int, int]]


@dataclass(frozen=True)
class Gold:
    sure: Pairs
    possible: Pairs
    """The sure links too."""


def error_rate(found: Sequence[Pairs], gold: Sequence[Gold]) -> float:
    right = sum(len(links & truth.sure) + len(links & truth.possible) for links, truth in zip(found, gold, strict=True))
    total = sum(map(len, found)) + sum(len(truth.sure) for truth in gold)
    return 1 - right / total if total else 0.0
