"""Asking for a trait in words: to make pairs where there are none, and as the rival to steering."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dlm.datatypes import Progress, silent
from dlm.engine.generation import generate
from dlm.engine.model import Model
from dlm.engine.reading import read_logprobs
from dlm.engine.request import Reply, Request, Sampling
from dlm.errors import DlmError
from dlm.messages import Prompt
from dlm.steering.judge import Judge
from dlm.steering.pairs import Pair
from dlm.steering.schema import Prompted

PAIR_SAMPLING = Sampling(max_tokens=32, temperature=0.7)


def pairs_from_instructions(
    model: Model, instructions: tuple[str, str], prompts: Mapping[str, Prompt], progress: Progress = silent
) -> list[Pair]:
    """The model's own replies to each prompt under the two instructions, each read after its instruction."""
    if instructions[0].strip() == instructions[1].strip() or not all(map(str.strip, instructions)):
        raise DlmError("the two instructions do not contrast", "Give two such as 'Be formal.' and 'Be casual.'")
    asked = [_instructed(model, prompts, instruction) for instruction in instructions]
    replies = [_replies(model, each, PAIR_SAMPLING, progress) for each in asked]
    texts = [[model.tokenizer.decode(reply.tokens) for reply in side] for side in replies]
    return [
        Pair(prompt=asked[0][place], rejected_prompt=asked[1][place], chosen=chosen, rejected=rejected, source=place)
        for place, chosen, rejected in zip(prompts, *texts, strict=True)
        if chosen.strip() and rejected.strip()
    ]


def prompted(
    model: Model, prompts: Mapping[str, Prompt], instruction: str, sampling: Sampling, judge: Judge
) -> Prompted:
    replies = _replies(model, _instructed(model, prompts, instruction), replace(sampling, clean_nll=False), silent)
    plain = model.encode_prompts(prompts, sampling.max_tokens)
    scored = [Request((*ids, *reply.tokens), start=len(ids)) for ids, reply in zip(plain, replies, strict=True)]
    texts = [model.tokenizer.decode(reply.tokens) for reply in replies]
    nll = -np.concatenate(read_logprobs(model, scored)).mean()
    return Prompted(instruction=instruction, tone=judge(texts).mean(), nll=nll, sample=texts[0])


def _instructed(model: Model, prompts: Mapping[str, Prompt], instruction: str) -> dict[str, list[dict[str, str]]]:
    return {place: model.tokenizer.instructed(prompt, instruction) for place, prompt in prompts.items()}


def _replies(model: Model, prompts: Mapping[str, Prompt], sampling: Sampling, progress: Progress) -> Sequence[Reply]:
    requests = [Request(ids, sampling) for ids in model.encode_prompts(prompts, sampling.max_tokens)]
    return generate(model, requests, progress)
