"""What a sweep or an evaluation looks for, from the trait that a vector carries and the user's own choices."""

from collections.abc import Sequence

from dlm.engine.model import Model
from dlm.steering.goal import Goal
from dlm.steering.held_out import accuracy_judge
from dlm.steering.jobs.judges import DEFAULT_JUDGE, make_judge
from dlm.steering.judge import Judge
from dlm.steering.pairs import Pair
from dlm.steering.schema import Question, Trait

# A vector that stands in for a system prompt must answer nearly as well as the prompt does.
RELEVANCE_KEPT_BESIDE_A_PROMPT, RELEVANCE_KEPT = 0.75, 0.5
LENGTH_MATTERS = 1.5


def goal_of(
    model: Model,
    trait: Trait | None,
    negative: bool,
    judge_name: str,
    instruction: str | None,
    max_tokens: int,
    questions: Sequence[Question | Pair] = (),
) -> Goal:
    """Where there are `questions` and no other judge was named, accuracy on them is the judge."""
    judge: Judge | None
    if questions and judge_name == DEFAULT_JUDGE:
        judge = accuracy_judge(model, [Pair(**dict(question)) for question in questions])
    else:
        judge = make_judge(judge_name, trait, model, max_tokens)
    judge = judge.reversed() if judge and negative else judge
    is_taught = bool(trait and trait.max_tokens)
    if not (judge or is_taught or instruction):
        return Goal()
    ratio = (trait.length_ratio if trait else 1) ** (-1 if negative else 1)
    shortens = ratio < 1 / LENGTH_MATTERS or bool(judge and judge.name == "length" and judge.sign < 0)
    return Goal(judge, instruction, RELEVANCE_KEPT_BESIDE_A_PROMPT if is_taught else RELEVANCE_KEPT, shortens)


def length_matters(trait: Trait | None, judge_name: str) -> bool:
    return judge_name == "length" or bool(trait and not 1 / LENGTH_MATTERS < trait.length_ratio < LENGTH_MATTERS)
