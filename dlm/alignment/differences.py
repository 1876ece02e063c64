"""Cutting two texts into matching stretches, whose differences in log-probability add up to the whole one."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from dlm.alignment.contrast import ScoredText
from dlm.alignment.schema import Difference, Scored, Span
from dlm.alignment.words import Word

LONGEST_UNCUT = 5


def differences_of(
    target: ScoredText, contrast: ScoredText, words: Sequence[Sequence[Word]], phrases: Sequence[tuple[Span, Span]]
) -> list[Difference]:
    if target.logprobs is None or contrast.logprobs is None:
        return []
    cuts = [*_cuts(words, phrases)]
    first, second = (
        _stretches(text, words[side], [cut[side] for cut in cuts]) for side, text in enumerate((target, contrast))
    )
    return [
        Difference(target=one, contrast=other, target_indices=indices)
        for (one, indices), (other, _) in zip(first, second, strict=True)
    ]


def _cuts(words: Sequence[Sequence[Word]], phrases: Sequence[tuple[Span, Span]]) -> Iterator[tuple[int, int]]:
    """The word at which each stretch starts, on both sides: every common word, and linked phrases in a long change."""
    starts = [[word.span[0] for word in side] for side in words]
    linked = [(bisect_left(starts[0], one[0]), bisect_left(starts[1], other[0])) for one, other in phrases]
    target, contrast = ([word.text for word in side] for side in words)
    for kind, low, high, begin, end in SequenceMatcher(None, target, contrast, autojunk=False).get_opcodes():
        if kind == "equal":
            yield from zip(range(low, high), range(begin, end), strict=True)
            continue
        yield low, begin
        for row, column in linked if max(high - low, end - begin) > LONGEST_UNCUT else ():
            if low < row < high and begin < column < end:
                yield row, column
                low, begin = row, column


def _stretches(text: ScoredText, words: Sequence[Word], cuts: Sequence[int]) -> Iterator[tuple[Scored, list[int]]]:
    assert text.side
    assert text.logprobs is not None
    starts = [words[cut].span[0] if cut < len(words) else len(text.text) for cut in cuts]
    tokens: list[list[int]] = [[] for _ in cuts]
    reached = 0
    for index in text.side.scored:
        # A token with no characters, such as the end marker, goes with the one before it.
        reached = span[1] - 1 if (span := text.side.spans[index]) else reached
        tokens[max(bisect_right(starts, reached) - 1, 0)].append(index)
    for start, end, indices in zip(starts, [*starts[1:], len(text.text)], tokens, strict=True):
        spelt = text.text[start:end].rstrip()
        yield Scored(text=spelt, span=(start, start + len(spelt)), logprob=text.logprobs[indices].sum()), indices
