"""A transformers cache that grows and reorders in place."""

from typing import Any

import numpy as np
import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from dlm.datatypes import Ints
from dlm.engine.torch.ops import sent


class _ReservedLayer(DynamicLayer):  # type: ignore[misc]
    """Full attention's keys and values in memory reserved once. The stock layer copies them at every token."""

    def __init__(self, rows: int, length: int) -> None:
        super().__init__()
        self._rows, self._length, self._filled = rows, length, 0
        self._stores: list[torch.Tensor] = []

    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if not self._stores:
            self.lazy_initialization(keys, values)
            self._stores = [x.new_empty(self._rows, x.shape[1], self._length, x.shape[3]) for x in (keys, values)]
        start, self._filled = self._filled, self._filled + keys.shape[2]
        for store, new in zip(self._stores, (keys, values), strict=True):
            store[: len(new), :, start : self._filled] = new
        self.keys, self.values = (store[: len(keys), :, : self._filled] for store in self._stores)
        return self.keys, self.values

    def copy_rows(self, sources: Ints, targets: Ints) -> None:
        for store in self._stores:
            filled = store[:, :, : self._filled]
            filled.index_copy_(0, sent(targets, store.device), filled.index_select(0, sent(sources, store.device)))


class TorchCache:
    def __init__(self, config: Any, device: torch.device, rows: int, length: int) -> None:
        self._device = device
        self.inner = DynamicCache(config=config)
        self.inner.layers = [
            _ReservedLayer(rows, length) if type(layer) is DynamicLayer else layer for layer in self.inner.layers
        ]

    @torch.inference_mode()
    def reorder(self, layers: range, parents: Ints) -> None:
        moved = np.flatnonzero(parents != np.arange(len(parents)))
        for layer in self.inner.layers[layers.start : layers.stop]:
            if not isinstance(layer, _ReservedLayer):
                layer.reorder_cache(sent(parents, self._device))
            elif len(moved):
                layer.copy_rows(parents[moved], moved)
