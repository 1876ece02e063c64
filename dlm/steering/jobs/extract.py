"""Making a vector artifact."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from dlm.datatypes import Progress, Value, silent
from dlm.engine.model import Model
from dlm.errors import DlmError
from dlm.files.corpora import probes
from dlm.files.envelope import Provenance
from dlm.files.source import Source, located
from dlm.files.tags import name_of, trait_suffix
from dlm.steering.artifacts import VectorArtifact
from dlm.steering.direction import Method, UnstableSignError, differences_of, find_direction
from dlm.steering.effect import SAMPLING, swings
from dlm.steering.extraction import read_differences
from dlm.steering.held_out import checked
from dlm.steering.jobs.goals import goal_of
from dlm.steering.jobs.judges import DEFAULT_JUDGE, recorded_name
from dlm.steering.jobs.pair_sets import PairSet
from dlm.steering.jobs.train import MOST_PAIRS, trained
from dlm.steering.jobs.vectors import prompt_hash
from dlm.steering.jobs.workbench import Workbench
from dlm.steering.pooling import DEFAULT_POOLING, Pooling
from dlm.steering.readers.states import parse_states
from dlm.steering.schema import Extraction
from dlm.steering.training import trained_layers

AUTO_DEPTHS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
AUTO_PROMPTS = 12
# About where sweeps come to rest.
CHECKED_KAPPA = 0.4


class ExtractSettings(Value):
    layers: tuple[int, ...] | Literal["all", "auto"] | None = None
    layerfrac: float | None = None
    method: Literal[Method, "train"] | None = None
    """By default `train` for an instruction, and `svd` for pairs."""
    pool: Pooling = DEFAULT_POOLING
    judge: str = DEFAULT_JUDGE
    """For `auto` alone."""


def run_extract(
    bench: Workbench, pair_set: PairSet, settings: ExtractSettings | None = None, progress: Progress = silent
) -> VectorArtifact:
    model, settings = bench.model, settings or ExtractSettings()
    method, by_layer = settings.method or ("train" if pair_set.lesson else "svd"), None
    if method == "train":
        extraction = _trained(bench, pair_set, settings, progress)
    else:
        extraction, by_layer = _read_off(bench, pair_set, method, settings, progress)
    recorded = settings.model_dump() | model.tokenizer.settings
    recorded |= {"method": method, "judge": recorded_name(settings.judge), "italian": pair_set.italian}
    seen = (
        pair_set.lesson.prompts.values() if pair_set.lesson else [p.prompt for p in pair_set.split.fitted[:MOST_PAIRS]]
    )
    return VectorArtifact(
        **dict(extraction),
        tag=name_of(model.identity.id) + trait_suffix(pair_set.name, pair_set.italian),
        trait=pair_set.trait,
        swing_by_layer=by_layer,
        seen_prompts=sorted({*map(prompt_hash, seen)}),
        provenance=Provenance.of(model.identity, recorded, pair_set.sources),
    )


def _trained(bench: Workbench, pair_set: PairSet, settings: ExtractSettings, progress: Progress) -> Extraction:
    """Training finds each layer's share, so `all` and `auto` are its default."""
    model, named = bench.model, isinstance(settings.layers, tuple) or settings.layerfrac is not None
    scales = bench.scales(_layers(bench, settings) if named else trained_layers(model.shape.layers))
    result = trained(model, pair_set, scales, progress)
    return Extraction(
        n_pairs=len(pair_set.pairs),
        directions=result.directions,
        method="train",
        training=result.training,
        held_out=checked(model, pair_set.split.test, result.directions, result.training.kappa, True, progress),
    )


def _read_off(
    bench: Workbench, pair_set: PairSet, method: Method, settings: ExtractSettings, progress: Progress
) -> tuple[Extraction, dict[str, float] | None]:
    """The check is of a vector made without the held-out pairs. They then join it, unless a sweep will need them."""
    model, parts, by_layer = bench.model, pair_set.split, None
    scales, any_will_do = bench.scales(_layers(bench, settings)), settings.layers in ("all", "auto")
    kept_back = [*parts.test, *parts.validation] if pair_set.is_quiz else parts.test
    read = read_differences(model, pair_set.pairs, scales, settings.pool, progress)
    extraction = (read.without(kept_back) if pair_set.is_quiz else read).extraction(method, any_will_do)
    if settings.layers == "auto":
        by_layer = _swing_by_layer(model, extraction, pair_set, settings.judge, progress)
        best = max(extraction.directions, key=lambda found: by_layer[str(found.layer)])
        extraction = extraction.model_copy(update={"directions": [best]})
    middle = min(extraction.directions, key=lambda found: abs((found.layer or 0) - bench.layer_at(None)))
    held_out = None
    with suppress(UnstableSignError):
        blind = read.without(kept_back).direction(middle.layer or 0, method)
        held_out = checked(model, parts.test, [blind], CHECKED_KAPPA, pair_set.is_quiz, progress)
    return extraction.model_copy(update={"held_out": held_out}), by_layer


def extract_from_states(source: Source, layer: int | None = None, method: Method = "svd") -> VectorArtifact:
    chosen, rejected = parse_states(source)
    with located(source.name):
        direction = find_direction(differences_of(chosen, rejected), method, layer)
    return VectorArtifact(
        tag=name_of(Path(source.name).stem),
        n_pairs=len(chosen),
        directions=[direction],
        method=method,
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
    trait = pair_set.trait
    judge = goal_of(model, trait, False, judge_name, None, SAMPLING.max_tokens, trait.sweep_questions).judge
    if judge is None:
        raise DlmError("--layer auto compares layers by a judge", "Leave --judge out, or name one")
    # The second set of probes, so that a sweep on the first is a fair check of the choice.
    held_out = dict(list(probes(model.tokenizer.chat, pair_set.italian, alt=True).items())[:AUTO_PROMPTS])
    found = swings(model, extraction.directions, held_out, judge, progress)
    return {str(direction.layer): swing for direction, swing in zip(extraction.directions, found, strict=True)}
