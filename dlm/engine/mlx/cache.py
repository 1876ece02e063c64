"""mlx-lm's caches, as the engine uses them."""

import sys
from typing import Any

import mlx.core as mx
from mlx.utils import tree_map
from mlx_lm.models.base import scaled_dot_product_attention
from mlx_lm.models.cache import KVCache, RotatingKVCache, make_prompt_cache

from dlm.datatypes import Ints
from dlm.engine.attention import PackedAttention


class MlxCache:
    def __init__(self, module: Any, length: int) -> None:
        self.inner = make_prompt_cache(module)
        for layer in self.inner:
            layer.step = length  # Reserve the whole length at once, and no more.

    @property
    def nbytes(self) -> int:
        return sum(layer.nbytes for layer in self.inner)

    def reorder(self, layers: range, parents: Ints) -> None:
        rows = mx.array(parents)
        for layer in self.inner[layers.start : layers.stop]:
            layer.state = tree_map(lambda part: part[rows] if isinstance(part, mx.array) else part, layer.state)


class PackedCache:
    """One layer's cache in a packed pass. Each token is a row with its own offset, which mlx-lm's RoPE allows."""

    def __init__(self, attention: PackedAttention, layer: int) -> None:
        self.attention, self.layer, self.offset = attention, layer, attention.positions

    def make_mask(self, tokens: int, window_size: int | None = None, **options: Any) -> int | None:
        """The window goes to the layers in place of a mask."""
        return window_size

    def update_and_fetch(self, keys: Any, values: Any) -> tuple["PackedCache", "PackedCache"]:
        self.attention.store(self.layer, keys[:, :, 0], values[:, :, 0])
        return self, self


def may_pack(module: Any) -> bool:
    caches = make_prompt_cache(module)
    return len(caches) == len(module.layers) and all(type(each) in (KVCache, RotatingKVCache) for each in caches)


def route_attention(module: Any) -> None:
    """mlx-lm has no registry of kernels: each model's file imports the stock one by name."""
    for source in {sys.modules.get(type(part).__module__) for part in module.modules()}:
        if getattr(source, "scaled_dot_product_attention", None) is scaled_dot_product_attention:
            vars(source)["scaled_dot_product_attention"] = _attend


def _attend(queries: Any, keys: Any, values: Any, cache: Any, scale: float, mask: Any, sinks: Any = None) -> Any:
    if not isinstance(keys, PackedCache):
        return scaled_dot_product_attention(queries, keys, values, cache, scale, mask, sinks)
    if sinks is not None:
        raise ValueError("packed attention has no sinks")
    return keys.attention.attend(keys.layer, queries[:, :, 0], scale, mask)[:, :, None]
