"""Scoring a trait in text with a model other than the one that wrote it."""

from collections.abc import Callable, Sequence

import numpy as np
from pydantic import Field

from dlm.datatypes import Floats, Value
from dlm.errors import DlmError
from dlm.steering.pairs import Pair

Judge = Callable[[Sequence[str]], Floats]
"""A score for each text, higher with more of the trait."""

Features = Callable[[Sequence[str]], Floats]
"""A row of numbers for each text: an embedding, or a classifier's probabilities."""

MAX_EXAMPLES = 64


class Trait(Value):
    """What a vector carries of its trait: replies from both sides, for a judge, and how to ask for it."""

    name: str
    chosen: list[str] = Field(min_length=1)
    rejected: list[str] = Field(min_length=1)
    instructions: tuple[str, str] | None = None

    @classmethod
    def of(cls, name: str, pairs: Sequence[Pair], instructions: tuple[str, str] | None = None) -> "Trait":
        kept = [pairs[i] for i in np.linspace(0, len(pairs) - 1, min(len(pairs), MAX_EXAMPLES)).round().astype(int)]
        chosen, rejected = [pair.chosen.strip() for pair in kept], [pair.rejected.strip() for pair in kept]
        return cls(name=name, chosen=chosen, rejected=rejected, instructions=instructions)

    def instruction(self, negative: bool) -> str:
        """A system prompt that asks for the trait or its opposite: by example, where nothing names it."""
        if self.instructions:
            return self.instructions[negative]
        examples = (self.rejected if negative else self.chosen)[:3]
        return "Reply in the manner of these examples." + "".join(f"\n- {text[:160]}" for text in examples)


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
