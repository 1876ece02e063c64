"""How hard a direction can be pushed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from pydantic import Field, NonNegativeFloat

from dlm.checkpoints.templates import holds_a_thought
from dlm.datatypes import Floats, Progress, Value, silent
from dlm.engine.model import Model
from dlm.engine.request import Sampling
from dlm.messages import Prompt
from dlm.steering.boundary import first_crossing, interval, nll_boundary, within_range
from dlm.steering.damage import SYMPTOMS, DamageMeter
from dlm.steering.direction import unit_shifts
from dlm.steering.goal import Goal
from dlm.steering.judge import Transcript
from dlm.steering.limits import boundary, climb, damage_shares, first_limit, refine, resampled_nll, symptoms_of
from dlm.steering.recommendation import MAX_SHARE_OF_BUDGET, checked_at_length, settled
from dlm.steering.schema import (
    PUBLISHED_KAPPAS,
    Basis,
    Budget,
    Direction,
    Interval,
    Point,
    Prediction,
    Prompted,
    Recommended,
    Scale,
    Sweep,
)
from dlm.steering.searches import Search, run_alone
from dlm.steering.trials import Trials

# Enough of a prompt's end to hold a thought that its template opened.
PROMPT_END = 8


class SamplingSettings(Value):
    max_tokens: int = Field(default=32, ge=1)
    temperature: float = Field(default=0.7, ge=0)
    seed: int = Field(default=0, ge=0)

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.max_tokens, self.temperature, self.seed, clean_nll=True)


class SweepSettings(SamplingSettings):
    fine: bool = False
    kappas: tuple[NonNegativeFloat, ...] | None = None
    predict: bool = False


@dataclass(frozen=True)
class Subject:
    """What is swept."""

    directions: Sequence[Direction]
    """One, or several that are scaled as a whole."""
    scale: Scale
    """That of the leading layer, in whose terms α is given."""
    goal: Goal = field(default_factory=Goal)
    negative: bool = False
    """The direction points away from the trait."""
    trained_kappa: float | None = None


def leading_layer(directions: Sequence[Direction]) -> int:
    return max(directions, key=lambda found: found.share or 1).layer or 0


def sweep(
    model: Model,
    subject: Subject,
    prompts: Mapping[str, Prompt],
    settings: SweepSettings,
    progress: Progress = silent,
) -> Sweep:
    """Sweep one direction over prompts, each of which is under a name for messages."""
    return run_alone(model, sweep_search(model, subject, prompts, settings, progress), progress)


def sweep_search(
    model: Model, subject: Subject, prompts: Mapping[str, Prompt], settings: SweepSettings, progress: Progress = silent
) -> Search[Sweep]:
    s, goal = subject.scale.scale_clean, subject.goal
    predicted = Sweep(
        **dict(subject.scale),
        d=model.shape.width,
        layer=leading_layer(subject.directions),
        directions=list(subject.directions),
        negative=subject.negative,
        trained_kappa=subject.trained_kappa,
        predicted=Prediction(kappa=PUBLISHED_KAPPAS, alpha=(PUBLISHED_KAPPAS[0] * s, PUBLISHED_KAPPAS[1] * s)),
    )
    if settings.predict:
        return predicted

    meter, asked = goal.meter(model, prompts, settings.max_tokens, progress), [*prompts.values()]
    trials = Trials(meter.prompts, unit_shifts(subject.directions), settings.sampling, meter.instructed)
    if settings.kappas is None:
        yield from climb(trials, meter, subject.trained_kappa)
    else:
        yield from trials.run(dict.fromkeys([0.0, *settings.kappas], 1))
    if settings.fine:
        yield from refine(trials, meter)
    recommended = yield from _recommended(trials, meter, subject, asked)
    limit, budget = first_limit(trials, meter)
    tones = goal.judge.score(trials.transcripts(model.tokenizer, asked)) if goal.judge else None
    return predicted.model_copy(
        update={
            **_boundaries(trials),
            "budget": Budget(alpha=budget * s, kappa=budget, limited_by=limit),
            "recommended": recommended,
            "prompted": _prompted(trials, meter, goal, asked),
            "thinking": _thinks(model, trials),
            "curve": _curve(trials, meter, tones, s),
        }
    )


def _recommended(
    trials: Trials, meter: DamageMeter, subject: Subject, prompts: Sequence[Prompt]
) -> Search[Recommended | None]:
    basis: Basis
    if judge := subject.goal.judge:

        def scores() -> Floats:
            return judge.score(trials.transcripts(meter.model.tokenizer, prompts))

        if (wished := (yield from settled(trials, meter, judge, scores))) is None:
            return None
        gains = judge.sign * (scores() - scores()[0]).mean(axis=1)
        basis, least = "tone", float(first_crossing(trials.kappas, gains - np.interp(wished, trials.kappas, gains) / 2))
    elif subject.trained_kappa:
        basis, least, wished = (
            "training",
            0,
            min(subject.trained_kappa, MAX_SHARE_OF_BUDGET * first_limit(trials, meter)[1]),
        )
    else:
        basis, least, wished = "half_budget", 0, first_limit(trials, meter)[1] / 2
    kappa, holds = yield from checked_at_length(trials, meter, wished, least)
    return Recommended(alpha=kappa * subject.scale.scale_clean, kappa=kappa, basis=basis, holds_on_long_replies=holds)


def _prompted(trials: Trials, meter: DamageMeter, goal: Goal, prompts: Sequence[Prompt]) -> Prompted | None:
    if not (trials.instructed and goal.instruction and goal.judge):
        return None
    texts = trials.prompted.texts(meter.model.tokenizer)
    tone = goal.judge.score([Transcript(prompts, texts, instruction=goal.instruction)]).mean()
    nll = meter.plain_nll(trials.prompted.replies)
    return Prompted(instruction=goal.instruction, tone=tone, nll=nll, sample=texts[0])


def _boundaries(trials: Trials) -> dict[str, float | Interval | None]:
    resamples = resampled_nll(trials)
    found: dict[str, float | Interval | None] = {}
    for tau in (2, 3):
        found[f"kappa_tau{tau}"] = within_range(boundary(trials, tau))
        if len(trials.prompts) > 1:
            found[f"kappa_tau{tau}_interval"] = interval(nll_boundary(trials.kappas, resamples, tau))
    return found


def _curve(trials: Trials, meter: DamageMeter, tones: Floats | None, s: float) -> list[Point]:
    resamples, shares = resampled_nll(trials), damage_shares(trials, meter)
    levels = dict(zip(SYMPTOMS, symptoms_of(trials, meter).levels().T, strict=True))
    return [
        Point(
            alpha=kappa * s,
            kappa=kappa,
            nll=trial.nll,
            nll_interval=interval(resamples[:, index]),
            tone=None if tones is None else tones[index].mean(),
            damage=max(shares[index].max(), 0),
            repetition=levels["repetition"][index],
            early_stops=levels["early_stops"][index],
            refusals=levels["refusals"][index],
            relevance=None if meter.relevance_kept is None else -levels["relevance"][index],
            replies=len(trial.replies),
            sample=meter.model.tokenizer.decode(trial.replies[0].tokens),
            nll_by_prompt=trial.nll_by_prompt.round(4).tolist(),
            tokens_by_prompt=trial.tokens_by_prompt.tolist(),
        )
        for index, (kappa, trial) in enumerate(trials.by_kappa.items())
    ]


def _thinks(model: Model, trials: Trials) -> bool:
    openings = [
        model.tokenizer.decode([*prompt[-PROMPT_END:], *reply.tokens])
        for prompt, reply in zip(trials.prompts, trials.by_kappa[0].draws[0], strict=True)
    ]
    return any(map(holds_a_thought, openings))
