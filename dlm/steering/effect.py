"""What a direction does for its trait at a fixed cost in fluency. Layers and poolings are compared by this."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from dlm.datatypes import Progress, silent
from dlm.engine.model import Model
from dlm.engine.request import Sampling
from dlm.messages import Prompt
from dlm.steering.damage import DamageMeter
from dlm.steering.direction import unit_shifts
from dlm.steering.judge import Judge
from dlm.steering.limits import boundary, first_limit
from dlm.steering.schema import Direction
from dlm.steering.searches import Search, run_together
from dlm.steering.trials import Trials

# Half of the budget's rise in NLL: about where a shipped vector works.
COST_TAU = math.sqrt(2)
WAVES = ((0.0, 0.3, 0.55), (0.85,), (1.3,), (2.0,), (3.2,))
SAMPLING = Sampling(max_tokens=24, temperature=0.7, clean_nll=True)


def swings(
    model: Model,
    candidates: Sequence[Direction],
    prompts: Mapping[str, Prompt],
    judge: Judge,
    progress: Progress = silent,
) -> list[float]:
    """For each direction, the judge's score when steered toward it less that when steered away, at equal cost."""
    encoded = model.encode_prompts(prompts, SAMPLING.max_tokens)
    trials = [
        Trials(encoded, {layer: sign * unit for layer, unit in unit_shifts([found]).items()}, SAMPLING)
        for found in candidates
        for sign in (1, -1)
    ]
    meter, asked = DamageMeter(model, encoded), [*prompts.values()]
    affordable = dict(run_together(model, [_affordable(each, meter) for each in trials], progress))
    scores = [
        np.interp(affordable[index], each.kappas, judge.score(each.transcripts(model.tokenizer, asked)).mean(axis=1))
        for index, each in enumerate(trials)
    ]
    return [judge.sign * float(toward - away) for toward, away in zip(scores[::2], scores[1::2], strict=True)]


def _affordable(trials: Trials, meter: DamageMeter) -> Search[float]:
    for wave in WAVES:
        yield from trials.run(dict.fromkeys(wave, 1))
        if (limit := min(boundary(trials, COST_TAU), first_limit(trials, meter)[1])) < trials.kappas[-1]:
            break
    return limit
