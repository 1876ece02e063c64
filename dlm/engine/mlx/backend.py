"""The MLX back end, on mlx-lm's own model classes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import mlx.core as mx

from dlm.engine.attention import PackedAttention
from dlm.engine.backend import Array
from dlm.engine.blocks import Block, HookedBackend
from dlm.engine.hardware import Hardware, host_memory
from dlm.engine.mlx.cache import MlxCache, PackedCache, may_pack, route_attention
from dlm.engine.mlx.loading import load_module
from dlm.engine.mlx.ops import MlxOps
from dlm.engine.placement import Placement
from dlm.errors import DlmError


class MlxBackend(HookedBackend):
    def __init__(self, placement: Placement) -> None:
        mx.set_default_device(getattr(mx, placement.hardware.device))
        self.module = load_module(placement)
        self._dtype = getattr(mx, placement.dtype)
        self.ops = MlxOps()
        self.capacity = placement.capacity
        self.may_pack = may_pack(self.module)
        route_attention(self.module)
        super().__init__(self.module.layers, hook)

    @staticmethod
    def hardware(device: str | None) -> Hardware:
        has_gpu = mx.is_available(mx.gpu)
        name = device or ("gpu" if has_gpu else "cpu")
        if name != "cpu" and not (name == "gpu" and has_gpu):
            raise DlmError(f"MLX cannot use the device {name}", "Leave --device out, or pass --backend torch")
        if name == "gpu":
            # macOS lends the GPU about two thirds of the memory.
            return Hardware(name, host_memory() * 2 // 3, frozenset({"float16", "bfloat16"}))
        return Hardware(name, host_memory(), frozenset())

    def settings(self) -> list[Any]:
        parts = self.module.modules()
        return [*parts, *(part.args for part in parts if hasattr(part, "args"))]

    def new_cache(self, rows: Sequence[int], length: int) -> MlxCache:
        return MlxCache(self.module, length)

    def release_memory(self) -> None:
        mx.clear_cache()

    def call_model(self, tokens: Array, cache: MlxCache | PackedAttention | None) -> Array:
        if isinstance(cache, PackedAttention):
            return self.module(tokens, cache=[PackedCache(cache, layer) for layer in range(self._depth)])
        return self.module(tokens, cache=cache and cache.inner).astype(mx.float32)

    def logits(self, hidden: Array) -> Array:
        return super().logits(hidden.astype(self._dtype))


def hook(block: Any, around: Callable[[Block], Any]) -> Callable[[], None]:
    """Only a subclass works: `model.layers` is often a copy, and `__call__` set on an instance is ignored."""
    original = type(block)

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return around(partial(original.__call__, self, *args, **kwargs))

    object.__setattr__(block, "__class__", type(original.__name__, (original,), {"__call__": call}))
    return lambda: object.__setattr__(block, "__class__", original)
