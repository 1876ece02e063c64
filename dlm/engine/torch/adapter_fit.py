"""Fitting a LoRA adapter to do what a steering vector does, by least squares within one forward pass.

Each projection is fitted as the pass reaches it, and its change is applied at once. So later projections see the
errors of earlier ones, and make up for them.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from dlm.checkpoints.adapters import Adapter, LowRank
from dlm.datatypes import Floats, Ints, Progress
from dlm.engine.adapted import hooked
from dlm.engine.blocks import Block
from dlm.engine.model import Model
from dlm.engine.torch.blocks import hook
from dlm.engine.torch.projections import Projection, find_projections

RIDGE_BY_INPUT = 0.03
# A norm shrinks the rest of an output to make room for what is added, by half the square of that step.
LARGEST_STEP = 0.3
# An entry whose weight in a norm is below this share of a typical one is not worth the step that it would take.
SMALL_WEIGHT = 0.3


class AdapterFitter:
    def __init__(self, model: Model, shifts: Mapping[int, Floats], rows: Ints, progress: Progress) -> None:
        self._model, self._rows, self._progress = model, rows, progress
        self._shifts = {layer: model.backend.ops.array(shift) for layer, shift in shifts.items()}
        self._projections = find_projections(model)

    def __call__(self, rank: int, with_readers: bool, correcting_blocks: int) -> Adapter:
        """Writers add the vector to the stream. Readers get the outputs that they have in a steered twin."""
        if not with_readers and any(each.norm for block in self._projections for each in block):
            return Adapter({})
        first, last = min(self._shifts), min(max(self._shifts) + correcting_blocks, self._model.shape.layers - 1)
        fit, stand_ins = _Pass(rank, len(self._rows) if with_readers else None), []
        taps = {layer: partial(self._end_block, fit, layer, last) for layer in range(last + 1)}
        for layer in range(first, last + 1):
            projections = self._projections[layer]
            if not with_readers:
                enders = [each for each in projections if each.ends_the_block]
                projections = enders or [each for each in projections if each.gain]
            for each in projections:
                if each.ends_the_block or (layer > first and (each.gain or each.reads_the_stream)):
                    shift = self._shifts.get(layer, 0) if each.ends_the_block else 0
                    stand_ins.append((each.module, partial(fit.project, each, shift)))
        if stand_ins:
            tokens = self._model.backend.ops.array(np.tile(self._rows, (1 + with_readers, 1)))
            with hooked(stand_ins, hook):
                self._model.backend.run(tokens, None, taps, last)
        return Adapter(fit.changes)

    def _end_block(self, fit: "_Pass", layer: int, last: int, hidden: Any) -> Any:
        self._progress("Fitting the adapter", layer + 1, last + 1)
        if layer in self._shifts:
            if not any(each.ends_the_block for each in self._projections[layer]):
                fit.owed = fit.owed + self._shifts[layer]
            if fit.twin_from:
                hidden[fit.twin_from :] += self._shifts[layer].to(hidden.device)
        return hidden


class _Pass:
    def __init__(self, rank: int, twin_from: int | None) -> None:
        self._rank, self.twin_from = rank, twin_from
        self.changes: dict[str, LowRank] = {}
        self.owed: Any = 0
        """What each token's residual stream still lacks."""
        self._ridge: _Ridge | None = None

    def project(self, projection: Projection, shift: Any, call: Block) -> Any:
        inputs, outputs = call.args[-1], call()
        own = outputs[: self.twin_from]
        meant = outputs[self.twin_from :] if self.twin_from else own.clone()
        wanted, owed = (meant - own).float(), self.owed + shift
        if projection.gain:
            wanted += _payment(projection, meant, owed)
        if not (self._ridge and self._ridge.source is inputs):
            self._ridge = _Ridge(inputs, self.twin_from)
        up = _main_directions(wanted.flatten(0, -2), self._rank)
        down = self._ridge.solve(wanted.flatten(0, -2) @ up)
        own += inputs[: self.twin_from].float() @ down @ up.T
        if projection.gain:
            self.owed = owed + projection.written(meant) - projection.written(own)
        # Servers may hold both matrices in 16 bits, so neither is to be much smaller than the other.
        balance = down.norm(dim=0).clamp(min=1e-12).sqrt()
        self.changes[projection.name] = LowRank((down / balance).T.numpy(force=True), (up * balance).numpy(force=True))
        return outputs


def _payment(projection: Projection, outputs: Any, owed: Any) -> Any:
    """The change of a writer's outputs that adds what is owed to the stream, or as much as a norm lets through."""
    if not projection.norm:
        return owed / projection.gain
    weights = projection.written(torch.ones_like(outputs[0, 0]))
    step = owed * weights / (weights**2 + SMALL_WEIGHT**2 * (weights**2).mean())
    return step * (LARGEST_STEP / _rms(step).median()).clamp(max=1) * _rms(outputs.float())


def _rms(values: Any) -> Any:
    return (values**2).mean(-1, keepdim=True).sqrt()


class _Ridge:
    """Ridge regression on one set of inputs, which several projections may share."""

    def __init__(self, source: Any, rows: int | None) -> None:
        self.source, inputs = source, source[:rows].flatten(0, -2).float()
        self._sizes = inputs.abs().mean(0).clamp(min=1e-12)
        self._inputs = inputs / self._sizes
        gram = self._inputs.T @ self._inputs
        gram.diagonal().mul_(1 + 1e-5).add_(RIDGE_BY_INPUT * len(gram))
        self._factor = torch.linalg.cholesky(gram.cpu().double())

    def solve(self, targets: Any) -> Any:
        weights = torch.cholesky_solve((self._inputs.T @ targets).cpu().double(), self._factor)
        return weights.float().to(targets.device) / self._sizes[:, None]


def _main_directions(wanted: Any, rank: int) -> Any:
    """`[outputs, rank]`. No token counts for more than a typical one, since attention sinks are huge."""
    norms = wanted.norm(dim=1, keepdim=True)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        directions = torch.svd_lowrank((wanted / norms.clamp(min=norms.median() + 1e-12)).cpu(), rank + 4)[2][:, :rank]
    return torch.nn.functional.pad(directions, (0, rank - directions.shape[1])).to(wanted.device)
