"""The instructed model as a teacher: its replies, and what it thought likely at each step."""

from collections.abc import Mapping, Sequence

import numpy as np

from dlm.checkpoints.tokenizer import Passage
from dlm.datatypes import Progress, renamed, silent
from dlm.engine.generation import generate
from dlm.engine.model import Model
from dlm.engine.reading import read_candidates
from dlm.engine.request import Reply, Request, Sampling
from dlm.messages import Prompt
from dlm.steering.distillation import Demonstration

TEMPERATURE = 0.7
CANDIDATES = 24


def _insisted(model: Model, prompts: Mapping[str, Prompt], instruction: str) -> dict[str, Prompt]:
    """The instruction as the system prompt, and again after the last turn. Models follow that far more often."""
    asked: dict[str, Prompt] = {}
    for place, prompt in prompts.items():
        *earlier, last = model.tokenizer.instructed(prompt, instruction)
        again = model.tokenizer.chat and last["role"] == "user"
        asked[place] = [*earlier, last | {"content": f"{last['content']}\n\n{instruction}"} if again else last]
    return asked


def teach(
    model: Model, prompts: Mapping[str, Prompt], instruction: str | None, max_tokens: int, progress: Progress = silent
) -> list[Reply]:
    """A reply to each prompt, under the instruction if there is one."""
    asked = _insisted(model, prompts, instruction) if instruction else prompts
    sampling = Sampling(max_tokens, TEMPERATURE, alternatives=min(CANDIDATES, model.shape.vocabulary))
    requests = [Request(ids, sampling) for ids in model.encode_prompts(asked, max_tokens)]
    return generate(model, requests, renamed(progress, "Writing examples"))


def demonstrations(
    model: Model, prompts: Mapping[str, Prompt], replies: Sequence[Reply], sign: int, progress: Progress = silent
) -> list[Demonstration]:
    """The teacher's replies, each after its prompt as the steered model will see it."""
    encoded = model.encode_prompts(prompts, max(len(reply.tokens) for reply in replies))
    requests = [Request((*ids, *reply.tokens), start=len(ids)) for ids, reply in zip(encoded, replies, strict=True)]
    asked = [np.column_stack([[[*step] for step in reply.alternatives], reply.tokens]) for reply in replies]
    return [
        Demonstration(
            passage=Passage(request.tokens, request.start),
            candidates=ids[:, :-1],
            instructed=np.array([[*step.values()] for step in reply.alternatives]),
            plain=plain[:, :-1],
            log_ratio=float(np.mean(reply.logprobs - plain[:, -1])),
            sign=sign,
        )
        for request, reply, ids, plain in zip(
            requests, replies, asked, read_candidates(model, requests, asked, progress), strict=True
        )
    ]
