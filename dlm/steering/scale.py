"""The size of a layer's clean activations, which makes strengths comparable between models."""

from collections.abc import Sequence

import numpy as np

from dlm.datatypes import Flags, Floats
from dlm.engine.model import Model
from dlm.engine.reading import read_states
from dlm.engine.request import Request
from dlm.errors import DlmError
from dlm.steering.schema import SINK_NORM_RATIO, Scale


def measure_scales(model: Model, texts: Sequence[str], layers: Sequence[int]) -> dict[int, Scale]:
    requests = [Request(tuple(model.tokenizer.encode_text(text)[: model.shape.context])) for text in texts]
    by_text = [states for _, states in sorted(read_states(model, requests, layers), key=lambda item: item[0])]
    is_first = np.concatenate([np.arange(len(request.tokens)) == 0 for request in requests])
    return {
        layer: _scale_of(np.concatenate([states[index] for states in by_text]), is_first)
        for index, layer in enumerate(layers)
    }


def _scale_of(states: Floats, is_first: Flags) -> Scale:
    states = states.astype(np.float64)
    norms = np.linalg.norm(states, axis=1)
    clean = ~is_first & (norms <= SINK_NORM_RATIO * np.median(norms))
    sigma, root_width = np.median(states[clean].std(axis=0)), np.sqrt(states.shape[1])
    if not sigma > 0:
        raise DlmError("the model's activations do not vary with the text", "Check its weights")
    return Scale(
        sigma_med=sigma,
        scale_clean=sigma * root_width,
        full_norm=norms[clean].mean(),
        scale_with_sinks=np.median(states.std(axis=0)) * root_width,
    )
