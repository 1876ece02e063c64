"""A loaded model, with the measurements that several jobs on it can share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dlm.engine.model import Model
from dlm.files.corpora import scale_texts
from dlm.steering.scale import measure_scales
from dlm.steering.schema import Direction, Scale


@dataclass
class Workbench:
    model: Model
    extracted: dict[tuple[str, bool, int], Direction] = field(default_factory=dict)
    """Directions of bundled traits, by trait, whether in Italian, and layer."""
    _scales: dict[int, Scale] = field(default_factory=dict)

    def scales(self, layers: Sequence[int]) -> dict[int, Scale]:
        for layer in layers:
            self.model.require_layer(layer)
        if missing := [layer for layer in layers if layer not in self._scales]:
            self._scales |= measure_scales(self.model, scale_texts(), missing)
        return {layer: self._scales[layer] for layer in layers}

    def layer_at(self, fraction: float | None) -> int:
        """The layer at that share of the depth; half by default."""
        depth = self.model.shape.layers
        return min(int(depth * (0.5 if fraction is None else fraction) + 1e-9), depth - 1)
