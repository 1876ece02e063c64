"""How hard a direction can be pushed."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic import Field, NonNegativeFloat

from dlm.checkpoints.templates import holds_a_thought
from dlm.datatypes import Floats, Progress, Value, silent
from dlm.engine.model import Model
from dlm.engine.request import Sampling
from dlm.errors import DlmError
from dlm.messages import Prompt
from dlm.steering.boundary import interval, nll_boundary, within_range
from dlm.steering.direction import unit_shifts
from dlm.steering.instructing import prompted
from dlm.steering.judge import Judge
from dlm.steering.limits import boundary, climb, first_limit, refine, resampled_nll
from dlm.steering.recommendation import checked_at_length, gentlest
from dlm.steering.schema import (
    PUBLISHED_KAPPAS,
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
    judge: Judge | None = None
    negative: bool = False
    """The direction points away from the trait, so a fall in the judge's score is the gain."""
    instruction: str | None = None
    """A system prompt to set beside the curve."""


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
    return run_alone(model, sweep_search(model, subject, prompts, settings), progress)


def sweep_search(
    model: Model, subject: Subject, prompts: Mapping[str, Prompt], settings: SweepSettings
) -> Search[Sweep]:
    s = subject.scale.scale_clean
    predicted = Sweep(
        **dict(subject.scale),
        d=model.shape.width,
        layer=leading_layer(subject.directions),
        directions=list(subject.directions),
        negative=subject.negative,
        predicted=Prediction(kappa=PUBLISHED_KAPPAS, alpha=(PUBLISHED_KAPPAS[0] * s, PUBLISHED_KAPPAS[1] * s)),
    )
    if settings.predict:
        return predicted

    encoded = model.encode_prompts(prompts, settings.max_tokens)
    trials = Trials(encoded, unit_shifts(subject.directions), settings.sampling)
    yield from (climb(trials) if settings.kappas is None else trials.run(dict.fromkeys([0.0, *settings.kappas], 1)))
    if settings.fine:
        yield from refine(trials)

    budget = _budget(trials, s)
    tones = None if subject.judge is None else trials.judged(model.tokenizer, subject.judge)
    gains = -tones if tones is not None and subject.negative else tones
    wished, basis = gentlest(trials.kappas, gains, budget.kappa)
    kappa, holds = yield from checked_at_length(trials, wished, model.shape.context)
    return predicted.model_copy(
        update={
            **_boundaries(trials),
            "budget": budget,
            "recommended": Recommended(alpha=kappa * s, kappa=kappa, basis=basis, holds_on_long_replies=holds),
            "prompted": _prompted(model, subject, prompts, settings),
            "thinking": _thinks(model, trials),
            "curve": _curve(model, trials, tones, s),
        }
    )


def _prompted(
    model: Model, subject: Subject, prompts: Mapping[str, Prompt], settings: SweepSettings
) -> Prompted | None:
    if not (subject.instruction and subject.judge):
        return None
    # The curve is worth keeping even where the instruction leaves a prompt no room.
    with suppress(DlmError):
        return prompted(model, prompts, subject.instruction, settings.sampling, subject.judge)
    return None


def _budget(trials: Trials, s: float) -> Budget:
    limit, kappa = first_limit(trials)
    if math.isinf(kappa):
        limit, kappa = "range", trials.kappas[-1]
    return Budget.model_validate({"alpha": kappa * s, "kappa": kappa, "limited_by": limit})


def _boundaries(trials: Trials) -> dict[str, float | Interval | None]:
    resamples = resampled_nll(trials)
    found: dict[str, float | Interval | None] = {}
    for tau in (2, 3):
        found[f"kappa_tau{tau}"] = within_range(boundary(trials, tau))
        if len(trials.prompts) > 1:
            found[f"kappa_tau{tau}_interval"] = interval(nll_boundary(trials.kappas, resamples, tau))
    return found


def _curve(model: Model, trials: Trials, tones: Floats | None, s: float) -> list[Point]:
    resamples = resampled_nll(trials)
    return [
        Point(
            alpha=kappa * s,
            kappa=kappa,
            nll=trial.nll,
            nll_interval=interval(resamples[:, index]),
            tone=None if tones is None else tones[index].mean(),
            repetition=trial.repetition,
            early_stops=trial.early_stops,
            replies=len(trial.replies),
            sample=model.tokenizer.decode(trial.replies[0].tokens),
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
