"""Teaching the steered model to write, with no instruction, as the instructed model does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax, xlogy

from dlm.checkpoints.tokenizer import Passage
from dlm.datatypes import Floats, Ints
from dlm.engine.backend import Array
from dlm.steering.training import Trainer

# A model follows an instruction only some of the time. Pushing its distribution further from the plain model's, as
# classifier-free guidance does, gives a teacher that follows it more often.
GUIDANCE = 1.0
# An instruction distracts a model from the question, and a vector that copies it forgets to answer. So the teacher is
# also pushed toward the tokens that the question calls for, and the steps that hang on the question count for more.
QUESTION_GUIDANCE, QUESTION_WEIGHT, FULL_DEPENDENCE = 1.0, 3, 4
# Guidance would otherwise promote tokens that both models find absurd.
PLAUSIBLE_SHARE = 0.02


@dataclass(frozen=True)
class Demonstration:
    """An instructed reply, placed after the plain prompt."""

    passage: Passage
    candidates: Ints
    """`[reply tokens, candidates]`: at each step, the teacher's likeliest tokens, best first."""
    instructed: Floats
    plain: Floats
    elsewhere: Floats
    """The candidates' log-probabilities with the instruction, without it, and after another prompt."""
    log_ratio: float
    """How much likelier the instruction makes the reply, in nats a token."""
    sign: int = 1

    @property
    def targets(self) -> Floats:
        guided = self.instructed + GUIDANCE * (self.instructed - self.plain)
        guided += QUESTION_GUIDANCE * (self.plain - self.elsewhere)
        plausible = self.instructed >= self.instructed[:, :1] + np.log(PLAUSIBLE_SHARE)
        kept = np.exp(self.instructed).sum(axis=1, where=plausible, keepdims=True)
        # What the guided candidates leave stays as the teacher has it, so that an unchanged step teaches nothing.
        return np.where(
            plausible, kept * softmax(np.where(plausible, guided, -np.inf), axis=1), np.exp(self.instructed)
        )

    @property
    def weights(self) -> Floats:
        dependence = (np.exp(self.plain) * (self.plain - self.elsewhere)).sum(axis=1)
        return np.asarray(1 + QUESTION_WEIGHT * (dependence / FULL_DEPENDENCE).clip(0, 1))


@dataclass
class Distillation:
    """The KL divergence from the guided teacher, over its candidates and one class for all other tokens."""

    batch_size: int = 4
    max_steps: int = 32
    rate: float = 0.01

    def length(self, example: Demonstration) -> int:
        return len(example.passage.ids)

    def losses(self, trainer: Trainer, batch: Sequence[Demonstration], learning: bool) -> Iterator[Array]:
        for sign in sorted({each.sign for each in batch}):
            group = [each for each in batch if each.sign == sign]
            found = trainer.logprobs([e.passage for e in group], [e.candidates for e in group], sign, learning)
            yield sum(_divergence(trainer, each, logprobs) for each, logprobs in zip(group, found, strict=True))


def _divergence(trainer: Trainer, example: Demonstration, logprobs: Array) -> Array:
    targets = example.targets
    rest = np.maximum(1 - targets.sum(axis=1), 0)
    rest_logprobs = (1 - logprobs.exp().sum(-1)).clamp(min=1e-6).log()
    fit = (trainer.array(targets) * logprobs).sum(-1) + trainer.array(rest) * rest_logprobs
    best_fit = trainer.array(xlogy(targets, targets).sum(axis=1) + xlogy(rest, rest))
    return (trainer.array(example.weights) * (best_fit - fit)).sum()
