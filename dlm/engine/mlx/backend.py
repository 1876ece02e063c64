"""The MLX back end, on mlx-lm's own model classes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import mlx.core as mx
import numpy as np
import psutil
from mlx.utils import tree_map
from mlx_lm.models.cache import make_prompt_cache
from numpy.typing import NDArray

from dlm.checkpoints.checkpoint import Checkpoint
from dlm.datatypes import Ints
from dlm.engine.blocks import HookedBackend
from dlm.engine.hardware import Hardware
from dlm.engine.mlx.loading import load_module
from dlm.engine.model import Array
from dlm.engine.quantising import rounded
from dlm.errors import DlmError


class MlxOps:
    def array(self, values: NDArray[Any]) -> Array:
        return mx.array(values.astype(np.float32 if values.dtype.kind == "f" else np.int32))

    def numpy(self, array: Array) -> NDArray[Any]:
        floating = mx.issubdtype(array.dtype, mx.floating)
        array = array.astype(mx.float32 if floating else mx.int64)
        mx.eval(array)  # NumPy would turn an error in here into one of its own.
        return np.array(array)

    def add(self, hidden: Array, shift: Array) -> Array:
        return (hidden + shift).astype(hidden.dtype)

    def rows(self, array: Array, indices: Ints) -> Array:
        return array[self.array(indices)]

    def start(self, arrays: Sequence[Array]) -> None:
        mx.async_eval(arrays)

    def concatenate(self, arrays: Sequence[Array]) -> Array:
        return mx.concatenate(list(arrays))

    def dot(self, first: Array, second: Array) -> Array:
        return (first * second).sum(-1)

    def softmax(self, logits: Array) -> Array:
        return mx.softmax(logits, axis=-1)

    def log_softmax(self, logits: Array) -> Array:
        return logits - mx.logsumexp(logits, axis=-1, keepdims=True)

    def argmax(self, scores: Array) -> Array:
        return mx.argmax(scores, axis=-1)

    def top_ids(self, scores: Array, count: int) -> Array:
        best = mx.argpartition(-scores, max(count - 1, 0), axis=-1)[..., :count]
        return self.take(best, mx.argsort(-self.take(scores, best), axis=-1))

    def take(self, scores: Array, ids: Array) -> Array:
        return mx.take_along_axis(scores, ids, axis=-1)

    def gumbel(self, seed: int, size: int) -> Array:
        return mx.random.gumbel((size,), key=mx.random.key(seed))


class MlxCache:
    def __init__(self, module: Any, length: int) -> None:
        self.inner = make_prompt_cache(module)
        for layer in self.inner:
            layer.step = length  # Reserve the whole length at once, and no more.

    def reorder(self, layers: range, parents: Ints) -> None:
        rows = mx.array(parents)
        for layer in self.inner[layers.start : layers.stop]:
            layer.state = tree_map(lambda part: part[rows] if isinstance(part, mx.array) else part, layer.state)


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
