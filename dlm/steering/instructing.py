"""From an instruction in words to pairs of the model's own replies, and demonstrations to train on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dlm.datatypes import Progress, silent
from dlm.engine.model import Model
from dlm.engine.request import Reply
from dlm.errors import DlmError
from dlm.messages import Prompt
from dlm.steering.distillation import Demonstration
from dlm.steering.pairs import Pair, refuse_safety
from dlm.steering.refusals import is_refusal
from dlm.steering.teacher import demonstrations, teach

FEWEST_PROMPTS, PAIRED_PROMPTS, MOST_PROMPTS = 8, 48, 128
# Longer replies are written only if the trait does not show in shorter ones.
ALLOWANCES = (48, 192)
CLEAREST_SHARE = 2 / 3

Instructions = tuple[str, str | None]
"""One that asks for the trait, and perhaps one for its opposite."""


@dataclass(frozen=True)
class Lesson:
    prompts: Mapping[str, Prompt]
    pairs: list[Pair]
    """The instructed reply against the opposite or the plain one, both after the plain prompt."""
    clearest: list[Pair]
    """Those that owe most to the instruction, which a model does not always follow."""
    demonstrations: list[tuple[str, Demonstration]]
    """Each with the place of its prompt."""
    max_tokens: int
    system: str | None = None


def require_usable(instructions: Instructions, prompts: Mapping[str, Prompt]) -> None:
    toward, away = instructions
    if not toward.strip() or (away is not None and not away.strip()):
        raise DlmError("an instruction is empty", "Give a sentence such as 'Always answer in French.'")
    if away and toward.strip() == away.strip():
        raise DlmError("the two instructions do not contrast", "Give two such as 'Be formal.' and 'Be casual.'")
    refuse_safety([toward, away])
    if len(prompts) < FEWEST_PROMPTS:
        raise DlmError(f"{len(prompts)} prompts are too few to learn from", f"Give {FEWEST_PROMPTS} or more")


def instruct(
    model: Model,
    instructions: Instructions,
    prompts: Mapping[str, Prompt],
    shows_trait: Callable[[Sequence[Pair]], bool],
    max_tokens: int | None = None,
    progress: Progress = silent,
) -> Lesson:
    require_usable(instructions, prompts)
    places = np.random.default_rng(0).permutation([*prompts])[:MOST_PROMPTS].tolist()
    paired = {place: prompts[place] for place in places[:PAIRED_PROMPTS]}
    for allowance in [max_tokens] if max_tokens else ALLOWANCES:
        sides = [teach(model, paired, instruction, allowance, progress) for instruction in instructions]
        if (pairs := _paired(model, paired, *sides)) and shows_trait(pairs):
            break
    else:
        raise DlmError(
            f"{model.identity.id} ignores the instruction: its replies with it cannot be told from those without",
            "Word it more directly, give --prompts that call for it, or name a --judge that sees it",
        )
    taught = [(sign, text, side) for sign, text, side in zip((1, -1), instructions, sides, strict=True) if text]
    shown: list[tuple[str, Demonstration]] = []
    for turn, (sign, instruction, replies) in enumerate(taught):
        more = {place: prompts[place] for place in places[PAIRED_PROMPTS + turn :: len(taught)]}
        written = [*replies, *(teach(model, more, instruction, allowance, progress) if more else [])]
        shown += zip(paired | more, demonstrations(model, paired | more, written, sign, progress), strict=True)
    used = {place: prompts[place] for place in places}
    return Lesson(used, pairs, _clearest(pairs, shown), _without_refusals(model, shown), allowance)


def _paired(model: Model, prompts: Mapping[str, Prompt], *sides: Sequence[Reply]) -> list[Pair]:
    texts = [[model.tokenizer.decode(reply.tokens) for reply in side] for side in sides]
    return [
        Pair.model_validate({"prompt": prompt, "chosen": chosen, "rejected": rejected, "source": place})
        for (place, prompt), chosen, rejected in zip(prompts.items(), *texts, strict=True)
        if chosen.strip() and rejected.strip()
    ]


def _clearest(pairs: Sequence[Pair], shown: Sequence[tuple[str, Demonstration]]) -> list[Pair]:
    ranked = sorted(pairs, key=lambda pair: -sum(each.log_ratio for place, each in shown if place == pair.source))
    return ranked[: max(round(CLEAREST_SHARE * len(pairs)), FEWEST_PROMPTS)]


def _without_refusals(model: Model, shown: list[tuple[str, Demonstration]]) -> list[tuple[str, Demonstration]]:
    """Unless most are refusals, which the instruction must then have asked for."""
    passages = [each.passage for _, each in shown]
    refused = [is_refusal(model.tokenizer.decode(passage.ids[passage.start :])) for passage in passages]
    return shown if np.mean(refused) > 0.5 else [each for each, no in zip(shown, refused, strict=True) if not no]
