"""Linear layers with their weights laid out once for oneDNN, where a plain layer does it at every call."""

import platform
from collections.abc import Callable
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

TYPICAL_ROWS = 128


class PackedLinear(torch.nn.Module):
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_ROWS)
        self.bias = bias

    def forward(self, inputs: torch.Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise.default(inputs, self.packed, self.bias, "none", [], "")


def packed_if_possible(load: Callable[[], Any]) -> Any:
    """The loaded model, packed if it runs on an x86 CPU. A packed model takes no gradients."""
    model = load()
    if not _packs(model):
        return model
    _pack(model)
    try:
        with torch.inference_mode():
            model(torch.zeros((1, 2), dtype=torch.long))
        return model
    except AttributeError:  # Some architectures, such as Mamba, read their layers' weights themselves.
        del model
    return load()


def _pack(model: Any) -> None:
    for parent in [module for module in model.modules() if next(module.children(), None) is not None]:
        for name in [name for name, _ in parent.named_children()]:
            layer = getattr(parent, name)
            if type(layer) in (torch.nn.Linear, Conv1D):
                weight = layer.weight.T if type(layer) is Conv1D else layer.weight
                setattr(parent, name, PackedLinear(weight, layer.bias))


def _packs(model: Any) -> bool:
    if model.device.type != "cpu" or platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return False
    return model.dtype == torch.float32 or (
        model.dtype == torch.bfloat16 and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )
