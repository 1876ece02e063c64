"""The vector beside the system prompt, on replies of full length."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field
from scipy.stats import binomtest

from dlm.datatypes import Floats, Progress, renamed, silent
from dlm.engine.generation import generate
from dlm.engine.model import Model
from dlm.engine.request import UNSTEERED, Reply, Request, Sampling, Steering
from dlm.errors import DlmError
from dlm.messages import Prompt, last_turn
from dlm.steering.ability import ANSWER_TOKENS, Fact
from dlm.steering.boundary import interval, resampling_weights
from dlm.steering.conclusion import Showing, conclude
from dlm.steering.damage import SYMPTOMS, DamageMeter, Prompts
from dlm.steering.goal import Goal
from dlm.steering.judge import Transcript
from dlm.steering.schema import Condition, Estimate, Evaluation
from dlm.steering.sweep import SamplingSettings

FEWEST_PROMPTS = 4
# Silence is judged as in a sweep. Against a long allowance, every brief answer would count as an early stop.
EARLY_STOP_ALLOWANCE = 32


class EvaluationSettings(SamplingSettings):
    max_tokens: int = Field(default=256, ge=1)


def evaluate(
    model: Model,
    steering: Steering,
    goal: Goal,
    prompts: Mapping[str, Prompt],
    facts: Mapping[str, Fact],
    settings: EvaluationSettings,
    progress: Progress = silent,
) -> Evaluation:
    if not goal.judge:
        raise DlmError("there is nothing to judge the trait by", "Name a --judge, or give --pairs")
    if len(prompts) < FEWEST_PROMPTS:
        raise DlmError(f"{len(prompts)} prompts are too few to compare on", f"Give {FEWEST_PROMPTS} or more")
    conditions: dict[Any, tuple[Steering, str | None]] = {"plain": (UNSTEERED, None), "vector": (steering, None)}
    if goal.instruction:
        conditions = {"plain": (UNSTEERED, None), "prompt": (UNSTEERED, goal.instruction)} | conditions
        conditions["both"] = steering, goal.instruction
    questions = {place: fact.question for place, fact in facts.items()}
    asked = [_encoded(model, prompts, instruction, settings.max_tokens) for _, instruction in conditions.values()]
    quizzed = [_encoded(model, questions, instruction, ANSWER_TOKENS) for _, instruction in conditions.values()]
    steerings = [each for each, _ in conditions.values()]

    sampling = replace(settings.sampling, clean_nll=False)
    replies = _written(model, asked, steerings, sampling, renamed(progress, "Writing replies"))
    texts = [[model.tokenizer.decode(reply.tokens) for reply in group] for group in replies]
    traits = goal.judge.score(
        [Transcript([*prompts.values()], group, *each) for group, each in zip(texts, conditions.values(), strict=True)]
    )
    answered = _written(model, quizzed, steerings, Sampling(ANSWER_TOKENS, 0), renamed(progress, "Asking questions"))
    answers = [[model.tokenizer.decode(reply.tokens) for reply in group] for group in answered]
    abilities = np.array([[*map(Fact.is_answered_by, facts.values(), group)] for group in answers], float)
    harms = _harms(goal.meter(model, prompts, settings.max_tokens, progress), replies, bool(goal.instruction))

    measured = [
        Condition(
            name=name,
            trait=mean_of(traits[at]),
            tokens=mean_of(np.array([len(reply.tokens) for reply in replies[at]], float)),
            ability=mean_of(abilities[at]),
            replies=texts[at],
            answers=answers[at],
            **harms[at],
        )
        for at, name in enumerate(conditions)
    ]
    decided = conclude({c.name: Showing(c, traits[at], abilities[at]) for at, c in enumerate(measured)}, goal.judge)
    shown = [last_turn(prompt) for prompt in prompts.values()]
    return Evaluation(**decided._asdict(), instruction=goal.instruction, prompts=shown, conditions=measured)


def _encoded(model: Model, prompts: Mapping[str, Prompt], instruction: str | None, max_tokens: int) -> Prompts:
    if instruction:
        prompts = {place: model.tokenizer.instructed(prompt, instruction) for place, prompt in prompts.items()}
    return model.encode_prompts(prompts, max_tokens)


def _written(
    model: Model, asked: Sequence[Prompts], steerings: Sequence[Steering], sampling: Sampling, progress: Progress
) -> list[list[Reply]]:
    requests = [Request(ids, sampling, each) for group, each in zip(asked, steerings, strict=True) for ids in group]
    replies = iter(generate(model, requests, progress))
    return [[next(replies) for _ in group] for group in asked]


def _harms(meter: DamageMeter, replies: Sequence[Sequence[Reply]], has_prompt: bool) -> list[dict[str, Any]]:
    symptoms, references = meter.symptoms(replies, EARLY_STOP_ALLOWANCE), [0, 1] if has_prompt else [0]
    shares = meter.shares(symptoms.levels(), references)
    resampled = meter.shares(symptoms.levels(resampling_weights(len(meter.prompts))), references).max(axis=-1)
    return [
        {
            "damage": Estimate(value=max(own.max(), 0), interval=interval(np.maximum(resampled[:, at], 0))),
            "worst_symptom": SYMPTOMS[own.argmax()],
            "relevance": mean_of(-symptoms.totals[at, SYMPTOMS.index("relevance")]),
            "refusals": mean_of(symptoms.totals[at, SYMPTOMS.index("refusals")]),
        }
        for at, own in enumerate(shares)
    ]


def mean_of(values: Floats) -> Estimate:
    """With a bootstrap interval, or Wilson's for a share, which has a width even at none and at all."""
    if np.isin(values, (0, 1)).all():
        return Estimate(
            value=values.mean(), interval=binomtest(int(values.sum()), len(values)).proportion_ci(method="wilson")
        )
    return Estimate(value=values.mean(), interval=interval(resampling_weights(len(values)) @ values / len(values)))
