"""Which words of two texts correspond."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np
from scipy.ndimage import convolve

from dlm.alignment.words import Span, Word
from dlm.values import Floats, Ints, Progress, Value, silent

Pieces = tuple[Floats, Ints]
"""A vector for each piece of a text, and the word that each piece belongs to."""
Encoder = Callable[[Sequence[Sequence[str]]], list[Pieces]]

THRESHOLD = 0.5
IDENTICAL_RUN = 3
WORDS_AT_ONCE = 16_000
NEIGHBOURS = np.array([[1, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 1]], np.float32)


@dataclass(frozen=True)
class Recipe:
    temperature: float = 0.05
    position: float = 0.15
    """What is taken from a cosine for each whole text's length between the two pieces."""
    neighbours: float = 0.025
    """What is added for likely links beside it."""
    floor: float = 0.2
    """The similarity of no partner at all, which competes with every real one."""
    centring_prior: float = 2
    """Pieces' worth of doubt about a text's mean, which keeps a very short text from cancelling itself."""


class Link(Value):
    target: str
    contrast: str
    target_word: int
    contrast_word: int
    target_span: Span
    contrast_span: Span
    score: float


def link_words(
    pairs: Sequence[tuple[Sequence[Word], Sequence[Word]]],
    encode: Encoder,
    threshold: float = THRESHOLD,
    progress: Progress = silent,
) -> list[list[Link]]:
    links: list[list[Link]] = []
    sizes = np.cumsum([len(target) + len(contrast) for target, contrast in pairs]) // WORDS_AT_ONCE
    for group in np.split(np.arange(len(pairs)), np.flatnonzero(np.diff(sizes)) + 1):
        spelt = [tuple(tuple(word.text for word in side) for side in pairs[index]) for index in group]
        needed = list(dict.fromkeys(side for both in spelt if both[0] != both[1] for side in both))
        encoded = dict(zip(needed, encode(needed), strict=True)) if needed else {}
        for index, (target, contrast) in zip(group, spelt, strict=True):
            scores = np.zeros((len(target), len(contrast)), np.float32)
            if target != contrast:
                scores = word_scores(encoded[target], encoded[contrast], scores.shape, Recipe())
            links.append(
                _links(pairs[index][0], pairs[index][1], with_identical_stretches(scores, target, contrast), threshold)
            )
        progress("Linking words", len(links), len(pairs))
    return links


def word_scores(target: Pieces, contrast: Pieces, shape: tuple[int, ...], recipe: Recipe) -> Floats:
    """Two words are as close as their closest pieces."""
    scores = np.zeros(shape, np.float32)
    if len(target[1]) and len(contrast[1]):
        np.maximum.at(scores, (target[1][:, None], contrast[1]), _piece_scores(target[0], contrast[0], recipe))
    return scores


def with_identical_stretches(scores: Floats, target: Sequence[str], contrast: Sequence[str]) -> Floats:
    """A run of the same words links word for word, and to nothing else. At either end, any length counts."""
    for row, column, size in SequenceMatcher(None, target, contrast, autojunk=False).get_matching_blocks():
        at_an_end = row == column == 0 or (row + size, column + size) == scores.shape
        if size >= IDENTICAL_RUN or at_an_end:
            scores[row : row + size], scores[:, column : column + size] = 0, 0
            scores[row + np.arange(size), column + np.arange(size)] = 1
    return scores


def _piece_scores(target: Floats, contrast: Floats, recipe: Recipe) -> Floats:
    places = [(np.arange(len(side), dtype=np.float32) + 0.5) / len(side) for side in (target, contrast)]
    similarity = _unit(target, recipe) @ _unit(contrast, recipe).T
    similarity -= recipe.position * np.abs(places[0][:, None] - places[1])
    forward, backward = _both_ways(similarity, recipe)
    similarity += recipe.neighbours * convolve(np.sqrt(forward * backward), NEIGHBOURS, mode="constant")
    forward, backward = _both_ways(similarity, recipe)
    return (forward + backward) / 2


def _unit(vectors: Floats, recipe: Recipe) -> Floats:
    centred = vectors - vectors.sum(axis=0) / (len(vectors) + recipe.centring_prior)
    return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9))


def _both_ways(similarity: Floats, recipe: Recipe) -> tuple[Floats, Floats]:
    """Each piece's choice among the other side's pieces and no partner, by rows and by columns."""
    weights = np.exp((similarity - recipe.floor) / recipe.temperature)
    return weights / (1 + weights.sum(axis=1, keepdims=True)), weights / (1 + weights.sum(axis=0))


def _links(target: Sequence[Word], contrast: Sequence[Word], scores: Floats, threshold: float) -> list[Link]:
    return [
        Link(
            target=target[row].text,
            contrast=contrast[column].text,
            target_word=row,
            contrast_word=column,
            target_span=target[row].span,
            contrast_span=contrast[column].span,
            score=round(float(scores[row, column]), 4),
        )
        for row, column in np.argwhere((scores >= threshold) & (scores > 0)).tolist()
    ]
