"""The artifacts that hold a steering vector."""

from typing import Literal

from pydantic import Field

from dlm.formats.artifacts import Artifact
from dlm.steering.direction import Direction
from dlm.steering.extraction import Extraction
from dlm.steering.judge import Examples
from dlm.steering.sweep import Sweep


class VectorArtifact(Extraction, Artifact):
    kind: Literal["vector"] = "vector"
    trait: str | None = None
    directions: list[Direction] = Field(min_length=1)
    examples: Examples | None = None


class SweepArtifact(Sweep, Artifact):
    kind: Literal["sweep"] = "sweep"
    model_type: str
    quantised: bool
    trait: str | None = None
    judge: str | None = None
    examples: Examples | None = None

    @property
    def directions(self) -> list[Direction]:
        return [Direction(layer=self.layer, direction=self.direction, scale_clean=self.scale_clean)]
