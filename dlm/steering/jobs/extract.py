"""Making a vector artifact."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dlm.datatypes import Progress, Value, silent
from dlm.engine.model import Model
from dlm.errors import DlmError
from dlm.files.corpora import audit_prompts, probes, trait_instructions, trait_source
from dlm.files.envelope import Provenance
from dlm.files.source import Source, located
from dlm.files.tags import name_of, trait_suffix
from dlm.steering.artifacts import VectorArtifact
from dlm.steering.direction import Method, differences_of, find_direction
from dlm.steering.effect import swings
from dlm.steering.extraction import extract
from dlm.steering.instructing import pairs_from_instructions
from dlm.steering.jobs.judges import DEFAULT_JUDGE, make_judge
from dlm.steering.jobs.workbench import Workbench
from dlm.steering.pairs import Pair
from dlm.steering.pooling import DEFAULT_POOLING, Pooling
from dlm.steering.readers.pairs import parse_pairs, parse_text_files
from dlm.steering.readers.states import parse_states
from dlm.steering.schema import Extraction, Trait

AUTO_DEPTHS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
AUTO_PROMPTS = 12


@dataclass(frozen=True)
class PairSet:
    """Pairs under the name of their trait, with the files that they came from."""

    pairs: Sequence[Pair]
    name: str = "pairs"
    italian: bool = False
    sources: Sequence[Source] = ()
    instructions: tuple[str, str] | None = None

    @classmethod
    def bundled(cls, trait: str, italian: bool = False) -> "PairSet":
        source = trait_source(trait, italian)
        return cls(parse_pairs(source), trait, italian, [source], trait_instructions(trait, italian))

    @classmethod
    def read(cls, path: str | Path, negative: str | Path | None = None) -> "PairSet":
        """One file of pairs, or two text files whose lines pair up."""
        sources = [Source.read(each) for each in (path, negative) if each]
        pairs = parse_text_files(*sources) if negative else parse_pairs(sources[0])
        return cls(pairs, Path(sources[0].name).stem, sources=sources)

    @classmethod
    def instructed(cls, model: Model, instructions: tuple[str, str], progress: Progress = silent) -> "PairSet":
        pairs = pairs_from_instructions(model, instructions, audit_prompts(), progress)
        return cls(pairs, name_of(instructions[0][:30].lower().replace("/", " ")), instructions=instructions)

    @property
    def trait(self) -> Trait:
        return Trait.of(self.name, self.pairs, self.instructions)


class ExtractSettings(Value):
    layers: tuple[int, ...] | Literal["all", "auto"] | None = None
    layerfrac: float | None = None
    method: Method = "svd"
    pool: Pooling = DEFAULT_POOLING
    judge: str = DEFAULT_JUDGE
    """For `auto` alone."""


def run_extract(
    bench: Workbench, pair_set: PairSet, settings: ExtractSettings | None = None, progress: Progress = silent
) -> VectorArtifact:
    model, settings = bench.model, settings or ExtractSettings()
    scales = bench.scales(_layers(bench, settings))
    any_will_do = settings.layers in ("all", "auto")
    extraction = extract(model, pair_set.pairs, scales, settings.method, settings.pool, any_will_do, progress)
    by_layer = None
    if settings.layers == "auto":
        by_layer = _swing_by_layer(model, extraction, pair_set, settings.judge, progress)
        best = max(extraction.directions, key=lambda found: by_layer[str(found.layer)])
        extraction = extraction.model_copy(update={"directions": [best]})
    recorded = settings.model_dump() | model.tokenizer.settings | {"italian": pair_set.italian}
    return VectorArtifact(
        **dict(extraction),
        tag=name_of(model.identity.id) + trait_suffix(pair_set.name, pair_set.italian),
        trait=pair_set.trait,
        swing_by_layer=by_layer,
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


def _layers(bench: Workbench, settings: ExtractSettings) -> list[int]:
    if settings.layers == "all":
        return list(range(bench.model.shape.layers))
    if settings.layers == "auto":
        # llama.cpp cannot steer layer 0.
        return sorted({bench.layer_at(depth) for depth in AUTO_DEPTHS} - {0}) or [0]
    return sorted(set(settings.layers or [bench.layer_at(settings.layerfrac)]))


def _swing_by_layer(
    model: Model, extraction: Extraction, pair_set: PairSet, judge_name: str, progress: Progress
) -> dict[str, float]:
    _, judge = make_judge(judge_name, pair_set.trait, model.runtime)
    if judge is None:
        raise DlmError("--layer auto compares layers by a judge", "Leave --judge out, or name one")
    # The second set of probes, so that a sweep on the first is a fair check of the choice.
    held_out = dict(list(probes(model.tokenizer.chat, pair_set.italian, alt=True).items())[:AUTO_PROMPTS])
    found = swings(model, extraction.directions, held_out, judge, progress)
    return {str(direction.layer): swing for direction, swing in zip(extraction.directions, found, strict=True)}
