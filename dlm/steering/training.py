"""Fitting a constant vector at many layers by gradient descent, until the loss on held-out examples stops falling."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from dlm.checkpoints.tokenizer import Passage
from dlm.datatypes import Floats, Ints, Progress, silent
from dlm.engine.backend import Array
from dlm.errors import DlmError
from dlm.steering.schema import Direction, Scale, Training

Example = TypeVar("Example", contravariant=True)
Item = TypeVar("Item")

STEPS_BETWEEN_CHECKS = 8
LEAST_IMPROVEMENT = 0.02
PATIENCE = 2
BATCHES_SORTED_TOGETHER = 4


class Trainer(Protocol):
    """A model with a vector that starts at zero."""

    @property
    def shifts(self) -> dict[int, Floats]: ...
    def array(self, values: Floats) -> Array: ...
    def logprobs(self, passages: Sequence[Passage], asked: Sequence[Ints], sign: int, learning: bool) -> list[Array]:
        """Of `[tokens from the start, candidates]` ids, for each passage, with the vector added or subtracted."""

    def step(self, rate: float) -> None:
        """Follow the gradients of every loss whose `backward` was called since the last step."""


class Objective(Protocol[Example]):
    batch_size: int
    max_steps: int
    rate: float
    """In units of a layer's typical entry, so that one rate serves every model."""

    def length(self, example: Example) -> int: ...
    def losses(self, trainer: Trainer, batch: Sequence[Example], learning: bool) -> Iterator[Array]:
        """Terms that sum to the batch's loss. Each has a forward pass of its own, which bounds the memory."""


@dataclass(frozen=True)
class Trained:
    directions: list[Direction]
    training: Training


def trained_layers(depth: int) -> list[int]:
    """llama.cpp cannot steer the first block, and a vector after the last would only bias the tokens."""
    return list(range(1, depth - 1)) or [depth - 1]


def train(
    trainer: Trainer,
    objective: Objective[Item],
    examples: Sequence[Item],
    held_out: Sequence[Item],
    scales: Mapping[int, Scale],
    progress: Progress = silent,
) -> Trained:
    def held_out_loss() -> float:
        batches = _in_batches(sorted(held_out, key=objective.length), objective.batch_size)
        return sum(_finite(loss) for batch in batches for loss in objective.losses(trainer, batch, False)) / len(
            held_out
        )

    first = best = held_out_loss()
    shifts, steps, setbacks = None, 0, 0
    for step, batch in zip(range(1, objective.max_steps + 1), _shuffled_batches(objective, examples), strict=False):
        for loss in objective.losses(trainer, batch, True):
            _finite(loss)
            loss.backward()
        trainer.step(objective.rate * (1 - (step - 1) / objective.max_steps) / 2**setbacks)
        progress("Training", step, objective.max_steps)
        if step % STEPS_BETWEEN_CHECKS == 0:
            now = held_out_loss()
            setbacks += now > (1 - LEAST_IMPROVEMENT) * best
            if now < best:
                best, shifts, steps = now, trainer.shifts, step
            if setbacks > PATIENCE:
                break
    if shifts is None:
        raise DlmError(
            f"training never lowered the loss on held-out examples from {first:.3g}",
            "Give more examples, which all show the same trait",
        )
    kappas = {layer: float(np.linalg.norm(shift)) / scales[layer].scale_clean for layer, shift in shifts.items()}
    total = sum(kappas.values())
    directions = [
        Direction(
            layer=layer,
            direction=shift / np.linalg.norm(shift),
            scale_clean=scales[layer].scale_clean,
            share=kappas[layer] / total,
        )
        for layer, shift in shifts.items()
        if kappas[layer]
    ]
    return Trained(directions, Training(kappa=total, steps=steps, plain_loss=first, loss=best))


def _finite(loss: Array) -> float:
    if not math.isfinite(value := float(loss.item())):
        raise DlmError("training diverged: its loss is no longer finite", "Try --dtype float32, or --method svd")
    return value


def _shuffled_batches(objective: Objective[Item], examples: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Without end. A batch holds examples of like length, so that little of it is padding."""
    random = np.random.default_rng(0)
    order = (examples[index] for _ in itertools.count() for index in random.permutation(len(examples)))
    while True:
        drawn = itertools.islice(order, objective.batch_size * BATCHES_SORTED_TOGETHER)
        batches = _in_batches(sorted(drawn, key=objective.length), objective.batch_size)
        yield from (batches[index] for index in random.permutation(len(batches)))


def _in_batches(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
