"""The MLX back end, on mlx-lm's own model classes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx
import psutil

from dlm.checkpoints.checkpoint import Checkpoint
from dlm.engine.backend import Array
from dlm.engine.blocks import HookedBackend
from dlm.engine.hardware import Hardware
from dlm.engine.mlx.cache import MlxCache
from dlm.engine.mlx.loading import load_module
from dlm.engine.mlx.ops import MlxOps
from dlm.engine.quantising import rounded
from dlm.errors import DlmError


class MlxBackend(HookedBackend):
    def __init__(
        self, checkpoint: Checkpoint, hardware: Hardware, dtype: str, trust_remote_code: bool, weight_bits: int | None
    ) -> None:
        super().__init__()
        mx.set_default_device(getattr(mx, hardware.device))
        self.module = load_module(checkpoint, trust_remote_code)
        self._dtype = getattr(mx, dtype)
        if dtype != checkpoint.stored_dtype:
            self.module.set_dtype(self._dtype)
        for block in self.module.layers if weight_bits else []:
            block.apply(partial(_round_weight, weight_bits))
        mx.eval(self.module.parameters())
        self.ops = MlxOps()
        self.capacity = hardware.capacity(checkpoint.bytes_in(dtype))
        for layer, block in enumerate(self.module.layers):
            route_through(block, partial(self.call_block, layer))

    @staticmethod
    def hardware(device: str | None) -> Hardware:
        has_gpu = mx.is_available(mx.gpu)
        name = device or ("gpu" if has_gpu else "cpu")
        if name != "cpu" and not (name == "gpu" and has_gpu):
            raise DlmError(f"MLX cannot use the device {name}", "Leave --device out, or pass --backend torch")
        memory = psutil.virtual_memory().total
        if name == "gpu":
            # macOS lends the GPU about two thirds of the memory.
            return Hardware(name, memory * 2 // 3, frozenset({"float16", "bfloat16"}))
        return Hardware(name, memory, frozenset())

    def new_cache(self, rows: int, length: int) -> MlxCache:
        return MlxCache(self.module, length)

    def call_model(self, tokens: Array, cache: MlxCache | None) -> Array:
        return self.module(tokens, cache=cache and cache.inner).astype(mx.float32)

    def logits(self, hidden: Array) -> Array:
        return super().logits(hidden.astype(self._dtype))


def _round_weight(bits: Any, weight: Array) -> Array:
    if weight.ndim < 2 or not mx.issubdtype(weight.dtype, mx.floating):
        return weight
    return rounded(weight.astype(mx.float32), bits, mx.min, mx.max).astype(weight.dtype)


def route_through(block: Any, around: Callable[[Callable[[], Any]], Any]) -> Callable[[], None]:
    """Hook a block, and return how to undo it.

    Only a subclass works: `model.layers` is often a copy, and `__call__` set on an instance is ignored.
    """
    original = type(block)

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return around(lambda: original.__call__(self, *args, **kwargs))

    object.__setattr__(block, "__class__", type(original.__name__, (original,), {"__call__": call}))
    return lambda: object.__setattr__(block, "__class__", original)
