"""From pairs and a model to a direction at each layer, in one pass."""

from collections.abc import Sequence

import numpy as np

from dlm.errors import DlmError
from dlm.models.protocol import Model
from dlm.models.reading import read_states
from dlm.models.tokenizer import Passage
from dlm.steering.direction import Direction, Method, UnstableSignError, find_direction
from dlm.steering.pairs import Pair
from dlm.steering.scale import Scale
from dlm.values import Floats, Progress, Value, silent


class Extraction(Value):
    n_pairs: int
    directions: list[Direction]
    unstable_layers: list[int] = []
    """Layers that were asked for and have no direction, since its sign would be unstable."""
    length_gap: float | None = None
    """How many tokens longer the chosen replies are, on average. A large gap makes length part of the trait."""


def extract(
    model: Model,
    pairs: Sequence[Pair],
    scales: dict[int, Scale],
    method: Method = "svd",
    progress: Progress = silent,
) -> Extraction:
    """A direction at each layer of `scales`, from the mean state of each reply's own tokens."""
    if not pairs:
        raise DlmError("there are no pairs", "Give at least one")
    passages = [passage for number, pair in enumerate(pairs, 1) for passage in _passages(model, pair, number)]
    differences = _pooled_differences(model, passages, scales, progress)
    directions, unstable = [], {}
    for (layer, scale), stack in zip(scales.items(), differences, strict=True):
        try:
            found = find_direction(stack, method, layer)
            directions.append(found.model_copy(update={"scale_clean": scale.scale_clean}))
        except UnstableSignError as error:
            unstable[layer] = error.at(f"layer {layer}")
    every_layer = len(scales) == model.shape.layers
    if unstable and not (every_layer and directions):
        raise next(iter(unstable.values()))
    lengths = np.array([len(passage.ids) - passage.start for passage in passages])
    return Extraction(
        n_pairs=len(pairs),
        directions=directions,
        unstable_layers=list(unstable),
        length_gap=np.mean(lengths[::2] - lengths[1::2]),
    )


def _passages(model: Model, pair: Pair, number: int) -> list[Passage]:
    place = pair.source or f"pair {number}"
    try:
        passages = [model.tokenizer.encode_reply(pair.prompt, reply) for reply in (pair.chosen, pair.rejected)]
        for passage in passages:
            model.require_room(len(passage.ids), "the pair")
            if passage.start == len(passage.ids):
                raise DlmError("a reply has no token that the model knows", "Remove the pair")
    except DlmError as error:
        raise error.at(place) from error
    return passages


def _pooled_differences(
    model: Model, passages: Sequence[Passage], scales: dict[int, Scale], progress: Progress
) -> Floats:
    """`[layers, pairs, width]`, from passages that alternate chosen and rejected."""
    differences = np.zeros((len(scales), len(passages) // 2, model.shape.width), np.float32)
    for done, (index, states) in enumerate(read_states(model, passages, list(scales)), 1):
        pair, is_rejected = divmod(index, 2)
        # Equal texts in different batches differ by rounding, which must not pass for a direction.
        if passages[2 * pair].ids != passages[2 * pair + 1].ids:
            differences[:, pair] += (-1 if is_rejected else 1) * _pooled(states, list(scales.values()))
        progress("Reading pairs", done, len(passages))
    return differences


def _pooled(states: Floats, scales: Sequence[Scale]) -> Floats:
    kept = ~np.array([scale.is_sink(layer) for scale, layer in zip(scales, states, strict=True)], bool)
    if not kept.any(axis=1).all():
        raise DlmError("a reply consists only of attention-sink tokens", "Give each reply a few words")
    return np.asarray(states.mean(axis=1, where=kept[..., None]))
