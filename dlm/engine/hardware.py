"""Choosing a dtype and a batch size for the hardware at hand."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from dlm.checkpoints.checkpoint import Checkpoint
from dlm.engine.backend import Capacity
from dlm.errors import DlmError

CPU_BATCH_BYTES = 2**30


@dataclass(frozen=True)
class Hardware:
    device: str
    memory: int
    fast_dtypes: frozenset[str]
    """The 16-bit types that it multiplies natively. Emulated, they are many times slower than float32."""
    queues_work: bool = True
    """Whether the host can run ahead of the device."""
    widened_formats: frozenset[str] = frozenset()
    """Quantised formats for which it has no kernels, so that loading widens them."""

    def dtype_for(self, checkpoint: Checkpoint) -> str:
        """The checkpoint's own dtype where that is fast. Narrowing a float32 model would change its output."""
        if checkpoint.stored_dtype in self.fast_dtypes:
            return checkpoint.stored_dtype
        return self.finest_dtype(checkpoint)

    def finest_dtype(self, checkpoint: Checkpoint) -> str:
        return "float32" if self.holds(checkpoint, "float32") else "bfloat16"

    def weight_bytes(self, checkpoint: Checkpoint, dtype: str) -> int:
        return sum(tensor.bytes_in(dtype, self.widened_formats) for tensor in checkpoint.tensors)

    def holds(self, checkpoint: Checkpoint, dtype: str) -> bool:
        return self.weight_bytes(checkpoint, dtype) < 0.7 * self.memory

    def require_room(self, checkpoint: Checkpoint, dtype: str) -> None:
        needed = self.weight_bytes(checkpoint, dtype)
        # What macOS lends its GPU is only a guess, and users can raise it.
        limit = host_memory() if self.device in ("gpu", "mps") else self.memory
        if needed > limit and self.device != "auto":  # accelerate moves what is too much to the host.
            widened = any(tensor.format in self.widened_formats for tensor in checkpoint.tensors)
            raise DlmError(
                f"{checkpoint.id} takes {needed / 1e9:.3g} GB in {dtype}"
                + ", since its quantised weights have no kernels here" * widened
                + f", and {self.device} has {limit / 1e9:.3g} GB",
                "Use a smaller model, or a device with more memory",
            )

    def capacity(self, weight_bytes: int) -> Capacity:
        # Total memory, not free memory: batch size moves 16-bit results, and equal runs must stay equal.
        spare = max(self.memory - weight_bytes, 0)
        on_cpu = self.device == "cpu"
        # A CPU is at full speed with a hundred rows or so; more would only cost memory.
        return Capacity(
            batch_bytes=min(spare // 3, max(weight_bytes, CPU_BATCH_BYTES)) if on_cpu else spare // 3,
            rows=256 if on_cpu else 1024,
            pass_tokens=1024 if on_cpu else 8192,
            attention_keys=2**14 if on_cpu else 2**17,
            attention_padding=2**13 if on_cpu else 2**21,
            head_rows=128 if on_cpu else 256,
            reduced_logits=2**19 if on_cpu else 2**26,
            steps_ahead=16 if self.queues_work else 1,
        )


def host_memory(root: Path = Path("/")) -> int:
    """The machine's memory, or less where a container or a cluster's job has a limit."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for each in (group, *group.parents):
                for name in (f"{each}/memory.max", f"memory/{each}/memory.limit_in_bytes"):  # Versions 2 and 1.
                    with suppress(OSError, ValueError):
                        limits.append(int((root / "sys/fs/cgroup" / name).read_text()))
    return int(min(limits))
