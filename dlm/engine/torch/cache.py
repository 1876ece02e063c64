"""The caches that transformers is given: one that reorders in place, and one for packed passes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from dlm.datatypes import Ints
from dlm.engine.attention import PackedAttention
from dlm.engine.torch.ops import sent

PACKED = "dlm_packed"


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
    def __init__(self, config: Any, device: torch.device, rows: Sequence[int], length: int) -> None:
        self._device = device
        self.inner = DynamicCache(config=config)
        self.inner.layers = [
            _ReservedLayer(count, length) if type(layer) is DynamicLayer else layer
            for layer, count in zip(self.inner.layers, rows, strict=False)
        ]

    @property
    def nbytes(self) -> int:
        held = tree_leaves([vars(layer) for layer in self.inner.layers])
        return sum(each.nbytes for each in held if isinstance(each, torch.Tensor))

    @torch.inference_mode()
    def reorder(self, layers: range, parents: Ints) -> None:
        moved = np.flatnonzero(parents != np.arange(len(parents)))
        for layer in self.inner.layers[layers.start : layers.stop]:
            if not isinstance(layer, _ReservedLayer):
                layer.reorder_cache(sent(parents, self._device))
            elif len(moved):
                layer.copy_rows(parents[moved], moved)


class PackedCache(DynamicCache):  # type: ignore[misc]
    """The cache of a packed pass, in which each token is a row. In place of keys it returns where they went."""

    def __init__(self, attention: PackedAttention) -> None:
        super().__init__()
        self._attention = attention

    def update(self, keys: torch.Tensor, values: torch.Tensor, layer_idx: int, *args: Any, **kwargs: Any) -> Any:
        # A CPU reads the pool in place, by a sparse product that takes only float32.
        self._attention.store(layer_idx, *(x[:, :, 0].float() if x.is_cpu else x[:, :, 0] for x in (keys, values)))
        return (partial(self._attention.attend, layer_idx),) * 2


def may_pack(config: Any) -> bool:
    """Whether every layer is plain causal attention, in which no row's position changes another's."""
    rope = getattr(config, "rope_parameters", None) or {}
    return (
        config._attn_implementation == "sdpa"
        and all(
            type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in DynamicCache(config=config).layers
        )
        and not getattr(config, "attention_chunk_size", None)
        and rope.get("rope_type") != "longrope"  # The longest row of a pass chooses its frequencies.
    )


@contextmanager
def packed_attention(config: Any) -> Iterator[None]:
    stock, config._attn_implementation = config._attn_implementation, PACKED
    try:
        yield
    finally:
        config._attn_implementation = stock


def _attend(module: Any, query: Any, attend: Any, values: Any, window: Any, **options: Any) -> Any:
    if any(options.get(name) is not None for name in ("position_bias", "softcap", "s_aux")):
        raise ValueError("packed attention has no bias, cap or sinks")
    return attend(query[:, :, 0], options.get("scaling") or query.shape[-1] ** -0.5, window)[:, None], None


AttentionInterface.register(PACKED, _attend)
# The window goes to the layers in place of a mask.
AttentionMaskInterface.register(PACKED, lambda *args, local_size=None, **options: local_size)
