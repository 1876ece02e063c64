"""The PyTorch back end, on transformers' own model classes."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch

from dlm.engine.attention import PackedAttention
from dlm.engine.blocks import HookedBackend
from dlm.engine.placement import Placement
from dlm.engine.torch.allocator import return_freed_memory
from dlm.engine.torch.blocks import find_blocks, hook
from dlm.engine.torch.cache import PackedCache, TorchCache, may_pack, packed_attention
from dlm.engine.torch.loading import find_hardware, load_module
from dlm.engine.torch.ops import TorchOps
from dlm.engine.torch.prepacking import prepacked_if_possible


class TorchBackend(HookedBackend):
    hardware = staticmethod(find_hardware)

    def __init__(self, placement: Placement) -> None:
        widen = placement.hardware.holds(placement.checkpoint, "float32")
        self.module = prepacked_if_possible(lambda: load_module(placement), widen)
        blocks = find_blocks(self.module)
        super().__init__(list(blocks), hook)
        self.ops = TorchOps(self.module.device)
        self.capacity = placement.capacity
        self._config, self._dtype = self.module.config.get_text_config(), getattr(torch, placement.dtype)
        self.may_pack = may_pack(self._config)
        parameters = inspect.signature(self.module.forward).parameters
        self.cache_argument = next((n for n in ("cache", "cache_params") if n in parameters), "past_key_values")
        for block in blocks:
            block.register_forward_pre_hook(_for_any_rows, with_kwargs=True)

    def settings(self) -> list[Any]:
        return [self._config, *find_blocks(self.module).modules()]

    def new_cache(self, rows: Sequence[int], length: int) -> TorchCache:
        return_freed_memory()
        return TorchCache(self.module.config, self.module.device, rows, length)

    def release_memory(self) -> None:
        return_freed_memory()

    def call_model(self, tokens: torch.Tensor, cache: TorchCache | PackedAttention | None) -> torch.Tensor:
        if not isinstance(cache, PackedAttention):
            return self._forward(tokens, cache and cache.inner)
        with packed_attention(self._config):
            return self._forward(tokens, PackedCache(cache), position_ids=cache.positions[:, None])

    def logits(self, hidden: torch.Tensor) -> Any:
        return super().logits(hidden.to(self._dtype))

    @torch.inference_mode()
    def _forward(self, tokens: torch.Tensor, cache: Any, **inputs: Any) -> torch.Tensor:
        cached = {} if cache is None else {self.cache_argument: cache}
        logits: torch.Tensor = self.module(tokens, use_cache=bool(cached), **cached, **inputs).logits
        return logits.to(self.module.device, torch.float32)


def _for_any_rows(block: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Rows in lockstep share their mask and positions, so the first row's serve however many a fork leaves."""
    if any(isinstance(each, PackedCache) for each in (*args, *kwargs.values())):
        return None

    def shared(argument: Any) -> Any:
        return argument[:1] if isinstance(argument, torch.Tensor) and argument.ndim == 4 else argument

    if isinstance(rotations := kwargs.get("position_embeddings"), tuple):
        kwargs["position_embeddings"] = tuple(part[:1] if part.ndim == 3 else part for part in rotations)
    return tuple(map(shared, args)), {name: shared(argument) for name, argument in kwargs.items()}
