"""Replies written at a set of strengths, and what they show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dlm.checkpoints.tokenizer import Tokenizer
from dlm.datatypes import Floats
from dlm.engine.request import Reply, Request, Sampling, Steering
from dlm.steering.judge import Judge
from dlm.steering.searches import Search

REPEATED_RUN = 3


@dataclass
class Trial:
    """The replies at one strength: for each draw, one reply to every prompt."""

    max_tokens: int
    draws: list[list[Reply]] = field(default_factory=list)

    @property
    def replies(self) -> list[Reply]:
        return [reply for draw in self.draws for reply in draw]

    @property
    def nll_by_prompt(self) -> Floats:
        return np.asarray(np.sum([[sum(reply.clean_nll) for reply in draw] for draw in self.draws], axis=0))

    @property
    def tokens_by_prompt(self) -> Floats:
        return np.asarray(np.sum([[len(reply.tokens) for reply in draw] for draw in self.draws], axis=0), float)

    @property
    def nll(self) -> float:
        return float(self.nll_by_prompt.sum() / self.tokens_by_prompt.sum())

    @property
    def repetition(self) -> float:
        """The share of a reply's runs of three tokens that it had already used."""
        return float(np.mean([_repeated_share(reply.tokens) for reply in self.replies]))

    @property
    def early_stops(self) -> float:
        """The share of replies that ended within a quarter of their allowance."""
        return float(np.mean([r.stopped and len(r.tokens) <= max(self.max_tokens // 4, 1) for r in self.replies]))


@dataclass
class Trials:
    """Trials of one vector by strength, in multiples of `unit`. Each is run once, and extended on demand."""

    prompts: tuple[tuple[int, ...], ...]
    unit: Mapping[int, Floats]
    sampling: Sampling
    by_kappa: dict[float, Trial] = field(default_factory=dict)

    @property
    def kappas(self) -> list[float]:
        return list(self.by_kappa)

    def column(self, measure: str) -> Floats:
        return np.array([getattr(trial, measure) for trial in self.by_kappa.values()])

    def judged(self, tokenizer: Tokenizer, judge: Judge) -> Floats:
        """`[strengths, prompts]` scores, averaged over draws."""
        texts = [[tokenizer.decode(reply.tokens) for reply in trial.replies] for trial in self.by_kappa.values()]
        distinct = list(dict.fromkeys(text for group in texts for text in group))
        score = dict(zip(distinct, judge(distinct), strict=True))
        return np.array([np.reshape([score[t] for t in group], (-1, len(self.prompts))).mean(0) for group in texts])

    def run(self, draws_by_kappa: Mapping[float, int]) -> Search[None]:
        """Bring each strength up to that many draws."""
        trials = {kappa: Trial(self.sampling.max_tokens) for kappa in draws_by_kappa} | self.by_kappa
        missing = [
            (kappa, draw) for kappa, draws in draws_by_kappa.items() for draw in range(len(trials[kappa].draws), draws)
        ]
        steerings = {k: Steering({layer: k * unit for layer, unit in self.unit.items()}) for k in draws_by_kappa}
        requests = [Request(ids, self.sampling, steerings[k], draw) for k, draw in missing for ids in self.prompts]
        replies = iter((yield requests))
        for kappa, _ in missing:
            trials[kappa].draws.append([next(replies) for _ in self.prompts])
        self.by_kappa = dict(sorted(trials.items()))


def _repeated_share(tokens: Sequence[int]) -> float:
    runs = [tuple(tokens[start : start + REPEATED_RUN]) for start in range(len(tokens) - REPEATED_RUN + 1)]
    return 1 - len(set(runs)) / len(runs) if runs else 0.0
