"""Steering a model that someone else runs, for as long as a `with` block lasts."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from dlm.datatypes import Floats
from dlm.engine.backend import Array, Ops, Taps
from dlm.engine.blocks import Block, Hook, tapped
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
            undo.callback(hook(blocks[layer], partial(_call, taps, layer)))
        yield


def _call(taps: Taps, layer: int, block: Block) -> Any:
    return tapped(taps, layer, block())


def _add(ops: Ops, shift: Array, hidden: Array) -> Array:
    if hidden.shape[-1] != len(shift):
        raise DlmError(f"the vector has width {len(shift)}, and the model {hidden.shape[-1]}", "Use its own model")
    return ops.add(hidden, shift)


def _on_torch(module: Any) -> tuple[Any, Ops, Hook]:
    from dlm.engine.torch.blocks import find_blocks, hook
    from dlm.engine.torch.ops import TorchOps

    return find_blocks(module), TorchOps(module.device), hook


def _on_mlx(module: Any) -> tuple[Any, Ops, Hook]:
    from dlm.engine.mlx.backend import hook
    from dlm.engine.mlx.ops import MlxOps

    return module.layers, MlxOps(), hook
