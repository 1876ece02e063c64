"""Reading, changing, stopping after and skipping the blocks of a framework's own model class."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from dlm.engine.backend import Array, Cache, Ops, Taps

Around = Callable[[int, Callable[[], Any]], Any]
"""Stands in for a block's call: given its layer and a way to run it, returns its output."""


def tapped(taps: Taps, layer: int, output: Any) -> Any:
    """A block's output after its tap. Some blocks return a tuple, with the hidden states first."""
    if layer not in taps:
        return output
    if isinstance(output, tuple):
        return (taps[layer](output[0]), *output[1:])
    return taps[layer](output)


class _Reached(Exception):  # noqa: N818
    """Carries a block's output out of the pass, so that no later block runs."""


class HookedBackend(ABC):
    """The passes of the `Backend` protocol, for any framework that can route its blocks through `call_block`."""

    ops: Ops

    def __init__(self) -> None:
        self._around: Around = lambda layer, block: block()
        self._extra_outputs: dict[int, int] = {}

    @abstractmethod
    def new_cache(self, rows: int, length: int) -> Cache: ...

    @abstractmethod
    def call_model(self, tokens: Array, cache: Any) -> Array:
        """Float32 logits from the framework's model, called whole."""

    def call_block(self, layer: int, block: Callable[[], Any]) -> Any:
        return self._around(layer, block)

    def plain_logits(self, tokens: Array, taps: Taps) -> Array:
        def around(layer: int, block: Callable[[], Any]) -> Any:
            output = block()
            if isinstance(output, tuple):
                self._extra_outputs[layer] = len(output) - 1
            return tapped(taps, layer, output)

        return self._call(tokens, None, around)

    def run(self, tokens: Array, cache: Cache | None, taps: Taps, stop: int) -> Array:
        def around(layer: int, block: Callable[[], Any]) -> Any:
            output = tapped(taps, layer, block())
            if layer == stop:
                raise _Reached(output[0] if isinstance(output, tuple) else output)
            return output

        try:
            self._call(tokens, cache, around)
        except _Reached as reached:
            return reached.args[0]
        raise RuntimeError(f"block {stop} was never called")

    def logits(self, hidden: Array) -> Array:
        # Calling the whole model with its blocks skipped keeps what follows them: norm, scale and cap.
        def around(layer: int, block: Callable[[], Any]) -> Any:
            extra = self._extra_outputs.get(layer)
            return hidden[:, None] if extra is None else (hidden[:, None], *[None] * extra)

        return self._call(self.ops.array(np.zeros((len(hidden), 1), np.int64)), self._unused_cache, around)[:, 0]

    @cached_property
    def _unused_cache(self) -> Cache:
        """Given none, transformers looks for packed sequences, and waits for the device to do so."""
        return self.new_cache(1, 1)

    def _call(self, tokens: Array, cache: Cache | None, around: Around) -> Array:
        before, self._around = self._around, around
        try:
            return self.call_model(tokens, cache)
        finally:
            self._around = before
