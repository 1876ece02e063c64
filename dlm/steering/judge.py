"""Scoring a trait in text with a model other than the one that wrote it."""

from collections.abc import Callable, Sequence

import numpy as np

from dlm.errors import DlmError
from dlm.steering.pairs import Pair
from dlm.values import Floats, Value

Judge = Callable[[Sequence[str]], Floats]
"""A score for each text, higher with more of the trait."""

Features = Callable[[Sequence[str]], Floats]
"""A row of numbers for each text: an embedding, or a classifier's probabilities."""

MAX_EXAMPLES = 64


class Examples(Value):
    """Replies from both sides of the pairs: all that a judge needs."""

    chosen: list[str]
    rejected: list[str]

    @classmethod
    def of(cls, pairs: Sequence[Pair]) -> "Examples":
        spread = np.linspace(0, len(pairs) - 1, min(len(pairs), MAX_EXAMPLES)).round().astype(int)
        return cls(chosen=[pairs[i].chosen for i in spread], rejected=[pairs[i].rejected for i in spread])


def axis_judge(embed: Features, examples: Examples) -> Judge:
    """Position on the line from the rejected replies' mean embedding (0) to the chosen ones' (1)."""
    chosen, rejected = embed(examples.chosen).mean(axis=0), embed(examples.rejected).mean(axis=0)
    axis = chosen - rejected
    if not axis @ axis > 1e-10:
        raise DlmError("the judge cannot tell chosen from rejected", "Name another --judge, or none")
    return lambda texts: (embed(texts) - rejected) @ axis / (axis @ axis)


def telling_label(classify: Features, labels: Sequence[str], examples: Examples | None) -> str:
    """The label that most sets the chosen replies apart. Without examples it is the last one."""
    if examples is None:
        return labels[-1]
    return labels[int(np.argmax(classify(examples.chosen).mean(axis=0) - classify(examples.rejected).mean(axis=0)))]
