"""The check, at load, that hooking this architecture does what dlm relies on."""

from dataclasses import replace
from functools import partial

import numpy as np

from dlm.datatypes import Floats, Ints
from dlm.engine.backend import Array
from dlm.engine.batch import Batch
from dlm.engine.model import Model
from dlm.errors import DlmError, summarise

# Loose enough for bfloat16 on logits as large as GPT-2's. A wrong cache or a skipped step falls far below.
MIN_CORRELATION = 0.98


def self_checked(model: Model) -> Model:
    """The model, marked with whether its rows can fork. An architecture that fails is refused."""
    ids = model.tokenizer.encode_text("It was late when the last train left.", start_token=False)
    tokens = np.resize(ids, (2, 5))
    try:
        plain, size = _hooks_fire_once(model, tokens)
        try:
            _batch_matches(model, tokens, plain, size)
        except (RuntimeError, ValueError, IndexError):
            # Blocks that share a cache or an input across layers need the same rows all the way up.
            model = replace(model, forks=False)
            _batch_matches(model, tokens, plain, size)
    except (RuntimeError, ValueError, IndexError, TypeError, AttributeError) as error:
        raise DlmError(
            f"the {model.identity.model_type} architecture cannot be hooked on {model.identity.backend} "
            f"({summarise(error)})",
            "Try the other --backend, or another model",
        ) from error
    return model


def _hooks_fire_once(model: Model, tokens: Ints) -> tuple[Floats, float]:
    """The last position's logits from a plain pass, and the size of a state at the layer to be steered."""
    calls: list[tuple[int, Array]] = []

    def note(layer: int, hidden: Array) -> Array:
        calls.append((layer, hidden))
        return hidden

    layers, ops = range(model.shape.layers), model.backend.ops
    taps = {layer: partial(note, layer) for layer in layers}
    logits = ops.numpy(model.backend.plain_logits(ops.array(tokens), taps))
    expected = [(layer, (*tokens.shape, model.shape.width)) for layer in layers]
    if [(layer, tuple(hidden.shape)) for layer, hidden in calls] != expected:
        raise ValueError("its blocks do not each run once on one residual stream")
    if not np.isfinite(logits).all():
        raise model.non_finite()
    return logits[:, -1], float(ops.numpy(calls[_steered_layer(model)][1])[:, -1].std())


def _batch_matches(model: Model, tokens: Ints, plain: Floats, size: float) -> None:
    backend, top = model.backend, model.shape.layers - 1
    shift = np.zeros((3, model.shape.width), np.float32)
    shift[2] = np.random.default_rng(0).normal(0, size, model.shape.width)
    batch = Batch(model, 3, tokens.shape[1], {_steered_layer(model): shift})
    for chunk in (slice(0, 2), slice(2, 4), slice(4, 5)):
        result = batch.advance(np.arange(3), tokens[[0, 1, 1], chunk], [top])
    logits = backend.ops.numpy(backend.logits(result.states[top][:, -1]))[result.slots[top]]
    if not all(np.corrcoef(logits[row], plain[row])[0, 1] >= MIN_CORRELATION for row in (0, 1)):
        raise ValueError("its cached passes differ from a plain one")
    if np.allclose(logits[1], logits[2]):
        raise ValueError("steering does not move its logits")


def _steered_layer(model: Model) -> int:
    return max(model.shape.layers - 2, 0)
