"""The artifacts that hold a steering vector."""

from typing import Literal

from pydantic import Field

from dlm.files.envelope import Artifact
from dlm.steering.schema import Direction, Evaluation, Extraction, Sweep, Trait


class VectorArtifact(Extraction, Artifact):
    kind: Literal["vector"] = "vector"
    directions: list[Direction] = Field(min_length=1)
    swing_by_layer: dict[str, float] | None = None
    """With `--layer auto`, each candidate's effect at equal cost."""
    trait: Trait | None = None
    seen_prompts: list[str] = []
    """A short hash of each prompt that shaped the vector or its strength. `evaluate` leaves those out."""


class SweepArtifact(Sweep, Artifact):
    kind: Literal["sweep"] = "sweep"
    model_type: str
    quantised: bool
    judge: str | None = None
    trait: Trait | None = None
    seen_prompts: list[str] = []
    """A short hash of each prompt that shaped the vector or its strength. `evaluate` leaves those out."""


class EvaluationArtifact(Evaluation, Artifact):
    kind: Literal["evaluation"] = "evaluation"
    kappa: float | None
    judge: str
    seen_prompts_left_out: int = 0
