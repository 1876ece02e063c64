"""The PyTorch back end, on transformers' own model classes."""

import inspect
from dataclasses import replace
from functools import partial
from typing import Any

import psutil
import torch
from transformers import AutoModelForCausalLM
from transformers.pytorch_utils import Conv1D

from dlm.checkpoints.checkpoint import Checkpoint
from dlm.engine.blocks import HookedBackend
from dlm.engine.hardware import Hardware
from dlm.engine.quantising import rounded
from dlm.engine.torch.allocator import return_freed_memory
from dlm.engine.torch.attention import use_cpu_attention
from dlm.engine.torch.cache import TorchCache
from dlm.engine.torch.loading import find_blocks, load_module
from dlm.engine.torch.ops import TorchOps
from dlm.engine.torch.prepacking import has_native_bfloat16, prepacked_if_possible
from dlm.errors import DlmError, summarise


class TorchBackend(HookedBackend):
    def __init__(
        self, checkpoint: Checkpoint, hardware: Hardware, dtype: str, trust_remote_code: bool, weight_bits: int | None
    ) -> None:
        super().__init__()

        def load() -> Any:
            module = load_module(AutoModelForCausalLM, checkpoint, hardware.device, dtype, trust_remote_code)
            if weight_bits:
                _round_weights(find_blocks(module), weight_bits)
            return module

        self.module = prepacked_if_possible(load, widen=hardware.holds(checkpoint, "float32"))
        use_cpu_attention(self.module)
        self.ops = TorchOps(self.module.device)
        self.capacity = hardware.capacity(checkpoint.bytes_in(dtype))
        self._dtype = getattr(torch, dtype)
        parameters = inspect.signature(self.module.forward).parameters
        self._cache_argument = next((n for n in ("cache", "cache_params") if n in parameters), "past_key_values")
        for layer, block in enumerate(find_blocks(self.module)):
            block.forward = partial(self._forward_block, layer, block.forward)

    @staticmethod
    def hardware(device: str | None) -> Hardware:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        name = device or (accelerator.type if accelerator else "cpu")
        if name == "auto":  # accelerate spreads the blocks over every GPU.
            each = TorchBackend.hardware(None)
            return replace(each, device=name, memory=each.memory * max(torch.cuda.device_count(), 1))
        try:
            kind = torch.zeros(1, device=name).device.type
        except (RuntimeError, AssertionError, ImportError) as error:
            raise DlmError(
                f"PyTorch cannot use the device {name} ({summarise(error)})",
                "Choose --device cpu, cuda or mps",
            ) from error
        if kind == "cuda":
            card = torch.cuda.get_device_properties(name)
            fast = {"float16", "bfloat16"} if card.major >= 8 else {"float16"}
            return Hardware(name, card.total_memory, frozenset(fast))
        if kind == "mps":
            return Hardware(name, torch.mps.recommended_max_memory(), frozenset({"float16", "bfloat16"}))
        fast = {"bfloat16"} if has_native_bfloat16() else set()
        return Hardware(name, psutil.virtual_memory().total, frozenset(fast), queues_work=False)

    def new_cache(self, rows: int, length: int) -> TorchCache:
        return_freed_memory()
        return TorchCache(self.module.config, self.module.device, rows, length)

    def call_model(self, tokens: torch.Tensor, cache: TorchCache | None) -> torch.Tensor:
        cached = {} if cache is None else {self._cache_argument: cache.inner}
        with torch.inference_mode():
            logits: torch.Tensor = self.module(tokens, use_cache=bool(cached), **cached).logits
            return logits.to(self.module.device, torch.float32)

    def logits(self, hidden: torch.Tensor) -> Any:
        return super().logits(hidden.to(self._dtype))

    def _forward_block(self, layer: int, forward: Any, *args: Any, **kwargs: Any) -> Any:
        def call() -> Any:
            return forward(*map(_for_any_rows, args), **{name: _for_any_rows(v) for name, v in kwargs.items()})

        return self.call_block(layer, call)


def _round_weights(blocks: torch.nn.Module, bits: int) -> None:
    for layer in blocks.modules():
        for weight in layer.parameters(recurse=False):
            if weight.ndim > 1 and weight.is_floating_point():
                by_output = weight.data.T if isinstance(layer, Conv1D) else weight.data
                by_output.copy_(rounded(by_output.float(), bits, torch.amin, torch.amax))


def _for_any_rows(argument: Any) -> Any:
    """Rows share one attention mask, so its first row broadcasts to however many a fork leaves."""
    return argument[:1] if isinstance(argument, torch.Tensor) and argument.ndim == 4 else argument
