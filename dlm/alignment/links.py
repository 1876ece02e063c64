"""Which words of two texts correspond."""

from collections.abc import Callable, Sequence
from difflib import SequenceMatcher

import numpy as np
from scipy.ndimage import convolve

from dlm.alignment.schema import Link
from dlm.alignment.words import Word
from dlm.datatypes import Floats, Ints, Progress, silent

Pieces = tuple[Floats, Ints]
"""`[layers, pieces, width]` vectors of a text, and the word that each piece belongs to."""
Encoder = Callable[[Sequence[Sequence[str]]], list[Pieces]]

THRESHOLD = 0.5
IDENTICAL_RUN = 3
WORDS_AT_ONCE = 8_000
NEIGHBOURS = np.array([[1, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 1]], np.float32)
TEMPERATURE = 0.04
# What a cosine loses at the distance that this pair's likely links usually span, and at most over a whole text. So the
# place of a word counts for little between languages whose order differs.
POSITION_WEIGHT, MOST_POSITION_WEIGHT = 0.02, 0.4
USUAL_DISTANCE = 0.1
# What it gains for likely links beside it.
NEIGHBOUR_WEIGHT = 0.035
# Having no partner competes with every real one, at a similarity that rises as the texts look less related.
RELATEDNESS, NO_PARTNER = (0.28, 0.4), (0.6, 0.2)
# Pieces' worth of doubt about a text's mean, which keeps a very short text from cancelling itself.
CENTRING_PRIOR = 2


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
                scores = word_scores(encoded[target], encoded[contrast], scores.shape)
            links.append(
                _links(pairs[index][0], pairs[index][1], with_identical_stretches(scores, target, contrast), threshold)
            )
        progress("Linking words", len(links), len(pairs))
    return links


def word_scores(target: Pieces, contrast: Pieces, shape: tuple[int, ...]) -> Floats:
    """Two words are as close as their closest pieces, or as all their pieces on average if that is more."""
    closest, total = np.zeros((2, *shape), np.float32)
    if not (len(target[1]) and len(contrast[1])):
        return np.asarray(closest)
    words, pieces = (target[1][:, None], contrast[1]), _piece_scores(target[0], contrast[0])
    np.maximum.at(closest, words, pieces)
    np.add.at(total, words, pieces)
    sizes = np.minimum.outer(np.bincount(target[1], minlength=shape[0]), np.bincount(contrast[1], minlength=shape[1]))
    return np.asarray(np.clip(total / np.maximum(sizes, 1), closest, 1))


def with_identical_stretches(scores: Floats, target: Sequence[str], contrast: Sequence[str]) -> Floats:
    """A run of the same words links word for word, and to nothing else. At either end, any length counts."""
    for row, column, size in SequenceMatcher(None, target, contrast, autojunk=False).get_matching_blocks():
        at_an_end = row == column == 0 or (row + size, column + size) == scores.shape
        if size >= IDENTICAL_RUN or at_an_end:
            scores[row : row + size], scores[:, column : column + size] = 0, 0
            scores[row + np.arange(size), column + np.arange(size)] = 1
    return scores


def _piece_scores(target: Floats, contrast: Floats) -> Floats:
    similarity = np.mean([_unit(one) @ _unit(other).T for one, other in zip(target, contrast, strict=True)], axis=0)
    relatedness = (similarity.max(axis=0).mean() + similarity.max(axis=1).mean()) / 2
    similarity -= float(np.interp(relatedness, RELATEDNESS, NO_PARTNER))
    similarity -= _position_prior(np.multiply(*_both_ways(similarity)))
    forward, backward = _both_ways(similarity)
    similarity += NEIGHBOUR_WEIGHT * convolve(np.sqrt(forward * backward), NEIGHBOURS, mode="constant")
    forward, backward = _both_ways(similarity)
    return (forward + backward) / 2


def _position_prior(likely: Floats) -> Floats:
    rows, columns = ((np.arange(size, dtype=np.float32) + 0.5) / size for size in likely.shape)
    distances = np.abs(rows[:, None] - columns)
    usual = (np.vdot(likely, distances) + USUAL_DISTANCE) / (likely.sum() + 1)
    return np.asarray(min(POSITION_WEIGHT / usual, MOST_POSITION_WEIGHT) * distances)


def _unit(vectors: Floats) -> Floats:
    centred = vectors - vectors.sum(axis=0) / (len(vectors) + CENTRING_PRIOR)
    return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9))


def _both_ways(similarity: Floats) -> tuple[Floats, Floats]:
    """Each piece's choice among the other side's pieces and no partner, which scores 0: by rows and by columns."""
    weights = np.exp(similarity / TEMPERATURE)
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
