"""Making a sweep artifact: choosing the vector, prompts and judge, and naming the run."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import Field

from dlm.errors import DlmError
from dlm.formats.artifacts import Provenance
from dlm.formats.corpora import probes
from dlm.formats.prompts import parse_prompts
from dlm.formats.text import Source
from dlm.formats.vectors import SweepArtifact
from dlm.models.tokenizer import Prompt
from dlm.runs.extract import ExtractSettings, PairSet, run_extract
from dlm.runs.tags import name_of, trait_suffix
from dlm.runs.vectors import VectorFile
from dlm.runs.workbench import DEFAULT_JUDGE, Workbench, make_judge
from dlm.steering.direction import random_direction, shuffled_direction
from dlm.steering.judge import Examples
from dlm.steering.orders import Search, run_alone
from dlm.steering.sweep import Subject, SweepSettings, sweep_search
from dlm.values import Floats, Progress, silent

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
    allow_other_model: bool = False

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


@dataclass(frozen=True)
class _Origin:
    """The direction to sweep, and what is known of its trait."""

    direction: Floats
    layer: int
    trait: str | None
    examples: Examples | None
    negative: bool
    sources: list[Source]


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
    prompts = _prompts(variant, model.tokenizer.chat, prompt_file)
    if not variant.predict:
        model.encode_prompts(prompts, variant.max_tokens)  # One that is too long is refused before any work.
    origin = _from_file(bench, variant, vector) if vector else _from_trait(bench, variant, progress)
    scale = bench.scales([origin.layer])[origin.layer]
    direction = origin.direction if variant.shuffle is None else shuffled_direction(origin.direction, variant.shuffle)
    judge_name, judge = make_judge("none" if variant.predict else variant.judge, origin.examples)
    subject = Subject(
        -direction if variant.negative else direction,
        origin.layer,
        scale,
        judge,
        variant.negative != origin.negative,
    )
    result = yield from sweep_search(model, subject, prompts, variant)
    sampler = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}
    settings = variant.model_dump() | sampler | {"chat_template": model.tokenizer.chat, "prompts": [*prompts.values()]}
    return SweepArtifact(
        **dict(result),
        tag=variant.tag(model.identity.id, origin.trait),
        model_type=model.identity.model_type,
        quantised=model.identity.quantised,
        trait=origin.trait,
        judge=judge_name,
        examples=origin.examples,
        provenance=Provenance.of(model.identity, settings, filter(None, [*origin.sources, prompt_file])),
    )


def _prompts(variant: Variant, chat: bool, prompt_file: Source | None) -> Mapping[str, Prompt]:
    offered = parse_prompts(prompt_file) if prompt_file else probes(chat, variant.ita, variant.alt)
    count = variant.n_prompts or (len(offered) if prompt_file else DEFAULT_PROMPTS)
    if count > len(offered):
        raise DlmError(
            f"{count} prompts were asked for, and there are {len(offered)}",
            "Lower --n-prompts, or give more with --prompts",
        )
    return dict(list(offered.items())[:count])


def _from_trait(bench: Workbench, variant: Variant, progress: Progress) -> _Origin:
    layer = bench.layer_at(variant.layerfrac) if variant.layer is None else variant.layer
    pair_set = PairSet.bundled(variant.trait, variant.ita)
    if variant.random is None:
        direction = run_extract(bench, pair_set, ExtractSettings(layers=(layer,)), progress).directions[0].direction
    else:
        direction = random_direction(bench.model.shape.width, variant.random)
    return _Origin(direction, layer, variant.trait, Examples.of(pair_set.pairs), False, list(pair_set.sources))


def _from_file(bench: Workbench, variant: Variant, vector: VectorFile) -> _Origin:
    vector.require_fit(bench.model, variant.allow_other_model)
    found = vector.direction_at(variant.layer if variant.layerfrac is None else bench.layer_at(variant.layerfrac))
    layer = bench.layer_at(None) if found.layer is None else found.layer
    artifact = vector.artifact
    negative = isinstance(artifact, SweepArtifact) and artifact.negative
    return _Origin(found.direction, layer, artifact.trait or artifact.tag, artifact.examples, negative, [vector.source])
