"""Fitting an adapter on the bundled texts."""

from collections.abc import Mapping

from dlm.checkpoints.tokenizer import Passage
from dlm.datatypes import Floats, Progress, silent
from dlm.engine.model import Model
from dlm.engine.request import Steering
from dlm.files.corpora import passages, training_prompts
from dlm.messages import all_under
from dlm.steering.adapting import Faithfulness, Fitted, smallest_faithful, split, steered_chats

CHATS = 32


def fit_adapter(
    model: Model, shifts: Mapping[int, Floats], system: str | None = None, progress: Progress = silent
) -> Fitted:
    """On a model that runs on PyTorch."""
    from dlm.engine.torch.adapter_fit import AdapterFitter

    steering, prompts = Steering(shifts), [*training_prompts().items()][:CHATS]
    texts = {
        "chat": steered_chats(model, steering, all_under(system, dict(prompts[::2])) | dict(prompts[1::2]), progress)
    }
    for kind, written in passages().items():
        texts[kind] = [Passage(model.tokenizer.encode_text(text)[: model.shape.context], 1) for text in written]
    rows, held_out = split(texts, model.shape.context)
    return smallest_faithful(AdapterFitter(model, shifts, rows, progress), Faithfulness(model, steering, held_out))
