"""Steering a model that someone else loaded, for as long as a `with` block lasts."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from dlm.datatypes import Floats
from dlm.engine.backend import Array, Ops, Taps
from dlm.engine.blocks import tapped
from dlm.errors import DlmError


@contextmanager
def steered(module: Any, shifts: Mapping[int, Floats]) -> Iterator[None]:
    """Add `shifts[N]` to the output of block N of a transformers or mlx-lm model, at every position."""
    blocks, ops, hook = _on_torch(module) if hasattr(module, "register_forward_hook") else _on_mlx(module)
    if outside := [layer for layer in shifts if not 0 <= layer < len(blocks)]:
        raise DlmError(f"the model has no layer {outside[0]}", f"Use a vector for a layer from 0 to {len(blocks) - 1}")
    taps = {layer: partial(_add, ops, ops.array(shift)) for layer, shift in shifts.items()}
    with ExitStack() as undo:
        for layer in shifts:
            undo.callback(hook(blocks[layer], layer, taps))
        yield


def _add(ops: Ops, shift: Array, hidden: Array) -> Array:
    if hidden.shape[-1] != len(shift):
        raise DlmError(f"the vector has width {len(shift)}, and the model {hidden.shape[-1]}", "Use its own model")
    return ops.add(hidden, shift)


Hook = Callable[[Any, int, Taps], Callable[[], None]]


def _on_torch(module: Any) -> tuple[Any, Ops, Hook]:
    from dlm.engine.torch.loading import find_blocks
    from dlm.engine.torch.ops import TorchOps

    def hook(block: Any, layer: int, taps: Taps) -> Any:
        # First in line, so that the hidden states which transformers gathers by its own hooks are steered too.
        return block.register_forward_hook(lambda _, inputs, output: tapped(taps, layer, output), prepend=True).remove

    return find_blocks(module), TorchOps(module.device), hook


def _on_mlx(module: Any) -> tuple[Any, Ops, Hook]:
    from dlm.engine.mlx.backend import route_through
    from dlm.engine.mlx.ops import MlxOps

    def hook(block: Any, layer: int, taps: Taps) -> Any:
        return route_through(block, lambda call: tapped(taps, layer, call()))

    return module.layers, MlxOps(), hook
