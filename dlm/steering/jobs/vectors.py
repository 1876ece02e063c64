"""Taking a stored vector to a model at some strength, and refusing one that does not belong there."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dlm.checkpoints import peft
from dlm.checkpoints.adapters import Adapter
from dlm.checkpoints.checkpoint import cached_checkpoint
from dlm.datatypes import Floats
from dlm.engine.model import Model
from dlm.engine.steered import steered
from dlm.errors import DlmError
from dlm.files.envelope import parse_artifact
from dlm.files.source import Source, located
from dlm.messages import Prompt, last_turn
from dlm.steering.artifacts import SweepArtifact, VectorArtifact
from dlm.steering.caveats import caveats_of
from dlm.steering.direction import unit_shifts
from dlm.steering.jobs.workbench import Workbench
from dlm.steering.readers.control_vectors import is_control_vector, parse_control_vector
from dlm.steering.readers.gguf_adapters import is_gguf_adapter
from dlm.steering.schema import Direction, Trait

BARE_KAPPA = 0.2


@dataclass(frozen=True)
class Dose:
    """A vector at its strength: what to add at each layer."""

    source: Source
    shifts: dict[int, Floats]
    kappa: float | None
    adapter: Adapter | None = None
    """In place of shifts, where the file was an adapter."""

    @property
    def digest(self) -> list[Any]:
        """All that tells it from another."""
        return [self.source.sha256, self.kappa, list(self.shifts)]

    def described(self) -> dict[str, Any]:
        alphas = {str(layer): float(np.linalg.norm(shift)) for layer, shift in self.shifts.items()}
        return {"file": self.source.name, "kappa": self.kappa, "alpha_by_layer": alphas}


def prompt_hash(prompt: Prompt) -> str:
    return hashlib.sha256(" ".join(last_turn(prompt).casefold().split()).encode()).hexdigest()[:12]


def combined(doses: Sequence[Dose]) -> dict[int, Floats]:
    layers = sorted({layer for dose in doses for layer in dose.shifts})
    return {layer: np.sum([d.shifts[layer] for d in doses if layer in d.shifts], axis=0) for layer in layers}


def adapters_of(doses: Sequence[Dose]) -> list[Adapter]:
    return [dose.adapter for dose in doses if dose.adapter]


def is_peft(path: str | Path) -> bool:
    return Path(path).name in (peft.CONFIG, peft.WEIGHTS) or Path(path, peft.CONFIG).is_file()


def require_own(source: Source, made_with: Mapping[str, str], name: str, fingerprint: str) -> None:
    if made_with.get("fingerprint", fingerprint) != fingerprint:
        raise DlmError(
            f"{source.name} was made with another model, {made_with.get('model_id')}, not these weights of {name}",
            "Extract a vector from this model, or pass --allow-other-model",
        )


@dataclass(frozen=True)
class VectorFile:
    """A vector, a sweep, or a control vector that dlm or another tool exported."""

    source: Source
    directions: list[Direction]
    model: dict[str, str] = field(default_factory=dict)
    """What the file says of its model: `model_id`, `fingerprint` and `model_hint`, where known."""
    trait: Trait | None = None
    recommended: float | None = None
    built_in: dict[int, Floats] | None = None
    """An exported vector's shifts, which hold its strength."""
    negative: bool = False
    trained_kappa: float | None = None
    found_no_gain: bool = False
    judge: str | None = None
    """The one that its sweep was asked to use."""
    seen_prompts: frozenset[str] = frozenset()
    caveats: tuple[str, ...] = ()
    """What speaks against shipping it."""

    @classmethod
    def read(cls, path: str | Path) -> "VectorFile":
        if is_peft(path) or is_gguf_adapter(source := Source.read(path)):
            raise DlmError(f"{path} is an adapter, and no vector", "Give the sweep or vector that it was exported from")
        return cls.parse(source)

    @classmethod
    def parse(cls, source: Source) -> "VectorFile":
        if not is_control_vector(source):
            return cls.of(parse_artifact(source, VectorArtifact, SweepArtifact), source)  # type: ignore[arg-type]
        exported = parse_control_vector(source)
        directions = [
            Direction(
                layer=layer,
                direction=shift / np.linalg.norm(shift.astype(float)),
                scale_clean=_number(exported.metadata.get(f"scale_clean.{layer}")),
            )
            for layer, shift in exported.shifts.items()
        ]
        return cls(source, directions, exported.metadata, built_in=exported.shifts)

    @classmethod
    def of(cls, artifact: VectorArtifact | SweepArtifact, source: Source | None = None) -> "VectorFile":
        source, own = source or Source(artifact.tag, artifact.to_json()), artifact.provenance.model
        model = (
            {} if own is None else {"model_id": own.id, "fingerprint": own.fingerprint, "model_hint": own.model_type}
        )
        vector = cls(source, artifact.directions, model, artifact.trait, seen_prompts=frozenset(artifact.seen_prompts))
        if isinstance(artifact, VectorArtifact):
            return replace(vector, trained_kappa=artifact.training.kappa if artifact.training else None)
        return replace(
            vector,
            recommended=artifact.recommended.kappa if artifact.recommended else None,
            negative=artifact.negative,
            caveats=tuple(caveats_of(artifact)),
            trained_kappa=artifact.trained_kappa,
            found_no_gain=bool(artifact.curve and not artifact.recommended),
            judge=str(artifact.provenance.settings.get("judge", "none")),
        )

    def dose(
        self,
        kappa: float | None = None,
        layer: int | None = None,
        bench: Workbench | None = None,
        allow_other_model: bool = False,
    ) -> Dose:
        """A sweep at its recommended strength, a vector at its trained or a gentle one, and an export as it stands."""
        if bench:
            self.require_fit(bench.model, allow_other_model)
        if self.built_in and kappa is None:
            layers = [found.layer for found in self._selected(layer, bench)]
            return Dose(self.source, {n: shift for n, shift in self.built_in.items() if n in layers}, None)
        if kappa is None:
            kappa = self.usual_kappa(layer)
        return Dose(self.source, {n: kappa * unit for n, unit in unit_shifts(self.scaled(layer, bench)).items()}, kappa)

    def usual_kappa(self, layer: int | None = None) -> float:
        if self.found_no_gain:
            raise DlmError(
                f"{self.source.name} recommends no strength, since its judge found no gain",
                "Choose one with --kappa, or make a better vector with `dlm extract --method train`",
            )
        if layer is not None and len(self.directions) > 1:
            return BARE_KAPPA
        return next(each for each in (self.recommended, self.trained_kappa, BARE_KAPPA) if each is not None)

    def scaled(self, layer: int | None, bench: Workbench | None) -> list[Direction]:
        """The directions to apply, each with its layer's scale and its share of the strength."""
        chosen = self._selected(layer, bench)
        if chosen[0].layer is None:
            raise DlmError(f"{self.source.name} names no layer", "Say where its states were read with --layer")
        layers = [int(found.layer or 0) for found in chosen]
        scales = [found.scale_clean or 0 for found in chosen]
        if not all(scales) and not bench:
            raise DlmError(f"{self.source.name} has no scale to measure κ by", "Run `dlm sweep --vector` on it first")
        if bench and not all(scales):
            scales = [scale.scale_clean for scale in bench.scales(layers).values()]
        sizes = [found.share or 1 for found in chosen]
        if self.built_in:
            sizes = [float(np.linalg.norm(self.built_in[n])) / scale for n, scale in zip(layers, scales, strict=True)]
        return [
            found.model_copy(update={"scale_clean": scale, "share": size / sum(sizes)})
            for found, scale, size in zip(chosen, scales, sizes, strict=True)
        ]

    def require_fit(self, model: Model, allow_other_model: bool) -> None:
        if sizes := {len(found.direction) for found in self.directions} - {model.shape.width}:
            raise DlmError(
                f"{self.source.name} is for another model: it has width {min(sizes)}, and {model.identity.id} "
                f"has {model.shape.width}",
                "Extract a vector from this model",
            )
        if not allow_other_model:
            require_own(self.source, self.model, model.identity.id, model.identity.fingerprint)

    def _selected(self, layer: int | None, bench: Workbench | None) -> list[Direction]:
        held, name = ", ".join(str(found.layer) for found in self.directions), self.source.name
        if layer is not None:
            chosen = [f.model_copy(update={"layer": layer}) for f in self.directions if f.layer in (None, layer)][:1]
            if not chosen:
                raise DlmError(f"{name} has no direction for layer {layer}", f"Choose from {held}")
        elif self.built_in and bench:
            with located(name):
                bench.model.require_layer(min(self.built_in))
            # Like llama.cpp, pass over any layer that lies beyond the model.
            chosen = [found for found in self.directions if int(found.layer or 0) < bench.model.shape.layers]
        elif len(self.directions) == 1 or self.built_in or self.directions[0].share:
            chosen = self.directions
        else:
            raise DlmError(f"{name} holds layers {held}", "Choose one with --layer")
        if bench:
            for found in chosen:
                bench.model.require_layer(found.layer or 0)
        return chosen


@contextmanager
def steer(
    module: Any,
    *paths: str | Path,
    kappa: float | None = None,
    layer: int | None = None,
    allow_other_model: bool = False,
) -> Iterator[None]:
    """Apply vector files to a transformers or mlx-lm model that you loaded, until the block ends."""
    vectors = [VectorFile.read(path) for path in paths]
    checkpoint = None if allow_other_model else cached_checkpoint(getattr(module, "name_or_path", ""))
    if checkpoint:
        for vector in vectors:
            require_own(vector.source, vector.model, checkpoint.id, checkpoint.fingerprint)
    with steered(module, combined([vector.dose(kappa, layer) for vector in vectors])):
        yield


def _number(text: str | None) -> float | None:
    with suppress(TypeError, ValueError):
        return value if 0 < (value := float(text)) < np.inf else None  # type: ignore[arg-type]
    return None
