"""Reading, changing, stopping after and skipping the blocks of a framework's own model class."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from dlm.engine.backend import Array, Cache, Ops, Taps

Block: TypeAlias = "partial[Any]"
"""Runs a block, or a part of one, on the inputs that the model gave it."""

Hook = Callable[[Any, Callable[[Block], Any]], Callable[[], None]]
"""Has a function stand in for a block's call, and returns how to undo that. Each framework has one."""


def tapped(taps: Taps, layer: int, output: Any) -> Any:
    """A block's output after its tap. Some blocks return a tuple, with the hidden states first."""
    if layer not in taps:
        return output
    if isinstance(output, tuple):
        return (taps[layer](output[0]), *output[1:])
    return taps[layer](output)


class _Reached(Exception):  # noqa: N818
    """Ends the pass, so that no later block runs."""


class HookedBackend(ABC):
    """The passes of the `Backend` protocol, for any framework whose blocks can be hooked."""

    ops: Ops

    def __init__(self, blocks: Sequence[Any], hook: Hook) -> None:
        self._around: Callable[[int, Block], Any] = lambda layer, block: block()
        self._extra_outputs: dict[int, int] = {}
        self._depth, self.blocks, self.hook = len(blocks), blocks, hook
        for layer, block in enumerate(blocks):
            hook(block, partial(self._call_block, layer))

    @abstractmethod
    def new_cache(self, rows: Sequence[int], length: int) -> Cache: ...

    @abstractmethod
    def call_model(self, tokens: Array, cache: Any) -> Array:
        """Float32 logits from the framework's model, called whole."""

    def plain_logits(self, tokens: Array, taps: Taps) -> Array:
        def around(layer: int, block: Block) -> Any:
            output = block()
            if isinstance(output, tuple):
                self._extra_outputs[layer] = len(output) - 1
            return tapped(taps, layer, output)

        return self._call(tokens, None, around)

    def run(self, tokens: Array, cache: Any, taps: Taps, stop: int, given: tuple[int, Array] | None = None) -> None:
        def around(layer: int, block: Block) -> Any:
            output = tapped(taps, layer, self._as_output(layer, given[1]) if given and layer <= given[0] else block())
            if layer == stop:
                raise _Reached
            return output

        try:
            self._call(tokens, cache, around)
        except _Reached:
            return
        raise RuntimeError(f"block {stop} was never called")

    def logits(self, hidden: Array) -> Array:
        # Calling the whole model with its blocks skipped keeps what follows them: norm, scale and cap.
        tokens, states = self.ops.array(np.zeros((len(hidden), 1), np.int64)), hidden[:, None]
        return self._call(tokens, self._unused_cache, lambda layer, block: self._as_output(layer, states))[:, 0]

    @cached_property
    def _unused_cache(self) -> Cache:
        """Given none, transformers looks for packed sequences, and waits for the device to do so."""
        return self.new_cache([1] * self._depth, 1)

    def _as_output(self, layer: int, hidden: Array) -> Any:
        extra = self._extra_outputs.get(layer)
        return hidden if extra is None else (hidden, *[None] * extra)

    def _call_block(self, layer: int, block: Block) -> Any:
        return self._around(layer, block)

    def _call(self, tokens: Array, cache: Any, around: Callable[[int, Block], Any]) -> Array:
        before, self._around = self._around, around
        try:
            return self.call_model(tokens, cache)
        finally:
            self._around = before
