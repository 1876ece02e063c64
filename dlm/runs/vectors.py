"""Taking a stored vector to a model, and refusing one that does not belong there."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dlm.errors import DlmError
from dlm.formats.artifacts import parse_artifact
from dlm.formats.text import Source
from dlm.formats.vectors import SweepArtifact, VectorArtifact
from dlm.models.protocol import Model
from dlm.runs.workbench import Workbench
from dlm.steering.direction import Direction
from dlm.values import Floats

BARE_KAPPA = 0.2


@dataclass(frozen=True)
class Dose:
    """A vector at its strength: what to add at each layer."""

    source: Source
    shifts: dict[int, Floats]
    kappa: float | None

    def described(self) -> dict[str, Any]:
        alphas = {str(layer): float(np.linalg.norm(shift)) for layer, shift in self.shifts.items()}
        return {"file": self.source.name, "kappa": self.kappa, "alpha_by_layer": alphas}


def combined(doses: Sequence[Dose]) -> dict[int, Floats]:
    layers = sorted({layer for dose in doses for layer in dose.shifts})
    return {layer: np.sum([d.shifts[layer] for d in doses if layer in d.shifts], axis=0) for layer in layers}


@dataclass(frozen=True)
class VectorFile:
    source: Source
    artifact: VectorArtifact | SweepArtifact

    @classmethod
    def read(cls, path: str | Path) -> "VectorFile":
        source = Source.read(path)
        return cls(source, parse_artifact(source, VectorArtifact, SweepArtifact))  # type: ignore[arg-type]

    def direction_at(self, layer: int | None) -> Direction:
        """The direction for that layer, or the only one. A direction that names no layer goes where asked."""
        directions = self.artifact.directions
        held = ", ".join(str(direction.layer) for direction in directions)
        if layer is None and len(directions) > 1:
            raise DlmError(f"{self.source.name} holds layers {held}", "Choose one with --layer")
        for direction in directions:
            if layer is None or direction.layer == layer:
                return direction
            if direction.layer is None:
                return direction.model_copy(update={"layer": layer})
        raise DlmError(f"{self.source.name} has no direction for layer {layer}", f"Choose from {held}")

    def dose(
        self,
        kappa: float | None = None,
        layer: int | None = None,
        bench: Workbench | None = None,
        allow_other_model: bool = False,
    ) -> Dose:
        """A sweep at its recommended strength and a bare vector at a gentle one, unless `kappa` says otherwise."""
        found, name = self.direction_at(layer), self.source.name
        if found.layer is None:
            raise DlmError(f"{name} names no layer", "Say where its states were read with --layer")
        if bench:
            self.require_fit(bench.model, allow_other_model)
            bench.model.require_layer(found.layer)
        scale = found.scale_clean or (bench and bench.scales([found.layer])[found.layer].scale_clean)
        if not scale:
            raise DlmError(
                f"{name} was made without a model, so it has no scale", "Run `dlm sweep --vector` on it first"
            )
        if kappa is None:
            recommended = self.artifact.recommended if isinstance(self.artifact, SweepArtifact) else None
            kappa = recommended.kappa if recommended else BARE_KAPPA
        return Dose(self.source, {found.layer: kappa * scale * found.direction}, kappa)

    def require_fit(self, model: Model, allow_other_model: bool) -> None:
        name, own, width = self.source.name, self.artifact.provenance.model, model.shape.width
        if sizes := {len(direction.direction) for direction in self.artifact.directions} - {width}:
            raise DlmError(
                f"{name} has width {min(sizes)}{f' (from {own.id})' if own else ''}, and {model.identity.id} {width}",
                "Extract a vector from this model",
            )
        if own and own.fingerprint != model.identity.fingerprint and not allow_other_model:
            raise DlmError(
                f"{name} was made with {own.id}, whose weights differ from those of {model.identity.id}",
                "Extract a vector from this model, or pass --allow-other-model",
            )
