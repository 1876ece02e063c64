"""The engine's array operations, on MLX."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from dlm.datatypes import Ints
from dlm.engine.backend import Array, Attend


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

    def project(self, inputs: Array, matrix: Array) -> Array:
        return inputs @ matrix

    def rows(self, array: Array, indices: Ints | Array) -> Array:
        return array[self.array(indices) if isinstance(indices, np.ndarray) else indices]

    def reserve(self, count: int, like: Array) -> Array:
        return mx.zeros((count, *like.shape[1:]), like.dtype)

    def put(self, array: Array, indices: Array, rows: Array) -> None:
        array[indices] = rows

    def attention(self, slots: Ints, visible: Array) -> Attend:
        places, mask = self.array(slots), visible[:, None]

        def attend(queries: Array, keys: Array, values: Array, scale: float) -> Array:
            by_head = (each.swapaxes(1, 2) for each in (queries, keys[places], values[places]))
            return mx.fast.scaled_dot_product_attention(*by_head, scale=scale, mask=mask).swapaxes(1, 2)

        return attend

    def start(self, arrays: Sequence[Array]) -> None:
        mx.async_eval(arrays)

    def concatenate(self, arrays: Sequence[Array]) -> Array:
        return mx.concatenate(list(arrays))

    def where(self, flags: Array, number: float, others: Array) -> Array:
        return mx.where(flags, number, others)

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
