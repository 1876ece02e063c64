"""Where a checkpoint will run, and in what precision. Every network that dlm loads is placed by this."""

from dataclasses import dataclass

from dlm.checkpoints.checkpoint import Checkpoint
from dlm.datatypes import Identity
from dlm.engine.backend import Capacity
from dlm.engine.hardware import Hardware
from dlm.engine.model import Runtime


@dataclass(frozen=True)
class Placement:
    checkpoint: Checkpoint
    runtime: Runtime
    hardware: Hardware
    dtype: str
    """That of the arithmetic."""

    @property
    def weight_dtype(self) -> str:
        """16-bit weights that do not fit in float32 stay as they are, and each is widened as it is used."""
        stays_narrow = self.dtype == "float32" and not self.hardware.holds(self.checkpoint, "float32")
        return self.runtime.weight_dtype or (self.checkpoint.stored_dtype if stays_narrow else self.dtype)

    @property
    def capacity(self) -> Capacity:
        return self.hardware.capacity(self.hardware.weight_bytes(self.checkpoint, self.weight_dtype))

    def identity(self, backend: str) -> Identity:
        return Identity(
            id=self.checkpoint.id,
            revision=self.checkpoint.revision,
            fingerprint=self.checkpoint.fingerprint,
            model_type=self.checkpoint.config.get("model_type", "unknown"),
            quantised=self.checkpoint.quantised,
            backend=backend,
            device=self.hardware.device,
            dtype=self.dtype,
        )
