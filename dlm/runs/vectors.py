"""Taking a stored vector to a model, and refusing one that does not belong there."""

from dataclasses import dataclass
from pathlib import Path

from dlm.errors import DlmError
from dlm.formats.artifacts import parse_artifact
from dlm.formats.text import Source
from dlm.formats.vectors import SweepArtifact, VectorArtifact
from dlm.models.protocol import Model
from dlm.steering.direction import Direction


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
