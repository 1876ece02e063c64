"""Linear layers with their weights laid out once for an x86 CPU, where a plain layer does it at every call."""

import platform
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

TYPICAL_ROWS = 128
# FBGEMM passes over its output several times, so a vocabulary's is made in parts that stay in the cache.
OUTPUTS_AT_ONCE = 4096
SHARE_AN_INPUT = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))


class PrepackedLinear(torch.nn.Module):
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        weight, bias = weight.to(dtype).contiguous(), None if bias is None else bias.to(dtype)
        self._dtype, self._inputs = dtype, weight.shape[1]
        if dtype == torch.float32 and _fits_float16(weight):
            # The arithmetic is still float32, and a step of decoding reads half as many bytes.
            self._multiply = _from_float16(weight, bias)
        else:
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)
            self._multiply = lambda inputs: torch.ops.mkldnn._linear_pointwise.default(
                inputs, packed, bias, "none", [], ""
            )

    def forward(self, inputs: torch.Tensor) -> Any:
        if inputs.requires_grad and torch.is_grad_enabled():
            return _Differentiable.apply(inputs, self)  # type: ignore[no-untyped-call]
        if inputs.dtype == self._dtype:
            return self._multiply(inputs)
        return self._multiply(inputs.float()).to(inputs.dtype)

    @cached_property
    def transposed(self) -> "PrepackedLinear":
        """For the backward pass. Only the packed weights are kept, so multiplying by the identity reads them back."""
        outputs = self._multiply(torch.eye(self._inputs + 1, self._inputs, dtype=self._dtype))
        return PrepackedLinear(outputs[:-1] - outputs[-1], None, self._dtype)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, layer: PrepackedLinear) -> Any:
        context.layer = layer
        return PrepackedLinear.forward(layer, inputs)  # Its hooks have already run.

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return context.layer.transposed(gradient.contiguous()), None


def forget_transposes(model: torch.nn.Module) -> None:
    for layer in model.modules():
        vars(layer).pop("transposed", None)


def _from_float16(weight: torch.Tensor, bias: torch.Tensor | None) -> Callable[[torch.Tensor], Any]:
    size = OUTPUTS_AT_ONCE if len(weight) > 8 * OUTPUTS_AT_ONCE else len(weight)
    parts = [slice(start, start + size) for start in range(0, len(weight), size)]
    packed = [torch.ops.quantized.linear_prepack_fp16(weight[p], None if bias is None else bias[p]) for p in parts]

    def multiply(inputs: torch.Tensor) -> Any:
        outputs = [torch.ops.quantized.linear_dynamic_fp16.default(inputs, each) for each in packed]
        return torch.cat(outputs, -1) if len(outputs) > 1 else outputs[0]

    return multiply


def _fits_float16(weight: torch.Tensor) -> bool:
    """Whether FBGEMM can hold it with less error than float32's own rounding, as it can most 16-bit checkpoints."""
    if torch.backends.quantized.engine not in ("x86", "fbgemm") or not hasattr(
        torch.ops.quantized, "linear_prepack_fp16"
    ):
        return False
    return all(
        (part.half().float() - part).norm() <= 2**-24 * part.norm() for part in torch.split(weight.flatten(), 2**18)
    )


class Joined(torch.nn.Module):
    """Layers that read the same input, as one product. The first to be called computes the others' outputs too."""

    def __init__(self, layers: Sequence[Any], dtype: torch.dtype) -> None:
        super().__init__()
        bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
        self.linear = PrepackedLinear(torch.cat([layer.weight for layer in layers]), bias, dtype)
        self._sizes = [layer.out_features for layer in layers]
        self._waiting: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def part(self, index: int, inputs: torch.Tensor) -> torch.Tensor:
        if index not in self._waiting or self._waiting[index][0] is not inputs:
            self._waiting.update((n, (inputs, y)) for n, y in enumerate(self.linear(inputs).split(self._sizes, -1)))
        return self._waiting.pop(index)[1]


class Part(torch.nn.Module):
    def __init__(self, whole: Joined, index: int) -> None:
        super().__init__()
        self.whole, self.forward = whole, partial(whole.part, index)


def prepacked_if_possible(load: Callable[[], Any], widen: bool) -> Any:
    """The loaded model, packed if it runs on an x86 CPU. Its weights then take no gradients.

    A CPU without bfloat16 may `widen` it: 16-bit products are summed in float32 anyway, so the results are
    those of bfloat16 at the speed of float32.
    """
    model = load()
    on_cpu = all(weight.is_cpu for weight in model.parameters())
    on_x86 = on_cpu and platform.machine().lower() in ("x86_64", "amd64")
    if not (on_x86 and torch.backends.mkldnn.is_available()):  # type: ignore[no-untyped-call]
        return model
    if model.dtype == torch.bfloat16 and has_native_bfloat16():
        _pack(model, torch.bfloat16)
    elif model.dtype == torch.float32 or widen:
        _pack(model, torch.float32)
    else:
        return model
    try:
        with torch.inference_mode():
            model(torch.zeros((1, 2), dtype=torch.long))
        return model
    except AttributeError:  # Some architectures, such as Mamba, read their layers' weights themselves.
        del model
    return load()


def _pack(model: Any, dtype: torch.dtype) -> None:
    for parent in [module for module in model.modules() if next(module.children(), None) is not None]:
        for names in SHARE_AN_INPUT:
            _join(parent, names, dtype)
        for name in [name for name, _ in parent.named_children()]:
            layer = getattr(parent, name)
            if type(layer) in (torch.nn.Linear, Conv1D):
                weight = layer.weight.T if type(layer) is Conv1D else layer.weight
                setattr(parent, name, PrepackedLinear(weight, layer.bias, dtype))
            elif type(layer) is NewGELUActivation:  # GPT-2 spells the same function out in eight steps.
                setattr(parent, name, torch.nn.GELU("tanh"))
            elif type(layer) is torch.nn.Embedding and layer.weight.dtype == torch.float32:
                _narrow_if_exact(layer)


def _join(parent: torch.nn.Module, names: Sequence[str], dtype: torch.dtype) -> None:
    layers: list[Any] = [getattr(parent, name, None) for name in names]
    if all(type(layer) is torch.nn.Linear for layer in layers) and (
        len({(layer.in_features, layer.bias is None) for layer in layers}) == 1
    ):
        whole = Joined(layers, dtype)
        for index, name in enumerate(names):
            setattr(parent, name, Part(whole, index))


def _narrow_if_exact(table: torch.nn.Embedding) -> None:
    """A table that was widened from bfloat16 goes back, which repays half of what a packed tied head costs."""
    if all(torch.equal(part, part.bfloat16().float()) for part in torch.split(table.weight, 1024)):
        table.weight = torch.nn.Parameter(table.weight.bfloat16(), requires_grad=False)
        table.register_forward_hook(lambda table, tokens, rows: rows.float())


@cache
def has_native_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
