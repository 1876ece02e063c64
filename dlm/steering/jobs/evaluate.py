"""Making an evaluation artifact."""

from collections.abc import Mapping
from dataclasses import replace

from pydantic import Field

from dlm.datatypes import Progress, silent
from dlm.engine.request import Steering
from dlm.errors import DlmError
from dlm.files.corpora import evaluation_prompts, question_source
from dlm.files.envelope import Provenance
from dlm.files.prompts import parse_prompts
from dlm.files.source import Source
from dlm.files.tags import name_of, trait_suffix
from dlm.messages import Prompt, all_under, under_system
from dlm.steering.artifacts import EvaluationArtifact
from dlm.steering.evaluation import EvaluationSettings, evaluate
from dlm.steering.jobs.goals import RELEVANCE_KEPT, goal_of
from dlm.steering.jobs.judges import DEFAULT_JUDGE, is_command, recorded_name
from dlm.steering.jobs.pair_sets import PairSet
from dlm.steering.jobs.vectors import VectorFile, prompt_hash
from dlm.steering.jobs.workbench import Workbench
from dlm.steering.readers.questions import parse_questions


class EvaluateSettings(EvaluationSettings):
    """Under the names of `dlm evaluate`'s flags. What is left out is taken from the vector's file."""

    kappa: float | None = None
    layer: int | None = None
    judge: str | None = None
    instruction: str | None = None
    system: str | None = None
    n_prompts: int | None = Field(default=None, ge=1)
    allow_other_model: bool = False


def run_evaluate(
    bench: Workbench,
    vector: VectorFile,
    settings: EvaluateSettings | None = None,
    prompt_file: Source | None = None,
    pairs: PairSet | None = None,
    question_file: Source | None = None,
    progress: Progress = silent,
) -> EvaluationArtifact:
    model, settings = bench.model, settings or EvaluateSettings()
    dose = vector.dose(settings.kappa, settings.layer, bench, settings.allow_other_model)
    trait, negative = vector.trait or (pairs.trait if pairs else None), vector.negative != ((dose.kappa or 0) < 0)
    system = settings.system or (trait.system if trait else None)
    offered = parse_prompts(prompt_file) if prompt_file else evaluation_prompts()
    unseen = _unseen(offered, vector)
    facts = parse_questions(question_file or question_source())
    if system:
        facts = {place: replace(fact, question=under_system(fact.question, system)) for place, fact in facts.items()}
    goal = goal_of(
        model,
        trait,
        negative,
        settings.judge or (DEFAULT_JUDGE if pairs else _judge_of(vector)),
        settings.instruction or (trait.instruction(negative) if trait else None),
        settings.max_tokens,
        pairs.pairs if pairs else trait.evaluation_questions if trait else (),
    )
    prompts = all_under(system, dict([*unseen.items()][: settings.n_prompts]))
    goal = replace(goal, relevance_kept=goal.relevance_kept or RELEVANCE_KEPT)
    result = evaluate(model, Steering(dose.shifts), goal, prompts, facts, settings, progress)
    judge = goal.judge.name if goal.judge else ""
    recorded = settings.model_dump() | model.tokenizer.settings | {"judge": recorded_name(judge), "system": system}
    sources = [vector.source, prompt_file, question_file, *(pairs.sources if pairs else ())]
    return EvaluationArtifact(
        **dict(result),
        tag=name_of(model.identity.id) + trait_suffix(trait.name if trait else None, False),
        kappa=dose.kappa,
        judge=judge,
        seen_prompts_left_out=len(offered) - len(unseen),
        provenance=Provenance.of(model.identity, recorded, filter(None, sources)),
    )


def _unseen(prompts: Mapping[str, Prompt], vector: VectorFile) -> dict[str, Prompt]:
    unseen = {place: prompt for place, prompt in prompts.items() if prompt_hash(prompt) not in vector.seen_prompts}
    if not unseen:
        raise DlmError(
            "training or the sweep saw every one of these prompts, which would flatter the vector",
            "Give other --prompts, or none for the bundled ones",
        )
    return unseen


def _judge_of(vector: VectorFile) -> str:
    if is_command(vector.judge or ""):
        raise DlmError(
            f"{vector.source.name} was judged by a command, and dlm runs none that a file names",
            "Give it again with --judge",
        )
    return DEFAULT_JUDGE if vector.judge in (None, "none") else str(vector.judge)
