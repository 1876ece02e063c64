"""Making a vector artifact."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dlm.formats.artifacts import Provenance
from dlm.formats.corpora import trait_source
from dlm.formats.pairs import parse_pairs
from dlm.formats.states import parse_states
from dlm.formats.text import Source, located
from dlm.formats.vectors import VectorArtifact
from dlm.runs.tags import name_of, trait_suffix
from dlm.runs.workbench import Workbench
from dlm.steering.direction import Method, differences_of, find_direction
from dlm.steering.extraction import extract
from dlm.steering.judge import Examples
from dlm.steering.pairs import Pair
from dlm.values import Progress, Value, silent


@dataclass(frozen=True)
class PairSet:
    """Pairs under the name of their trait, with the files that they came from."""

    pairs: Sequence[Pair]
    trait: str = "pairs"
    italian: bool = False
    sources: Sequence[Source] = ()

    @classmethod
    def bundled(cls, trait: str, italian: bool = False) -> "PairSet":
        source = trait_source(trait, italian)
        return cls(parse_pairs(source), trait, italian, [source])

    @classmethod
    def read(cls, path: str | Path) -> "PairSet":
        source = Source.read(path)
        return cls(parse_pairs(source), Path(source.name).stem, sources=[source])


class ExtractSettings(Value):
    layers: tuple[int, ...] | Literal["all"] | None = None
    layerfrac: float | None = None
    method: Method = "svd"


def run_extract(
    bench: Workbench, pair_set: PairSet, settings: ExtractSettings | None = None, progress: Progress = silent
) -> VectorArtifact:
    model, settings = bench.model, settings or ExtractSettings()
    layers = range(model.shape.layers) if settings.layers == "all" else settings.layers
    scales = bench.scales(sorted(set(layers or [bench.layer_at(settings.layerfrac)])))
    extraction = extract(model, pair_set.pairs, scales, settings.method, progress)
    recorded = settings.model_dump() | {"chat_template": model.tokenizer.chat, "italian": pair_set.italian}
    return VectorArtifact(
        **dict(extraction),
        tag=name_of(model.identity.id) + trait_suffix(pair_set.trait, pair_set.italian),
        trait=pair_set.trait,
        examples=Examples.of(pair_set.pairs),
        provenance=Provenance.of(model.identity, recorded, pair_set.sources),
    )


def extract_from_states(source: Source, layer: int | None = None, method: Method = "svd") -> VectorArtifact:
    chosen, rejected = parse_states(source)
    with located(source.name):
        direction = find_direction(differences_of(chosen, rejected), method, layer)
    return VectorArtifact(
        tag=name_of(Path(source.name).stem),
        n_pairs=len(chosen),
        directions=[direction],
        provenance=Provenance.of(None, {"layer": layer, "method": method}, [source]),
    )
