"""mlx-lm's caches, as the engine uses them."""

from typing import Any

import mlx.core as mx
from mlx.utils import tree_map
from mlx_lm.models.cache import make_prompt_cache

from dlm.datatypes import Ints


class MlxCache:
    def __init__(self, module: Any, length: int) -> None:
        self.inner = make_prompt_cache(module)
        for layer in self.inner:
            layer.step = length  # Reserve the whole length at once, and no more.

    def reorder(self, layers: range, parents: Ints) -> None:
        rows = mx.array(parents)
        for layer in self.inner[layers.start : layers.stop]:
            layer.state = tree_map(lambda part: part[rows] if isinstance(part, mx.array) else part, layer.state)
