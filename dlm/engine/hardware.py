"""Choosing a dtype and a batch size for the hardware at hand."""

from dataclasses import dataclass

from dlm.checkpoints.checkpoint import Checkpoint
from dlm.engine.backend import Capacity

CPU_BATCH_BYTES = 704 * 2**20


@dataclass(frozen=True)
class Hardware:
    device: str
    memory: int
    fast_dtypes: frozenset[str]
    """The 16-bit types that it multiplies natively. Emulated, they are many times slower than float32."""
    queues_work: bool = True
    """Whether the host can run ahead of the device."""

    def dtype_for(self, checkpoint: Checkpoint) -> str:
        """The checkpoint's own dtype where that is fast. Narrowing a float32 model would change its output."""
        if checkpoint.stored_dtype in self.fast_dtypes:
            return checkpoint.stored_dtype
        return self.finest_dtype(checkpoint)

    def finest_dtype(self, checkpoint: Checkpoint) -> str:
        return "float32" if self.holds(checkpoint, "float32") else "bfloat16"

    def holds(self, checkpoint: Checkpoint, dtype: str) -> bool:
        return checkpoint.bytes_in(dtype) < 0.7 * self.memory

    def capacity(self, weight_bytes: int) -> Capacity:
        # Total memory, not free memory: batch size moves 16-bit results, and equal runs must stay equal.
        spare = max(self.memory - weight_bytes, 0)
        ahead = 16 if self.queues_work else 1
        if self.device == "cpu":
            # A CPU is at full speed with a hundred rows or so; more would only cost memory.
            batch_bytes = min(spare // 3, max(weight_bytes, CPU_BATCH_BYTES))
            return Capacity(batch_bytes, pass_tokens=1024, head_rows=128, reduced_logits=2**19, steps_ahead=ahead)
        return Capacity(spare // 3, pass_tokens=8192, head_rows=256, reduced_logits=2**26, steps_ahead=ahead)
