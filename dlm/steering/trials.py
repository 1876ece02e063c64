"""Replies written at a set of strengths, and what they show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dlm.checkpoints.tokenizer import Tokenizer
from dlm.datatypes import Floats
from dlm.engine.request import Reply, Request, Sampling, Steering
from dlm.messages import Prompt
from dlm.steering.damage import Prompts
from dlm.steering.judge import Transcript
from dlm.steering.searches import Search


@dataclass
class Trial:
    """The replies at one strength: for each draw, one reply to every prompt."""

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

    def texts(self, tokenizer: Tokenizer) -> list[str]:
        return [tokenizer.decode(reply.tokens) for reply in self.replies]


@dataclass
class Trials:
    """Trials of one vector by strength, in multiples of `unit`. Each is run once, and extended on demand."""

    prompts: Prompts
    unit: Mapping[int, Floats]
    sampling: Sampling
    instructed: Prompts = ()
    """The prompts under an instruction. They are answered unsteered, as often as the prompts are at strength 0."""
    by_kappa: dict[float, Trial] = field(default_factory=dict)
    prompted: Trial = field(default_factory=Trial)

    @property
    def kappas(self) -> list[float]:
        return list(self.by_kappa)

    def column(self, measure: str) -> Floats:
        return np.array([getattr(trial, measure) for trial in self.by_kappa.values()])

    def steering(self, kappa: float) -> Steering:
        return Steering({layer: kappa * unit for layer, unit in self.unit.items()})

    def transcripts(self, tokenizer: Tokenizer, prompts: Sequence[Prompt]) -> list[Transcript]:
        return [Transcript(prompts, trial.texts(tokenizer), self.steering(k)) for k, trial in self.by_kappa.items()]

    def run(self, draws_by_kappa: Mapping[float, int]) -> Search[None]:
        """Bring each strength up to that many draws."""
        trials = {kappa: Trial() for kappa in draws_by_kappa} | self.by_kappa
        missing: list[tuple[Trial, list[Request]]] = []
        for kappa, draws in draws_by_kappa.items():
            steering = self.steering(kappa)
            for draw in range(len(trials[kappa].draws), draws):
                missing.append((trials[kappa], [Request(ids, self.sampling, steering, draw) for ids in self.prompts]))
                if self.instructed and not kappa:
                    alone = replace(self.sampling, clean_nll=False)
                    missing.append((self.prompted, [Request(ids, alone, draw=draw) for ids in self.instructed]))
        replies = iter((yield [request for _, requests in missing for request in requests]))
        for trial, requests in missing:
            trial.draws.append([next(replies) for _ in requests])
        self.by_kappa = dict(sorted(trials.items()))
