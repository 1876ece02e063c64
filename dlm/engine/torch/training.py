"""A steering vector as the only parameters of a frozen model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import DynamicCache

from dlm.checkpoints.tokenizer import Passage, shared_length
from dlm.datatypes import Floats, Ints
from dlm.engine.backend import Taps
from dlm.engine.blocks import Block, tapped
from dlm.engine.model import Model
from dlm.engine.torch.blocks import find_blocks, hook
from dlm.engine.torch.prepacking import forget_transposes

# A longer pass keeps only each block's input, and computes the block again on the way back.
KEPT_TOKENS = 1024
MOMENTA = (0.8, 0.99)


class TorchTrainer:
    def __init__(self, model: Model, units: Mapping[int, float]) -> None:
        """An entry of 1 in the parameters adds `units[N]` to that entry of layer N."""
        backend: Any = model.backend
        self._module, self._ops, self._shares_prefixes = backend.module, backend.ops, model.packs
        self._cache_argument = backend.cache_argument
        self._layers, self._units = list(units), self._ops.array(np.array([*units.values()]))[:, None]
        self._parameters = torch.zeros(len(units), model.shape.width, device=self._module.device, requires_grad=True)
        self._optimiser = torch.optim.Adam([self._parameters], betas=MOMENTA)

    @property
    def shifts(self) -> dict[int, Floats]:
        return dict(zip(self._layers, self._ops.numpy(self._parameters * self._units), strict=True))

    def array(self, values: Floats) -> Any:
        return self._ops.array(values)

    def logprobs(self, passages: Sequence[Passage], asked: Sequence[Ints], sign: int, learning: bool) -> list[Any]:
        rows = list(dict.fromkeys(tuple(passage.ids[:-1]) for passage in passages))
        places = [
            (rows.index(tuple(passage.ids[:-1])), position)
            for passage in passages
            for position in range(passage.start - 1, len(passage.ids) - 1)
        ]
        with torch.set_grad_enabled(learning):
            logprobs = self._logits(rows, np.array(places), sign).float().log_softmax(-1)
            found = logprobs.gather(-1, self._ops.array(np.concatenate(asked)).to(logprobs.device))
            return list(found.to(self._module.device).split([len(each) for each in asked]))

    def step(self, rate: float) -> None:
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.step()
        self._optimiser.zero_grad()

    def close(self) -> None:
        forget_transposes(self._module)

    def _logits(self, rows: Sequence[Sequence[int]], places: Ints, sign: int) -> Any:
        """At each place, which is a row and a position. Padding follows a row's end, so it needs no mask."""
        longest, shared = max(map(len, rows)), 0
        if self._shares_prefixes and len(rows) > 1:
            shared = reduce(min, (shared_length(rows[0], row) for row in rows), int(places[:, 1].min()))
        recompute = shared + len(rows) * (longest - shared) > KEPT_TOKENS
        shifts = zip(self._layers, sign * self._parameters * self._units, strict=True)
        taps = {layer: partial(self._ops.add, shift=shift) for layer, shift in shifts}
        cached: dict[str, Any] = {"use_cache": False}
        if shared := 0 if recompute else shared:
            cached = {"use_cache": True, self._cache_argument: DynamicCache(config=self._module.config)}
            with self._steered(taps, np.zeros((1, 2), np.int64), recompute):
                self._module(self._ops.array(np.array([rows[0][:shared]])), **cached)
            cached[self._cache_argument].batch_repeat_interleave(len(rows))
        tokens = pad_sequence([self._ops.array(np.array(row[shared:])) for row in rows], batch_first=True)
        with self._steered(taps, places - (0, shared), recompute):
            return self._module(tokens, **cached).logits[0]

    @contextmanager
    def _steered(self, taps: Taps, places: Ints, recompute: bool) -> Iterator[None]:
        """The output layer is given only the places of interest."""

        def around(layer: int, block: Block) -> Any:
            return tapped(taps, layer, checkpoint(block, use_reentrant=False) if recompute else block())

        def select(head: Any, inputs: Sequence[Any]) -> Any:
            return inputs[0][places[:, 0], places[:, 1]][None]

        with ExitStack() as undo:
            undo.enter_context(self._module.get_output_embeddings().register_forward_pre_hook(select))
            for layer, block in enumerate(find_blocks(self._module)):
                undo.callback(hook(block, partial(around, layer)))
            yield
