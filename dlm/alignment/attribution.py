"""Which earlier tokens make a model prefer the target's token to the contrast's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Protocol

import numpy as np

from dlm.alignment.pairing import Partners
from dlm.alignment.tokens import Side
from dlm.datatypes import Floats, Ints

Method = Literal["saliency", "input_x_gradient", "integrated_gradients"]
Prefix = Literal["own", "shared"]

Objective = tuple[int, int, int | None]
"""At an index: the probability of one token, less that of another if there is one."""

# Integrated gradients cut the path more finely until the sum is this close to the change in score.
ABSOLUTE_GAP, RELATIVE_GAP = 5e-4, 2e-3
MAX_SEGMENTS = 32
GRADIENTS_AT_ONCE = 2**25
NODES, WEIGHTS = np.polynomial.legendre.leggauss(5)


class Differentiable(Protocol):
    """Inputs are the source's tokens, if there is an encoder, and then the decoder's."""

    def logprobs(self, source: Sequence[int], ids: Sequence[int], asked: Sequence[tuple[int, int]]) -> Floats:
        """Of each `(index, token)`."""

    def logprobs_along(
        self, source: Sequence[int], ids: Sequence[int], asked: Sequence[tuple[int, int]], shares: Sequence[float]
    ) -> Floats:
        """`[shares, asked]`, with the embeddings each share of the way from the baseline."""

    def gradients(
        self, source: Sequence[int], ids: Sequence[int], objectives: Sequence[Objective], shares: Sequence[float]
    ) -> Floats:
        """`[shares, objectives, inputs, width]`."""

    def embeddings(self, source: Sequence[int], ids: Sequence[int]) -> tuple[Floats, Floats]:
        """The inputs' embeddings `[inputs, width]`, and the baseline `[width]`."""


@dataclass(frozen=True)
class Contrast:
    """The steps of one pair, as functions of the embeddings of both prefixes."""

    model: Differentiable
    target: Side
    contrast: Side
    partners: Partners
    prefix: Prefix

    def probabilities(self, shares: Sequence[float] | None = None) -> tuple[Floats, Floats]:
        """Of each step's two tokens; with shares of the path, a row for each."""
        target, contrast, source = self.target, self.contrast, self.target.source_ids
        own = [(index, target.ids[index]) for index in self.partners]
        others = [(i if self.prefix == "shared" else j, contrast.ids[j]) for i, (j, _) in self.partners.items()]
        logprobs = self.model.logprobs if shares is None else partial(self.model.logprobs_along, shares=shares)
        if self.prefix == "shared":
            first, second = np.split(logprobs(source, target.ids, own + others), 2, axis=-1)
        else:
            first, second = logprobs(source, target.ids, own), logprobs(source, contrast.ids, others)
        return np.exp(first), np.exp(second)

    @property
    def shared_inputs(self) -> int:
        """The source and the prompt are one input to both sides, so their gradients add."""
        return len(self.target.source_ids) + min(self.target.start, self.contrast.start)

    def gradients(self, steps: Sequence[int], shares: Sequence[float] = (1.0,)) -> Floats:
        """`[shares, steps, inputs, width]`: the target's inputs, then under `own` the contrast's unshared ones."""
        target, contrast, source = self.target, self.contrast, self.target.source_ids
        others = [self.partners[index][0] for index in steps]
        if self.prefix == "shared":
            objectives = [(i, target.ids[i], contrast.ids[j]) for i, j in zip(steps, others, strict=True)]
            return self.model.gradients(source, target.ids, objectives, shares)
        first = self.model.gradients(source, target.ids, [(i, target.ids[i], None) for i in steps], shares)
        second = self.model.gradients(source, contrast.ids, [(j, contrast.ids[j], None) for j in others], shares)
        first[:, :, : self.shared_inputs] -= second[:, :, : self.shared_inputs]
        return np.concatenate([first, -second[:, :, self.shared_inputs :]], axis=2)

    def is_void(self, index: int) -> bool:
        """A token set against itself after the same tokens has a score of zero, whatever the input."""
        other = self.partners[index][0]
        is_same_input = self.prefix == "shared" or len(self.target.source_ids) + max(index, other) <= self.shared_inputs
        return is_same_input and self.target.ids[index] == self.contrast.ids[other]

    def embeddings(self) -> tuple[Floats, Floats]:
        own, baseline = self.model.embeddings(self.target.source_ids, self.target.ids)
        if self.prefix == "shared":
            return own, baseline
        other, _ = self.model.embeddings(self.target.source_ids, self.contrast.ids)
        return np.concatenate([own, other[self.shared_inputs :]]), baseline


