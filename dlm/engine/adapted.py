"""Running a model with LoRA adapters. They are added beside the weights, so that no rounding or reloading is needed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from dlm.checkpoints.adapters import UNFUSED, Adapter, LowRank
from dlm.engine.backend import Array, Ops
from dlm.engine.blocks import Block, Hook
from dlm.engine.model import Model
from dlm.errors import DlmError

StandIn = tuple[Any, Callable[[Block], Any]]
"""A module, and what is to run in place of its call."""


def adapted(model: Model, adapters: Sequence[Adapter]) -> Model:
    """The model that was given stays as it is, and shares its weights."""
    if not adapters:
        return model
    backend: Any = _AdaptedBackend(model.backend, adapters)
    return replace(model, backend=backend, settings_hash=model.settings_hash + "".join(a.digest for a in adapters))


def attach(adapter: Adapter, blocks: Sequence[Any], ops: Ops, hook: Hook) -> None:
    """For good."""
    hooked(list(_stand_ins(adapter, blocks, ops)), hook)


def hooked(stand_ins: Sequence[StandIn], hook: Hook) -> ExitStack:
    undo = ExitStack()
    for module, around in stand_ins:
        undo.callback(hook(module, around))
    return undo


class _AdaptedBackend:
    def __init__(self, backend: Any, adapters: Sequence[Adapter]) -> None:
        self._backend = backend
        self._stand_ins = [each for adapter in adapters for each in _stand_ins(adapter, backend.blocks, backend.ops)]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def run(self, *arguments: Any, **options: Any) -> None:
        with hooked(self._stand_ins, self._backend.hook):
            self._backend.run(*arguments, **options)


def _stand_ins(adapter: Adapter, blocks: Sequence[Any], ops: Ops) -> Iterator[StandIn]:
    for (layer, path), change in adapter.by_place.items():
        for module, part in _projections(blocks, layer, path, change):
            yield module, partial(_with_change, ops, ops.array(part.down.T), ops.array(part.up.T))


def _projections(blocks: Sequence[Any], layer: int, path: str, change: LowRank) -> list[tuple[Any, LowRank]]:
    for paths in ((path,), UNFUSED.get(path, (path,))):
        with suppress(AttributeError, IndexError):
            modules = [reduce(getattr, each.split("."), blocks[layer]) for each in paths]
            return list(zip(modules, change.split(len(paths)), strict=True))
    raise DlmError(f"the adapter changes {path} in block {layer}, and the model has none", "Try --backend torch")


def _with_change(ops: Ops, down: Array, up: Array, projection: Block) -> Array:
    return ops.add(projection(), ops.project(ops.project(projection.args[-1], down), up))
