"""Training a vector, which takes gradients and so PyTorch."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

from dlm.datatypes import Progress
from dlm.engine.loading import load_model
from dlm.engine.model import Model
from dlm.errors import DlmError
from dlm.files.corpora import training_prompts
from dlm.steering.choices import balanced
from dlm.steering.distillation import Demonstration, Distillation
from dlm.steering.jobs.pair_sets import PairSet
from dlm.steering.pairs import has_short_answers
from dlm.steering.preference import Preference, sides_of
from dlm.steering.schema import Scale
from dlm.steering.teacher import demonstrations, teach
from dlm.steering.training import Trained, train

FEWEST_PAIRS, MOST_PAIRS = 8, 1024
ANCHOR_PROMPTS, ANCHOR_TOKENS = 50, 32


def require_enough(pair_set: PairSet) -> None:
    if (count := len({str(pair.sides) for pair in pair_set.pairs})) < FEWEST_PAIRS:
        raise DlmError(
            f"training needs {FEWEST_PAIRS} different pairs or more, and there are {count}",
            "Give more, or use --method svd",
        )


def trained(model: Model, pair_set: PairSet, scales: Mapping[int, Scale], progress: Progress) -> Trained:
    from dlm.engine.torch.training import TorchTrainer

    require_enough(pair_set)
    parts, units = pair_set.split, {layer: scale.sigma_med for layer, scale in scales.items()}
    with closing(TorchTrainer(_differentiable(model), units)) as trainer:
        if lesson := pair_set.lesson:
            checking, testing = ({pair.source for pair in part} for part in (parts.validation, parts.test))
            examples = [each for place, each in lesson.demonstrations if place not in checking | testing]
            held_out = [each for place, each in lesson.demonstrations if place in checking]
            return train(trainer, Distillation(), examples, held_out, scales, progress)
        if all(side == other for side, other in (pair.sides for pair in parts.fitted)):
            raise DlmError("chosen and rejected are the same in every pair", "Give pairs whose two sides differ")
        fitted, validation = (sides_of(model, balanced(part[:MOST_PAIRS])) for part in (parts.fitted, parts.validation))
        objective = Preference.of_short_answers if has_short_answers(pair_set.pairs) else Preference
        return train(trainer, objective(_anchors(model, progress)), fitted, validation, scales, progress)


def _anchors(model: Model, progress: Progress) -> list[Demonstration]:
    prompts = dict([*training_prompts().items()][:ANCHOR_PROMPTS])
    return demonstrations(model, prompts, teach(model, prompts, None, ANCHOR_TOKENS, progress), 1, progress)


def _differentiable(model: Model) -> Model:
    """On PyTorch, and not in float16, whose gradients underflow."""
    identity = model.identity
    if identity.backend == "torch" and identity.dtype != "float16":
        return model
    device = model.runtime.device if identity.backend == "torch" else None
    dtype = "float32" if identity.dtype == "float16" else identity.dtype
    return load_model(model.name, replace(model.runtime, backend="torch", device=device, dtype=dtype))