@dataclass(frozen=True)
class Attribution:
    target: list[float]
    contrast: list[float] | None
    baseline_score: float | None = None


def attribute(pair: Contrast, method: Method, steps_at_once: int = 32) -> dict[int, Attribution]:
    inputs, baseline = pair.embeddings()
    differing = [index for index in pair.partners if not pair.is_void(index)]
    rows: dict[int, Floats] = {index: np.zeros(len(inputs)) for index in pair.partners}
    for start in range(0, len(differing), steps_at_once):
        steps = differing[start : start + steps_at_once]
        if method == "integrated_gradients":
            values = _integrated(pair, steps, inputs - baseline)
        else:
            [gradients] = pair.gradients(steps)
            values = np.linalg.norm(gradients if method == "saliency" else gradients * inputs, axis=-1)
        rows.update(zip(steps, values, strict=True))
    at_baseline = (
        dict(zip(pair.partners, _scores(pair, [0.0])[0].tolist(), strict=True))
        if method == "integrated_gradients"
        else {}
    )
    return {index: _split(pair, index, row, at_baseline.get(index)) for index, row in rows.items()}


def _split(pair: Contrast, index: int, row: Floats, baseline_score: float | None) -> Attribution:
    source, other = len(pair.target.source_ids), pair.partners[index][0]
    own = row[source + len(pair.target.ids) :][: max(source + other - pair.shared_inputs, 0)]
    return Attribution(row[: source + index].tolist(), own.tolist() if pair.prefix == "own" else None, baseline_score)


def _scores(pair: Contrast, shares: Sequence[float]) -> Floats:
    return np.asarray(np.subtract(*pair.probabilities(shares)))


def _integrated(pair: Contrast, steps: Sequence[int], path: Floats) -> Floats:
    def only(rows: Ints) -> Contrast:
        return replace(pair, partners={steps[row]: pair.partners[steps[row]] for row in rows})

    def slopes(shares: Floats, rows: Ints) -> Floats:
        parts = np.array_split(shares, min(len(shares), 1 + len(shares) * len(rows) * path.size // GRADIENTS_AT_ONCE))
        return np.concatenate(
            [np.vecdot(pair.gradients([*only(rows).partners], part.tolist()), path) for part in parts]
        )

    return integrate(slopes, lambda shares: _scores(only(np.arange(len(steps))), shares.tolist()))


def integrate(slopes: Callable[[Floats, Ints], Floats], scores: Callable[[Floats], Floats]) -> Floats:
    """`[steps, inputs]` integrals over [0, 1]. `slopes` gives `[shares, some steps, inputs]`, and `scores` all steps.

    Each round halves, for the steps that still miss their change in score, the segments that miss theirs by most.
    """
    edges = np.array([0, 0.5, 1])
    at_edges = scores(edges)
    allowed = ABSOLUTE_GAP + RELATIVE_GAP * np.abs(at_edges[-1] - at_edges[0])
    rows, settled = np.arange(len(allowed)), dict[int, Floats]()

    def over(lows: Floats, highs: Floats) -> Floats:
        half = (highs - lows)[:, None] / 2
        found = slopes((lows[:, None] + half * (NODES + 1)).ravel(), rows)
        return np.asarray(
            np.einsum("sn,snri->sri", half * WEIGHTS, found.reshape(len(lows), len(NODES), len(rows), -1))
        )

    parts = over(edges[:-1], edges[1:])
    while True:
        misses = np.abs(parts.sum(axis=2) - np.diff(at_edges[:, rows], axis=0)) / allowed[rows]
        is_open = (misses.sum(axis=0) > 1) & (len(parts) < MAX_SEGMENTS)
        settled |= dict(zip(rows[~is_open].tolist(), parts.sum(axis=0)[~is_open], strict=True))
        if not is_open.any():
            return np.array([settled[row] for row in range(len(allowed))])
        rows, parts, worst = rows[is_open], parts[:, is_open], misses[:, is_open].max(axis=1)
        cut = np.flatnonzero(worst >= worst.max() / 2)
        lows, highs = edges[cut], edges[cut + 1]
        middles = (lows + highs) / 2
        parts[cut], upper = np.split(over(np.append(lows, middles), np.append(middles, highs)), 2)
        parts, edges = np.insert(parts, cut + 1, upper, axis=0), np.insert(edges, cut + 1, middles)
        at_edges = np.insert(at_edges, cut + 1, scores(middles), axis=0)
