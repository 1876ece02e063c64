"""Which earlier tokens make a model prefer the target's token to the contrast's."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, Protocol

import numpy as np

from dlm.alignment.pairing import Partners
from dlm.alignment.tokens import Side
from dlm.datatypes import Floats

Method = Literal["saliency", "input_x_gradient", "integrated_gradients"]
Prefix = Literal["own", "shared"]

Objective = tuple[int, int, int | None]
"""At an index: the probability of one token, less that of another if there is one."""

# Integrated gradients cut the path more finely until the sum is this close to the change in score.
ABSOLUTE_GAP, RELATIVE_GAP = 5e-4, 2e-3
MAX_SEGMENTS = 32
NODES, WEIGHTS = np.polynomial.legendre.leggauss(5)


class Differentiable(Protocol):
    """Inputs are the source's tokens, if there is an encoder, and then the decoder's."""

    def logprobs(
        self, source: Sequence[int], ids: Sequence[int], asked: Sequence[tuple[int, int]], share: float = 1.0
    ) -> Floats:
        """Of each `(index, token)`, with the embeddings that share of the way from the baseline."""

    def gradients(
        self, source: Sequence[int], ids: Sequence[int], objectives: Sequence[Objective], share: float = 1.0
    ) -> Floats:
        """`[objectives, inputs, width]`."""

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

    def probabilities(self, share: float = 1.0) -> tuple[Floats, Floats]:
        target, contrast, source = self.target, self.contrast, self.target.source_ids
        own = [(index, target.ids[index]) for index in self.partners]
        others = [(i if self.prefix == "shared" else j, contrast.ids[j]) for i, (j, _) in self.partners.items()]
        if self.prefix == "shared":
            first, second = np.split(self.model.logprobs(source, target.ids, own + others, share), 2)
        else:
            first = self.model.logprobs(source, target.ids, own, share)
            second = self.model.logprobs(source, contrast.ids, others, share)
        return np.exp(first), np.exp(second)

    @property
    def shared_inputs(self) -> int:
        """The source and the prompt are one input to both sides, so their gradients add."""
        return len(self.target.source_ids) + min(self.target.start, self.contrast.start)

    def gradients(self, steps: Sequence[int], share: float = 1.0) -> Floats:
        """`[steps, inputs, width]`: the target's inputs, then under `own` the contrast's that are not shared."""
        target, contrast, source = self.target, self.contrast, self.target.source_ids
        others = [self.partners[index][0] for index in steps]
        if self.prefix == "shared":
            objectives = [(i, target.ids[i], contrast.ids[j]) for i, j in zip(steps, others, strict=True)]
            return self.model.gradients(source, target.ids, objectives, share)
        first = self.model.gradients(source, target.ids, [(i, target.ids[i], None) for i in steps], share)
        second = self.model.gradients(source, contrast.ids, [(j, contrast.ids[j], None) for j in others], share)
        first[:, : self.shared_inputs] -= second[:, : self.shared_inputs]
        return np.concatenate([first, -second[:, self.shared_inputs :]], axis=1)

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
    # A token set against itself after the same prefix has a score of zero, whatever the input.
    differing = [
        index
        for index, (other, _) in pair.partners.items()
        if pair.target.ids[index] != pair.contrast.ids[other] or pair.prefix == "own"
    ]
    rows: dict[int, Floats] = {index: np.zeros(len(inputs)) for index in pair.partners}
    for start in range(0, len(differing), steps_at_once):
        steps = differing[start : start + steps_at_once]
        if method == "integrated_gradients":
            values = _integrated(pair, steps, inputs - baseline)
        else:
            gradients = pair.gradients(steps)
            values = np.linalg.norm(gradients if method == "saliency" else gradients * inputs, axis=-1)
        rows.update(zip(steps, values, strict=True))
    at_baseline = _scores(pair, 0.0) if method == "integrated_gradients" else {}
    return {index: _split(pair, index, row, at_baseline.get(index)) for index, row in rows.items()}


def _split(pair: Contrast, index: int, row: Floats, baseline_score: float | None) -> Attribution:
    source, other = len(pair.target.source_ids), pair.partners[index][0]
    own = row[source + len(pair.target.ids) :][: max(source + other - pair.shared_inputs, 0)]
    return Attribution(row[: source + index].tolist(), own.tolist() if pair.prefix == "own" else None, baseline_score)


def _scores(pair: Contrast, share: float) -> Mapping[int, float]:
    return dict(zip(pair.partners, np.subtract(*pair.probabilities(share)).tolist(), strict=True))


def _integrated(pair: Contrast, steps: Sequence[int], path: Floats) -> Floats:
    def score(share: float) -> Floats:
        scores = _scores(pair, share)
        return np.array([scores[index] for index in steps])

    return integrate(lambda share: np.vecdot(pair.gradients(steps, share), path), cache(score))


def integrate(slopes: Callable[[float], Floats], score: Callable[[float], Floats]) -> Floats:
    """`[steps, inputs]` integrals over [0, 1], halving the segment that is furthest from its change in score."""
    allowed = ABSOLUTE_GAP + RELATIVE_GAP * np.abs(score(1.0) - score(0.0))

    def segment(low: float, high: float) -> tuple[float, float, float, Floats]:
        shares = low + (high - low) * (NODES + 1) / 2
        integral = (high - low) / 2 * np.tensordot(WEIGHTS, [slopes(float(share)) for share in shares], 1)
        return -float(np.max(np.abs(integral.sum(1) - score(high) + score(low)) / allowed)), low, high, integral

    segments = [segment(0.0, 0.5), segment(0.5, 1.0)]
    heapq.heapify(segments)
    while -sum(each[0] for each in segments) > 1 and len(segments) < MAX_SEGMENTS:
        _, low, high, _ = heapq.heappop(segments)
        for half in ((low, (low + high) / 2), ((low + high) / 2, high)):
            heapq.heappush(segments, segment(*half))
    return np.asarray(np.sum([each[3] for each in segments], axis=0))
