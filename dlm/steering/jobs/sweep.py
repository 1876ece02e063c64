"""Making a sweep artifact: choosing the vector, prompts and judge, and naming the run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from dlm.datatypes import Progress, silent
from dlm.engine.model import Model
from dlm.errors import DlmError
from dlm.files.corpora import probes
from dlm.files.envelope import Provenance
from dlm.files.prompts import parse_prompts
from dlm.files.source import Source
from dlm.files.tags import name_of, trait_suffix
from dlm.messages import Prompt, all_under
from dlm.steering.artifacts import SweepArtifact
from dlm.steering.direction import random_direction, shuffled_direction
from dlm.steering.extraction import extract
from dlm.steering.goal import Goal
from dlm.steering.jobs.goals import goal_of, length_matters
from dlm.steering.jobs.judges import DEFAULT_JUDGE, recorded_name
from dlm.steering.jobs.pair_sets import PairSet
from dlm.steering.jobs.vectors import VectorFile, prompt_hash
from dlm.steering.jobs.workbench import Workbench
from dlm.steering.schema import Direction, Trait
from dlm.steering.searches import Search, run_alone
from dlm.steering.sweep import Subject, SweepSettings, leading_layer, sweep_search

DEFAULT_PROMPTS = 16


class Variant(SweepSettings):
    """One curve's settings, under the names of `dlm sweep`'s flags."""

    trait: str = "tone"
    random: int | None = Field(default=None, ge=0)
    shuffle: int | None = Field(default=None, ge=0)
    layer: int | None = None
    layerfrac: float | None = Field(default=None, ge=0, le=1)
    negative: bool = False
    ita: bool = False
    alt: bool = False
    n_prompts: int | None = Field(default=None, ge=1)
    judge: str = DEFAULT_JUDGE
    instruction: str | None = None
    system: str | None = None
    allow_other_model: bool = False

    @property
    def is_control(self) -> bool:
        return self.random is not None or self.shuffle is not None

    @property
    def is_plain(self) -> bool:
        """Whether it is `tone` at the default depth, on the first English probes."""
        return self.model_copy(update={"n_prompts": None}).tag("plain", self.trait) == "plain"

    def tag(self, model: str, trait: str | None) -> str:
        suffixes = {
            "_alt": self.alt,
            f"_n{self.n_prompts}": self.n_prompts not in (None, DEFAULT_PROMPTS),
            f"_rnd{self.random}": self.random is not None,
            f"_shuf{self.shuffle}": self.shuffle is not None,
            f"_L{self.layer}": self.layer is not None,
            f"_Lf{self.layerfrac or 0:g}": self.layerfrac is not None,
            "_neg": self.negative,
        }
        return name_of(model) + trait_suffix(trait, self.ita) + "".join(s for s, used in suffixes.items() if used)


def run_sweep(
    bench: Workbench,
    variant: Variant | None = None,
    vector: VectorFile | None = None,
    prompt_file: Source | None = None,
    progress: Progress = silent,
) -> SweepArtifact:
    return run_alone(bench.model, sweep_job(bench, variant or Variant(), vector, prompt_file, progress), progress)


def sweep_job(
    bench: Workbench,
    variant: Variant,
    vector: VectorFile | None = None,
    prompt_file: Source | None = None,
    progress: Progress = silent,
) -> Search[SweepArtifact]:
    model = bench.model
    trait = vector.trait if vector else None
    if "max_tokens" not in variant.model_fields_set:
        variant = variant.model_copy(update={"max_tokens": _allowance(trait, variant)})
    system = variant.system or (trait.system if trait else None)
    prompts = all_under(system, _prompts(variant, model.tokenizer.chat, prompt_file))
    if not variant.predict:
        model.encode_prompts(prompts, variant.max_tokens)  # One that is too long is refused before any work.
    if vector:
        vector.require_fit(model, variant.allow_other_model)
        # A sweep's α and κ are in this model's scale, whichever model the vector came from.
        vector = replace(vector, directions=[d.model_copy(update={"scale_clean": None}) for d in vector.directions])
    origin = vector or _bundled_vector(bench, variant, progress)
    directions = [_varied(found, variant) for found in origin.scaled(_layer(bench, variant, origin), bench)]
    layer, negative = leading_layer(directions), variant.negative != origin.negative
    goal = Goal() if variant.predict else _goal(model, origin.trait, negative, variant)
    trained_kappa = origin.trained_kappa if len(directions) == len(origin.directions) else None
    subject = Subject(directions, bench.scales([layer])[layer], goal, negative, trained_kappa)
    result = yield from sweep_search(model, subject, prompts, variant, progress)
    sampler = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}
    settings = variant.model_dump() | sampler | model.tokenizer.settings | {"prompts": [*prompts.values()]}
    settings |= {"judge": recorded_name(variant.judge), "system": system}
    return SweepArtifact(
        **dict(result),
        tag=variant.tag(model.identity.id, origin.trait.name if origin.trait else Path(origin.source.name).stem),
        model_type=model.identity.model_type,
        quantised=model.identity.quantised,
        trait=origin.trait,
        judge=goal.judge.name if goal.judge else None,
        seen_prompts=sorted({*origin.seen_prompts, *map(prompt_hash, prompts.values())}),
        provenance=Provenance.of(model.identity, settings, filter(None, [origin.source, prompt_file])),
    )


def _allowance(trait: Trait | None, variant: Variant) -> int:
    """Replies long enough to hold the trait."""
    if trait and trait.max_tokens:
        return trait.max_tokens
    return 2 * variant.max_tokens if length_matters(trait, variant.judge) else variant.max_tokens


def _goal(model: Model, trait: Trait | None, negative: bool, variant: Variant) -> Goal:
    # Reading each reply under the instruction costs a pass, which a sweep that asks only for the boundary is spared.
    is_wanted = trait and not variant.is_control and (trait.max_tokens or variant.judge.lower() != "none")
    instruction = variant.instruction or (trait.instruction(negative) if trait and is_wanted else None)
    questions = trait.sweep_questions if trait else ()
    return goal_of(model, trait, negative, variant.judge, instruction, variant.max_tokens, questions)


def _prompts(variant: Variant, chat: bool, prompt_file: Source | None) -> Mapping[str, Prompt]:
    offered = parse_prompts(prompt_file) if prompt_file else probes(chat, variant.ita, variant.alt)
    count = variant.n_prompts or (len(offered) if prompt_file else DEFAULT_PROMPTS)
    if count > len(offered):
        raise DlmError(
            f"{count} prompts were asked for, and there are {len(offered)}",
            "Lower --n-prompts, or give more with --prompts",
        )
    return dict(list(offered.items())[:count])


def _layer(bench: Workbench, variant: Variant, vector: VectorFile | None = None) -> int | None:
    """The layer that was asked for; else half the depth, unless the vector has layers of its own."""
    if variant.layer is not None:
        return variant.layer
    has_own = vector and vector.directions[0].layer is not None
    return None if has_own and variant.layerfrac is None else bench.layer_at(variant.layerfrac)


def _bundled_vector(bench: Workbench, variant: Variant, progress: Progress) -> VectorFile:
    layer, pair_set = _layer(bench, variant) or 0, PairSet.bundled(variant.trait, variant.ita)
    if variant.random is not None:
        found = Direction(layer=layer, direction=random_direction(bench.model.shape.width, variant.random))
    else:
        key = variant.trait, variant.ita, layer
        if key not in bench.extracted:
            vector = extract(bench.model, pair_set.pairs, bench.scales([layer]), progress=progress)
            bench.extracted[key] = vector.directions[0]
        found = bench.extracted[key]
    return VectorFile(pair_set.sources[0], [found], trait=pair_set.trait)


def _varied(found: Direction, variant: Variant) -> Direction:
    direction = found.direction if variant.shuffle is None else shuffled_direction(found.direction, variant.shuffle)
    signed = -direction if variant.negative else direction
    return Direction(layer=found.layer, direction=signed, scale_clean=found.scale_clean, share=found.share)
