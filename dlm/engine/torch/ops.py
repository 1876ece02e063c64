"""The engine's array operations, on PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from dlm.datatypes import Ints
from dlm.engine.torch.attention import SlotAttention


def sent(values: NDArray[Any], device: torch.device) -> torch.Tensor:
    tensor = torch.tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else None)
    # A blocking copy waits for all that CUDA has queued. Only CUDA lets the source be freed after the other kind.
    return tensor.to(device, non_blocking=device.type == "cuda")


class TorchOps:
    def __init__(self, device: torch.device) -> None:
        self._device = device

    def array(self, values: NDArray[Any]) -> torch.Tensor:
        return sent(values, self._device)

    def numpy(self, array: torch.Tensor) -> NDArray[Any]:
        return (array.float() if array.is_floating_point() else array).numpy(force=True)

    def add(self, hidden: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
        return (hidden + shift.to(hidden.device)).to(hidden.dtype)

    def project(self, inputs: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
        return inputs.float() @ matrix.to(inputs.device)

    def rows(self, array: torch.Tensor, indices: Ints | torch.Tensor) -> torch.Tensor:
        indices = indices.to(array.device) if isinstance(indices, torch.Tensor) else sent(indices, array.device)
        return array.index_select(0, indices.flatten()).view(*indices.shape, *array.shape[1:])

    def reserve(self, count: int, like: torch.Tensor) -> torch.Tensor:
        return like.new_empty(count, *like.shape[1:])

    def put(self, array: torch.Tensor, indices: torch.Tensor, rows: torch.Tensor) -> None:
        array.index_copy_(0, indices.to(array.device), rows)

    def attention(self, slots: Ints, visible: torch.Tensor) -> SlotAttention:
        return SlotAttention(self.array(slots), visible, on_cpu=visible.is_cpu)

    def start(self, arrays: Sequence[torch.Tensor]) -> None:
        """PyTorch started each as it was asked for."""

    def concatenate(self, arrays: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.cat(list(arrays)) if len(arrays) > 1 else arrays[0]

    def where(self, flags: torch.Tensor, number: float, others: torch.Tensor) -> torch.Tensor:
        return others.masked_fill(flags, number)

    def dot(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return (first * second).sum(-1)

    def softmax(self, logits: torch.Tensor) -> torch.Tensor:
        return logits.softmax(-1)

    def log_softmax(self, logits: torch.Tensor) -> torch.Tensor:
        return logits.log_softmax(-1)

    def argmax(self, scores: torch.Tensor) -> torch.Tensor:
        # On a CPU, NumPy's is vectorised and PyTorch's is not.
        return torch.from_numpy(scores.numpy().argmax(-1)) if scores.is_cpu else scores.argmax(-1)

    def top_ids(self, scores: torch.Tensor, count: int) -> torch.Tensor:
        return scores.topk(count).indices

    def take(self, scores: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        return scores.gather(-1, ids)

    def gumbel(self, seed: int, size: int) -> torch.Tensor:
        generator = torch.Generator(self._device).manual_seed(seed)
        return torch.rand(size, generator=generator, device=self._device).log_().neg_().log_().neg_()
