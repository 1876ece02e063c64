"""Training a vector, which takes gradients and so PyTorch."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

from dlm.datatypes import Progress
from dlm.engine.loading import load_model
from dlm.engine.model import Model
from dlm.errors import DlmError
from dlm.files.corpora import training_prompts
from dlm.steering.choices import coupled
from dlm.steering.distillation import Demonstration, Distillation
from dlm.steering.jobs.pair_sets import PairSet
from dlm.steering.pairs import has_short_answers
from dlm.steering.preference import Preference, ShortAnswers, sides_of
from dlm.steering.schema import Scale
from dlm.steering.teacher import own_replies
from dlm.steering.training import Trained, train

FEWEST_PAIRS, MOST_PAIRS = 8, 1024
ANCHOR_PROMPTS, ANCHOR_TOKENS = 50, 32


def require_trainable(pair_set: PairSet) -> None:
    if all(pair.shares_its_reply for pair in pair_set.pairs):
        raise DlmError(
            "these pairs share their replies, so there is no preference to train on",
            "Give the two instructions with --instructions, or use --method svd",
        )
    if (count := len({str(pair.sides) for pair in pair_set.pairs})) < FEWEST_PAIRS:
        raise DlmError(
            f"training needs {FEWEST_PAIRS} different pairs or more, and there are {count}",
            "Give more, or use --method svd",
        )


def trained(model: Model, pair_set: PairSet, scales: Mapping[int, Scale], progress: Progress) -> Trained:
    from dlm.engine.torch.training import TorchTrainer

    require_trainable(pair_set)
    parts, units = pair_set.split, {layer: scale.sigma_med for layer, scale in scales.items()}
    with closing(TorchTrainer(_differentiable(model), units)) as trainer:
        if lesson := pair_set.lesson:
            checking, testing = ({pair.source for pair in part} for part in (parts.validation, parts.test))
            examples = [each for place, each in lesson.demonstrations if place not in checking | testing]
            held_out = [each for place, each in lesson.demonstrations if place in checking]
            return train(trainer, Distillation(), examples, held_out, scales, progress)
        if all(side == other for side, other in (pair.sides for pair in parts.fitted)):
            raise DlmError("chosen and rejected are the same in every pair", "Give pairs whose two sides differ")
        fitted, validation = parts.fitted[:MOST_PAIRS], parts.validation
        if has_short_answers(pair_set.pairs):
            couples, checks = ([sides_of(model, each) for each in coupled(part)] for part in (fitted, validation))
            return train(trainer, ShortAnswers(), couples, checks, scales, progress)
        objective = Preference(_anchors(model, progress))
        return train(trainer, objective, sides_of(model, fitted), sides_of(model, validation), scales, progress)


def _anchors(model: Model, progress: Progress) -> list[Demonstration]:
    prompts = dict([*training_prompts().items()][:ANCHOR_PROMPTS])
    return own_replies(model, prompts, ANCHOR_TOKENS, progress)


def _differentiable(model: Model) -> Model:
    """On PyTorch, and not in float16, whose gradients underflow."""
    identity = model.identity
    if identity.backend == "torch" and identity.dtype != "float16":
        return model
    device = model.runtime.device if identity.backend == "torch" else None
    dtype = "float32" if identity.dtype == "float16" else identity.dtype
    return load_model(model.name, replace(model.runtime, backend="torch", device=device, dtype=dtype))
