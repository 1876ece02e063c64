"""Scoring a trait in text with a model other than the one that wrote it."""

from collections.abc import Callable, Sequence

import numpy as np

from dlm.datatypes import Floats
from dlm.errors import DlmError
from dlm.steering.schema import Trait

Judge = Callable[[Sequence[str]], Floats]
"""A score for each text, higher with more of the trait."""

Features = Callable[[Sequence[str]], Floats]
"""A row of numbers for each text: an embedding, or a classifier's probabilities."""


def axis_judge(embed: Features, trait: Trait) -> Judge:
    """Position on the line from the rejected replies' mean embedding (0) to the chosen ones' (1)."""
    chosen, rejected = embed(trait.chosen).mean(axis=0), embed(trait.rejected).mean(axis=0)
    axis = chosen - rejected
    if not axis @ axis > 1e-10:
        raise DlmError("the judge cannot tell chosen from rejected", "Name another --judge, or none")
    return lambda texts: (embed(texts) - rejected) @ axis / (axis @ axis)


def telling_label(classify: Features, labels: Sequence[str], trait: Trait | None) -> str:
    """The label that most sets the chosen replies apart. Without a trait it is the last one."""
    if trait is None:
        return labels[-1]
    return labels[int(np.argmax(classify(trait.chosen).mean(axis=0) - classify(trait.rejected).mean(axis=0)))]
