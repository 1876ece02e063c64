"""Keeping pairs back, and asking whether a vector does anything on them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dlm.datatypes import Floats, Progress, renamed, silent
from dlm.engine.model import Model
from dlm.engine.request import Steering
from dlm.messages import as_text
from dlm.steering.direction import unit_shifts
from dlm.steering.judge import Judge, Transcript, is_clear
from dlm.steering.pairs import Pair, has_short_answers
from dlm.steering.preference import margins, sides_of
from dlm.steering.schema import Direction, HeldOut

FEWEST_TO_TEST = 4
# Short answers are cheap to score, and each says little.
MOST_TO_TEST, MOST_SHORT_ANSWERS_TO_TEST = 16, 64
# A pair's gain in nats is squashed to within ±1, so that no few pairs decide.
SOFT_CAP, LEAST_GAIN, SIGNIFICANCE = 2, 0.1, 0.05
EXAMPLES_IN_A_PROMPT = 6


@dataclass(frozen=True)
class Split:
    fitted: list[Pair]
    validation: list[Pair]
    """For choices: when to stop training, and how hard to steer."""
    test: list[Pair]
    """For figures alone."""


def split(pairs: Sequence[Pair]) -> Split:
    """The same for the same pairs. Those of one prompt stay together, unless a few prompts are all there is."""
    by_prompt = len({str(pair.prompt) for pair in pairs}) > len(pairs) / 4
    grouped = defaultdict(list)
    for pair in pairs:
        grouped[str(pair.prompt if by_prompt else pair.sides)].append(pair)
    groups = [*grouped.values()]
    groups = [groups[index] for index in np.random.default_rng(0).permutation(len(groups))]
    most = MOST_SHORT_ANSWERS_TO_TEST if has_short_answers(pairs) else MOST_TO_TEST
    tested = min(len(groups) // 5, most) if len(groups) // 5 >= FEWEST_TO_TEST else 0
    kept = tested + min(max(len(groups) // 8, 2), most * 3 // 4)
    first = [group[0] for group in groups[:kept]]
    return Split([pair for group in groups[kept:] for pair in group], first[tested:], first[:tested])


def checked(
    model: Model,
    pairs: Sequence[Pair],
    directions: Sequence[Direction],
    kappa: float,
    both_ways: bool,
    progress: Progress = silent,
) -> HeldOut | None:
    if not (pairs := [pair for pair in pairs if pair.chosen != pair.rejected]):
        return None
    unit, signs = unit_shifts(directions), (0, 1, -1) if both_ways else (0, 1)
    steerings = [Steering({layer: sign * kappa * shift for layer, shift in unit.items()}) for sign in signs]
    plain, toward, *away = margins(
        model, sides_of(model, pairs), steerings, renamed(progress, "Checking held-out pairs")
    )
    gains = np.tanh((toward - plain) / SOFT_CAP)
    return HeldOut(
        pairs=len(pairs),
        accuracy=np.mean(toward > 0),
        plain_accuracy=np.mean(plain > 0),
        away_accuracy=np.mean(away[0] > 0) if away else None,
        kappa=kappa,
        helps=gains.mean() >= LEAST_GAIN and is_clear(gains, SIGNIFICANCE),
    )


def accuracy_judge(model: Model, pairs: Sequence[Pair]) -> Judge:
    """Whether the model prefers the chosen side of each pair. It reads no reply."""
    known: dict[tuple[Steering, str | None], Floats] = {}

    def score(transcripts: Sequence[Transcript]) -> Floats:
        for each in transcripts:
            if (condition := (each.steering, each.instruction)) not in known:
                asked = [_instructed(model, pair, each.instruction) for pair in pairs]
                known[condition] = margins(model, sides_of(model, asked), [each.steering])[0]
        return np.array([known[each.steering, each.instruction] > 0 for each in transcripts], float)

    return Judge("held-out accuracy", score, is_rate=True)


def _instructed(model: Model, pair: Pair, instruction: str | None) -> Pair:
    if not instruction:
        return pair
    prompt, other = (model.tokenizer.instructed(prompt or "", instruction) for prompt, _ in pair.sides)
    return pair.model_copy(update={"prompt": prompt, "rejected_prompt": other})


def asked_by_example(pairs: Sequence[Pair]) -> tuple[str, str]:
    """System prompts for the two sides of questions with short answers, which mean nothing without their questions."""
    shown = [[(as_text(prompt), reply) for prompt, reply in pair.sides] for pair in pairs[:EXAMPLES_IN_A_PROMPT]]
    toward, away = (
        "Answer as in these examples." + "".join(f"\n\n{prompt[-300:]}\n{reply.strip()}" for prompt, reply in side)
        for side in zip(*shown, strict=True)
    )
    return toward, away
