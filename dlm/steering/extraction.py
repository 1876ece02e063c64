"""From pairs and a model to a direction at each layer, in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dlm.datatypes import Floats, Progress, silent
from dlm.engine.model import Model
from dlm.engine.reading import read_states
from dlm.errors import DlmError
from dlm.steering.choices import in_own_words, mirrored_groups
from dlm.steering.direction import Method, UnstableSignError, find_direction
from dlm.steering.pairs import Pair
from dlm.steering.pooling import DEFAULT_POOLING, Pooled, Pooling, pooled_sides
from dlm.steering.schema import Direction, Extraction, Scale


@dataclass(frozen=True)
class Differences:
    """Each pair's chosen state less its rejected one."""

    pairs: Sequence[Pair]
    scales: dict[int, Scale]
    states: Floats
    """`[layers, pairs, width]`, with NaN where a side has only sinks."""
    length_gaps: Floats
    same_difference: tuple[str, str] | None
    unused: frozenset[int] = frozenset()

    def without(self, pairs: Sequence[Pair]) -> "Differences":
        """And without their copies."""
        texts = {str(side) for pair in pairs for side in pair.sides}
        unused = {at for at, pair in enumerate(self.pairs) if {*map(str, pair.sides)} <= texts}
        return replace(self, unused=frozenset(unused))

    def direction(self, layer: int, method: Method) -> Direction:
        stack = np.nan_to_num(self.states[[*self.scales].index(layer)])
        used = [at for at in range(len(self.pairs)) if at not in self.unused]
        fitted = stack[used]
        for group, mirror in mirrored_groups([self.pairs[at] for at in used]):
            # What the two groups do not share is the answer itself, such as Yes against No.
            answer = (fitted[group].mean(axis=0) - fitted[mirror].mean(axis=0)) / 2
            fitted[group] -= answer
            fitted[mirror] += answer
        found, agreement = find_direction(fitted, method, layer), np.zeros(len(self.pairs))
        agreement[used] = found.agreement
        return found.model_copy(update={"scale_clean": self.scales[layer].scale_clean, "agreement": agreement.tolist()})

    def extraction(self, method: Method, skip_unstable: bool) -> Extraction:
        directions, unstable = [], {}
        for layer in self.scales:
            try:
                directions.append(self.direction(layer, method))
            except UnstableSignError as error:
                unstable[layer] = error.at(f"layer {layer}")
        if unstable and not (skip_unstable and directions):
            raise next(iter(unstable.values()))
        return Extraction(
            n_pairs=len(self.pairs),
            directions=directions,
            method=method,
            unstable_layers=list(unstable),
            sink_pairs=np.flatnonzero(np.isnan(self.states[..., 0]).any(axis=0)).tolist(),
            same_difference=self.same_difference,
            length_gap=self.length_gaps.mean(),
        )


def extract(
    model: Model,
    pairs: Sequence[Pair],
    scales: dict[int, Scale],
    method: Method = "svd",
    pooling: Pooling = DEFAULT_POOLING,
    skip_unstable: bool = False,
    progress: Progress = silent,
) -> Extraction:
    """A direction at each layer of `scales`."""
    worded = [in_own_words(pair) for pair in pairs]
    return read_differences(model, worded, scales, pooling, progress).extraction(method, skip_unstable)


def read_differences(
    model: Model, pairs: Sequence[Pair], scales: dict[int, Scale], pooling: Pooling, progress: Progress = silent
) -> Differences:
    if not pairs:
        raise DlmError("there are no pairs", "Give at least one")
    sides = [side for number, pair in enumerate(pairs, 1) for side in _sides(model, pair, number, pooling)]
    states = _pooled_differences(model, sides, scales, progress)
    if np.isnan(states[..., 0]).all(axis=1).any():
        raise DlmError("every pair has a reply of only attention-sink tokens", "Give each reply a few words")
    lengths = np.array([len(side.passage.ids) - side.passage.start for side in sides], float)
    return Differences(pairs, scales, states, lengths[::2] - lengths[1::2], _same_difference(model, sides))


def _same_difference(model: Model, sides: Sequence[Pooled]) -> tuple[str, str] | None:
    read = [tuple(side.passage.ids[side.passage.start + at] for at in side.positions) for side in sides]
    if len(sides) < 4 or len({*read[::2]}) > 1 or len({*read[1::2]}) > 1:
        return None
    # Pairs that end before any reply are all read on one token, and differ in what came before it.
    if read[0] == read[1] and len({tuple(side.passage.ids) for side in sides}) > 2:
        return None
    return model.tokenizer.decode(read[0]), model.tokenizer.decode(read[1])


def _sides(model: Model, pair: Pair, number: int, pooling: Pooling) -> Sequence[Pooled]:
    try:
        return pooled_sides(model.tokenizer, pair, pooling, lambda tokens: model.require_room(tokens, "the pair"))
    except DlmError as error:
        raise error.at(pair.source or f"pair {number}") from error


def _pooled_differences(model: Model, sides: Sequence[Pooled], scales: dict[int, Scale], progress: Progress) -> Floats:
    """`[layers, pairs, width]`, from sides that alternate chosen and rejected."""
    differences = np.zeros((len(scales), len(sides) // 2, model.shape.width), np.float32)
    needed = [side.request for side in sides]
    for done, (index, states) in enumerate(read_states(model, needed, list(scales)), 1):
        pair, is_rejected = divmod(index, 2)
        # Equal texts in different batches differ by rounding, which must not pass for a direction.
        if sides[2 * pair] != sides[2 * pair + 1]:
            positions = np.array(sides[index].positions)
            pooled = _pooled(states[:, positions - positions[0]], list(scales.values()))
            differences[:, pair] += -pooled if is_rejected else pooled
        progress("Reading pairs", done // 2, len(sides) // 2)
    return differences


def _pooled(states: Floats, scales: Sequence[Scale]) -> Floats:
    """NaN at a layer where every token is a sink, whose state would drown all the other pairs."""
    kept = ~np.array([scale.is_sink(layer) for scale, layer in zip(scales, states, strict=True)], bool)[..., None]
    counts = kept.sum(axis=1).astype(np.float32)
    return np.asarray(states.sum(axis=1, where=kept) / np.where(counts, counts, np.nan))
