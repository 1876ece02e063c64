"""The one way that a checkpoint is placed on PyTorch and becomes a transformers module."""

from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import torch
from torch.nn.utils import parametrize
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
)
from transformers.pytorch_utils import Conv1D

from dlm.checkpoints.checkpoint import Checkpoint
from dlm.checkpoints.loading import load_config
from dlm.engine.hardware import Hardware, host_memory
from dlm.engine.model import Runtime
from dlm.engine.placement import Placement
from dlm.engine.quantising import rounded
from dlm.engine.torch.allocator import tune_cpu_memory
from dlm.engine.torch.blocks import find_blocks
from dlm.engine.torch.prepacking import has_native_bfloat16
from dlm.errors import DlmError, summarise

NEED_KERNELS = frozenset({"fp8", "mxfp4"})


def find_hardware(device: str | None) -> Hardware:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    name = device or (accelerator.type if accelerator else "cpu")
    if name == "auto":  # accelerate spreads the blocks over every GPU.
        each = find_hardware(None)
        return replace(each, device=name, memory=each.memory * max(torch.cuda.device_count(), 1))
    try:
        kind = torch.zeros(1, device=name).device.type
    except (RuntimeError, AssertionError, ImportError) as error:
        raise DlmError(
            f"PyTorch cannot use the device {name} ({summarise(error)})", "Choose --device cpu, cuda or mps"
        ) from error
    if kind == "cuda":
        card = torch.cuda.get_device_properties(name)
        fast = {"float16", "bfloat16"} if card.major >= 8 else {"float16"}
        # transformers' own conditions for leaving each format as it is.
        kernels = {"fp8": (card.major, card.minor) >= (8, 9), "mxfp4": find_spec("kernels") and find_spec("triton")}
        widened = frozenset(form for form in NEED_KERNELS if not kernels[form])
        return Hardware(name, card.total_memory, frozenset(fast), widened_formats=widened)
    if kind == "mps":
        fast = {"float16", "bfloat16"}
        return Hardware(name, torch.mps.recommended_max_memory(), frozenset(fast), widened_formats=NEED_KERNELS)
    fast = {"bfloat16"} if has_native_bfloat16() else set()
    return Hardware(name, host_memory(), frozenset(fast), queues_work=False, widened_formats=NEED_KERNELS)


def placed_finely(checkpoint: Checkpoint, runtime: Runtime) -> Placement:
    """In float32 if it fits, unless another dtype was asked for."""
    hardware = find_hardware(None if runtime.device == "gpu" else runtime.device)  # That is MLX's name for it.
    return Placement(checkpoint, runtime, hardware, runtime.dtype or hardware.finest_dtype(checkpoint))


def load_module(placement: Placement, auto_class: Any = None, **options: Any) -> Any:
    """By default, the class that writes text."""
    checkpoint, device = placement.checkpoint, placement.hardware.device
    placement.hardware.require_room(checkpoint, placement.weight_dtype)
    if device == "cpu":
        tune_cpu_memory()
    module, report = (auto_class or _writing_class(placement)).from_pretrained(
        checkpoint.folder,
        dtype=getattr(torch, placement.weight_dtype),
        device_map=None if device == "cpu" else device,
        use_safetensors=True,
        trust_remote_code=placement.runtime.trust_remote_code,
        output_loading_info=True,
        **options,
    )
    # transformers fills a missing tensor with random numbers, and only warns. No state passes through a pooler.
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise DlmError(
            f"{checkpoint.id} lacks {len(missing)} of the tensors of a {type(module).__name__}, such as {missing[0]}",
            "Use a complete checkpoint of that kind",
        )
    module.eval().requires_grad_(False)
    if bits := placement.runtime.weight_bits:
        _round_weights(find_blocks(module), bits)
    if placement.weight_dtype != placement.dtype:
        _widen_on_use(module)
    return module


def _writing_class(placement: Placement) -> Any:
    config = load_config(placement.checkpoint, placement.runtime.trust_remote_code)
    if config.is_encoder_decoder:
        return AutoModelForSeq2SeqLM
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING and type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def _round_weights(blocks: torch.nn.Module, bits: int) -> None:
    for layer in blocks.modules():
        for weight in layer.parameters(recurse=False):
            if weight.ndim > 1 and weight.is_floating_point():
                by_output = weight.data.T if isinstance(layer, Conv1D) else weight.data
                by_output.copy_(rounded(by_output.float(), bits, torch.amin, torch.amax))


class _Widened(torch.nn.Module):
    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.float()


def _widen_on_use(module: torch.nn.Module) -> None:
    for layer in list(module.modules()):
        for name, weight in list(layer.named_parameters(recurse=False)):
            if weight.dtype in (torch.bfloat16, torch.float16):
                parametrize.register_parametrization(layer, name, _Widened(), unsafe=True)
