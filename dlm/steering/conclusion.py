"""What to do with a vector, from how each condition fared."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from dlm.datatypes import Floats
from dlm.steering.judge import Judge, is_clear
from dlm.steering.schema import Conclusion, Condition

MOST_ABILITY_LOST, ABILITY_SIGNIFICANCE = 0.05, 0.05
HARMS = {
    "nll": "its replies lose their sense",
    "repetition": "its replies loop",
    "early_stops": "its replies break off",
    "refusals": "it makes the model refuse",
    "relevance": "its replies drift from the question",
}


@dataclass(frozen=True)
class Showing:
    """A condition with its score on each item, for paired comparisons."""

    condition: Condition
    traits: Floats
    abilities: Floats


class Decision(NamedTuple):
    conclusion: Conclusion
    reason: str
    vector_passes: bool


def conclude(showings: Mapping[str, Showing], judge: Judge) -> Decision:
    plain, vector, prompt, both = map(showings.get, ("plain", "vector", "prompt", "both"))
    assert plain and vector
    weakest = min(filter(None, (plain, prompt)), key=lambda each: each.abilities.mean())

    def beats(one: Showing, other: Showing) -> bool:
        return judge.finds_gain(one.traits, other.traits)

    def score(showing: Showing) -> str:
        return format(showing.traits.mean(), ".0%" if judge.is_rate else ".3g")

    fault = _harm(vector, weakest) or (None if beats(vector, plain) else "it has no clear effect")
    figures = f"the trait scores {score(vector)} with the vector"
    figures += f", {score(prompt)} with the prompt" if prompt else ""
    figures += f" and {score(plain)} with neither" if prompt else f" and {score(plain)} without it"
    rivals = [each for each in (plain, prompt, None if fault else vector) if each]
    if both and not any(_harm(both, each) for each in rivals[1:]) and all(beats(both, each) for each in rivals):
        return Decision("use both", f"together they reach {score(both)}, while {figures}", True)
    if fault:
        fallback: Conclusion = "use the prompt" if prompt and beats(prompt, plain) else "do not ship"
        return Decision(fallback, f"the vector fails, since {fault}; {figures}", False)
    if prompt and judge.sign * (prompt.traits.mean() - vector.traits.mean()) > 0:
        return Decision("use the prompt", f"the vector works, but no better; {figures}", True)
    cost = prompt and _harm(vector, prompt)
    caveat = f"though beside the prompt {cost}" if cost else "and no harm was found"
    return Decision("ship the vector", f"{figures}, {caveat}", True)


def _harm(showing: Showing, reference: Showing) -> str | None:
    if (showing.condition.damage.value or 0) > 1:
        return HARMS[showing.condition.worst_symptom]
    losses = reference.abilities - showing.abilities
    if losses.mean() > MOST_ABILITY_LOST and is_clear(losses, ABILITY_SIGNIFICANCE):
        return f"it costs {100 * losses.mean():.0f} points of general ability"
    return None
