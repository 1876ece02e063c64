"""The instructed model as a teacher: its replies, and what it thought likely at each step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dlm.checkpoints.tokenizer import Passage
from dlm.datatypes import Flags, Ints, Progress, renamed, silent
from dlm.engine.generation import generate
from dlm.engine.model import Model
from dlm.engine.reading import read_candidates
from dlm.engine.request import Reply, Request, Sampling
from dlm.messages import Prompt
from dlm.steering.distillation import Demonstration

TEMPERATURE = 0.7
CANDIDATES = 24
SENTENCE_ENDS = tuple(".!?。！？")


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
    asked = [np.column_stack([_candidates(reply), reply.tokens]) for reply in replies]
    # Each prompt comes twice in a row, before its own reply and the next one, so that it is computed once.
    order = [(at, (at + step) % len(replies)) for at in range(len(replies)) for step in (0, 1)]
    requests = [Request((*encoded[at], *replies[other].tokens), start=len(encoded[at])) for at, other in order]
    read = read_candidates(model, requests, [asked[other] for _, other in order], progress)
    return [
        replace(
            _unguided(ids, reply),
            plain=read[2 * at][:, :-1],
            elsewhere=np.where(_are_endings(model, asked[at]), read[2 * at], read[2 * at - 1])[:, :-1],
            log_ratio=float(np.mean(reply.logprobs - read[2 * at][:, -1])),
            sign=sign,
        )
        for at, (ids, reply) in enumerate(zip(encoded, replies, strict=True))
    ]


def own_replies(
    model: Model, prompts: Mapping[str, Prompt], max_tokens: int, progress: Progress = silent
) -> list[Demonstration]:
    """The plain model as its own teacher."""
    replies = teach(model, prompts, None, max_tokens, progress)
    return [*map(_unguided, model.encode_prompts(prompts, max_tokens), replies)]


def _unguided(prompt: Sequence[int], reply: Reply) -> Demonstration:
    logprobs = np.array([[*step.values()] for step in reply.alternatives])
    passage = Passage((*prompt, *reply.tokens), len(prompt))
    return Demonstration(passage, _candidates(reply), logprobs, logprobs, logprobs, 0)


def _are_endings(model: Model, tokens: Ints) -> Flags:
    """A reply to the wrong question ends sooner. Guiding away from that would make every reply run on."""
    tokenizer = model.tokenizer
    endings = [
        token
        for token in np.unique(tokens).tolist()
        if token in tokenizer.stop_ids or (tokenizer.text_of(token) or "").rstrip('"”)\n').endswith(SENTENCE_ENDS)
    ]
    return np.isin(tokens, endings)


def _candidates(reply: Reply) -> Ints:
    return np.array([[*step] for step in reply.alternatives])
