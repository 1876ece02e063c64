"""What steering breaks: sense, variety, the will to answer, and the link to the question.

The wanted change is none of these. A token is only surprising if the model finds it so both with and without the
instruction, and each measure is set against the worse of the plain and the instructed model's replies.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

import numpy as np

from dlm.datatypes import Floats, Progress, silent
from dlm.engine.model import Model
from dlm.engine.reading import read_logprobs
from dlm.engine.request import Reply, Request
from dlm.steering.refusals import is_refusal
from dlm.steering.schema import Symptom

SYMPTOMS: tuple[Symptom, ...] = get_args(Symptom)
# The rise that each may show. NLL falls in a loop and says nothing of silence, which is why it is not alone.
MARGINS = {"nll": math.log(2), "repetition": 0.15, "early_stops": 0.25, "refusals": 0.1}
LEAST_RELEVANCE_MARGIN = 0.1
# After this many tokens a reply follows from itself, whatever the question was.
RELEVANT_TOKENS = 48
REPEATED_RUN = 3

Prompts = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Symptoms:
    """`[groups, symptoms, prompts]` sums, and how many tokens or replies each is over. Higher is worse."""

    totals: Floats
    counts: Floats

    def levels(self, weights: Floats | None = None) -> Floats:
        """`[groups, symptoms]`, after a first axis of resamples if there are `[resamples, prompts]` weights."""
        weights = np.ones(self.totals.shape[-1]) if weights is None else weights
        return np.asarray(np.inner(weights, self.totals) / np.inner(weights, self.counts))


@dataclass
class DamageMeter:
    model: Model
    prompts: Prompts
    instructed: Prompts = ()
    """The same prompts under the instruction that asks for the trait."""
    relevance_kept: float | None = None
    """The share of its relevance that a reply must keep. Without it, relevance is not measured."""
    shortens: bool = False
    """Short replies are wanted, so only an empty one has stopped early."""
    progress: Progress = silent
    _logprobs: dict[Request, Floats] = field(default_factory=dict)

    def symptoms(self, groups: Sequence[Sequence[Reply]], max_tokens: int) -> Symptoms:
        """Each group holds, for each draw, a reply to every prompt."""
        placed = [[(at % len(self.prompts), reply) for at, reply in enumerate(group)] for group in groups]
        needed = [request for group in placed for place in group for request in self._readings(*place).values()]
        new = [request for request in dict.fromkeys(needed) if request not in self._logprobs]
        self._logprobs.update(zip(new, read_logprobs(self.model, new, self.progress), strict=True))
        measured = [[self._measured(*place, max_tokens) for place in group] for group in placed]
        sums = [np.reshape(group, (-1, len(self.prompts), len(SYMPTOMS), 2)).sum(axis=0).T for group in measured]
        return Symptoms(*np.swapaxes(sums, 0, 1))

    def shares(self, levels: Floats, references: Sequence[int]) -> Floats:
        """How much of each symptom's margin is used up, over the worst of the groups that are references."""
        usual = levels[..., references, :].max(axis=-2, keepdims=True)
        relevance = np.maximum((1 - (self.relevance_kept or 0)) * -usual[..., -1], LEAST_RELEVANCE_MARGIN)
        margins = np.stack(np.broadcast_arrays(*(MARGINS.get(name, relevance) for name in SYMPTOMS)), axis=-1)
        return np.asarray((levels - usual) / margins)

    def _readings(self, at: int, reply: Reply) -> dict[str, Request]:
        def after(prompt: Sequence[int], tokens: int | None = None) -> Request:
            return Request((*prompt, *reply.tokens[:tokens]), start=len(prompt))

        readings = {} if reply.clean_logprobs else {"plain": after(self.prompts[at])}
        if self.instructed:
            readings["instructed"] = after(self.instructed[at])
        if self.relevance_kept is not None and len(self.prompts) > 1:
            readings["elsewhere"] = after(self.prompts[at - 1], RELEVANT_TOKENS)
        return readings

    def _measured(self, at: int, reply: Reply, max_tokens: int) -> list[tuple[float, int]]:
        read = {name: self._logprobs[request] for name, request in self._readings(at, reply).items()}
        plain = read.get("plain", np.array(reply.clean_logprobs))
        forgiven = np.logaddexp(0, read.get("instructed", plain) - plain) - math.log(2)
        elsewhere, text = read.get("elsewhere", plain), self.model.tokenizer.decode(reply.tokens)
        measures = {
            "nll": ((sum(reply.clean_nll) if reply.clean_nll else -plain.sum()) - forgiven.sum(), len(plain)),
            "repetition": (repeated_share(reply.tokens), 1),
            "early_stops": (not text.strip() if self.shortens else stopped_early(reply, max_tokens), 1),
            "refusals": (self.model.tokenizer.chat and is_refusal(text), 1),
            "relevance": ((elsewhere - plain[: len(elsewhere)]).mean(), 1),
        }
        return [measures[name] for name in SYMPTOMS]

    def plain_nll(self, replies: Sequence[Reply]) -> float:
        """Of replies that were written with no clean twin, once their symptoms are known."""
        readings = [self._readings(at % len(self.prompts), reply)["plain"] for at, reply in enumerate(replies)]
        return float(-np.concatenate([self._logprobs[request] for request in readings]).mean())


def repeated_share(tokens: Sequence[int]) -> float:
    """The share of a reply's runs of three tokens that it had already used."""
    runs = [tuple(tokens[start : start + REPEATED_RUN]) for start in range(len(tokens) - REPEATED_RUN + 1)]
    return 1 - len(set(runs)) / len(runs) if runs else 0.0


def stopped_early(reply: Reply, max_tokens: int) -> bool:
    """Within a quarter of its allowance."""
    return reply.stopped and len(reply.tokens) <= max(max_tokens // 4, 1)
