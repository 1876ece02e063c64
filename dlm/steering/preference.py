"""How much a model prefers the chosen side of a pair, and training it to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dlm.checkpoints.tokenizer import Passage, shared_length
from dlm.datatypes import Floats, Progress, silent
from dlm.engine.backend import Array
from dlm.engine.model import Model
from dlm.engine.reading import read_logprobs
from dlm.engine.request import Request, Steering
from dlm.errors import DlmError
from dlm.steering.distillation import Demonstration, Distillation
from dlm.steering.pairs import Pair, has_short_answers
from dlm.steering.training import Trainer

MAX_REPLY_TOKENS = 256
# Without it, training wins the margin by making both sides unlikely.
LIKELIHOOD_WEIGHT = 1.0
# How soon a pair that is won stops counting. Whole replies are won by many nats, long before they are written.
SHARPNESS = 0.1
ANCHORS_A_STEP, ANCHOR_WEIGHT = 4, 0.8
# For short answers: each question's own margin, and the chance that the model gives either answer at all.
ALONE_WEIGHT, ANSWERING_WEIGHT = 0.25, 0.05
STEPS_FOR_AN_EASY_ONE = 4

Sides = tuple[Passage, Passage]


def sides_of(model: Model, pairs: Sequence[Pair]) -> list[Sides]:
    """Each reply from where the two part. A whole reply gets the end of its turn, since length may be the trait."""
    ending = () if has_short_answers(pairs) else model.tokenizer.end_of_turn
    return [_sides(model, pair, ending) for pair in pairs]


def _sides(model: Model, pair: Pair, ending: Sequence[int]) -> Sides:
    try:
        passages = [model.tokenizer.encode_example(prompt, reply) for prompt, reply in pair.sides]
        model.require_room(max(len(passage.ids) for passage in passages) + len(ending), "the pair")
    except DlmError as error:
        raise error.at(pair.source) from error
    texts = [(*passage.ids, *ending) for passage in passages]
    parting = min(shared_length(*texts), *(len(ids) - 1 for ids in texts))
    starts = [max(passage.start, parting) for passage in passages]
    chosen, rejected = (Passage(ids[: at + MAX_REPLY_TOKENS], at) for ids, at in zip(texts, starts, strict=True))
    return chosen, rejected


def margin(chosen: Array, rejected: Array) -> Array:
    """In nats, from the tokens' log-probabilities, as if the two replies were of one length."""
    return (chosen.mean() - rejected.mean()) * (len(chosen) + len(rejected)) / 2


def margins(model: Model, pairs: Sequence[Sides], steerings: Sequence[Steering], progress: Progress = silent) -> Floats:
    """`[steerings, pairs]`."""
    requests = [
        Request(tuple(side.ids), steering=steering, start=side.start)
        for pair in pairs
        for steering in steerings
        for side in pair
    ]
    found = read_logprobs(model, requests, progress)
    return np.reshape([*map(margin, found[::2], found[1::2])], (len(pairs), len(steerings))).T


@dataclass
class Preference:
    """With the vector added the chosen side should win, and with it subtracted the rejected one."""

    anchors: Sequence[Demonstration]
    """The plain model's own replies to other prompts. Staying near them keeps the vector to what the pairs need."""
    batch_size: int = 4
    max_steps: int = 32
    rate: float = 0.004
    _turn: int = 0

    def length(self, example: Sides) -> int:
        return max(len(side.ids) for side in example)

    def losses(self, trainer: Trainer, batch: Sequence[Sides], learning: bool) -> Iterator[Array]:
        for sign in (1, -1):
            yield sum(
                _logistic(SHARPNESS * margin(wanted, unwanted)) / SHARPNESS - LIKELIHOOD_WEIGHT * wanted.mean()
                for wanted, unwanted in _wanted_and_unwanted(trainer, batch, sign, learning)
            )
        self._turn += learning
        first, sign = (self._turn * ANCHORS_A_STEP, (-1) ** self._turn) if learning else (0, 1)
        anchors = [self.anchors[(first + n) % len(self.anchors)] for n in range(ANCHORS_A_STEP)]
        for loss in Distillation().losses(trainer, [replace(each, sign=sign) for each in anchors], learning):
            yield ANCHOR_WEIGHT * len(batch) / self.batch_size * loss


@dataclass
class ShortAnswers:
    """The same for questions, in couples whose answers mirror each other.

    The easiest thing to learn is to say Yes more often. That cancels in a couple's mean margin, which leaves the trait.
    """

    batch_size: int = 4
    max_steps: int = 72
    rate: float = 0.007
    _turn: int = 0
    _held_out_losses: dict[int, float] = field(default_factory=lambda: {1: 0.0, -1: 0.0})

    def length(self, example: Sequence[Sides]) -> int:
        return max(len(side.ids) for pair in example for side in pair)

    def losses(self, trainer: Trainer, batch: Sequence[Sequence[Sides]], learning: bool) -> Iterator[Array]:
        if learning:
            # A model leans one way from the start, so the other sign gets most of the steps.
            easier, harder = sorted(self._held_out_losses, key=self._held_out_losses.__getitem__)
            self._turn += 1
            yield self._loss(trainer, batch, harder if self._turn % STEPS_FOR_AN_EASY_ONE else easier, True)
        else:
            for sign in (1, -1):
                yield (loss := self._loss(trainer, batch, sign, False))
                self._held_out_losses[sign] = self._held_out_losses[sign] / 2 + loss.item()

    def _loss(self, trainer: Trainer, batch: Sequence[Sequence[Sides]], sign: int, learning: bool) -> Array:
        found = _wanted_and_unwanted(trainer, [pair for couple in batch for pair in couple], sign, learning)
        leads = iter([margin(*each) for each in found])
        couples = [[next(leads) for _ in couple] for couple in batch]
        together = sum(len(couple) * _logistic(sum(couple) / len(couple)) for couple in couples)
        alone = sum(_logistic(lead) for couple in couples for lead in couple)
        answering = sum(wanted.mean().logaddexp(unwanted.mean()) for wanted, unwanted in found)
        return together + ALONE_WEIGHT * alone - ANSWERING_WEIGHT * answering


def _wanted_and_unwanted(
    trainer: Trainer, pairs: Sequence[Sides], sign: int, learning: bool
) -> list[tuple[Array, Array]]:
    passages = [side for pair in pairs for side in pair[::sign]]
    asked = [np.array(side.ids[side.start :])[:, None] for side in passages]
    found = trainer.logprobs(passages, asked, sign, learning)
    return [*zip(found[::2], found[1::2], strict=True)]


def _logistic(lead: Array) -> Array:
    return (-lead).logaddexp(0 * lead)
