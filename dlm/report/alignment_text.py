"""Which text a model prefers and where, in words, for the terminal and the page alike."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from dlm.alignment.schema import AlignedPair, Difference, Step

MOST_SPANS, SHARE_EXPLAINED, LEAST_SHARE, DRIVERS = 5, 0.8, 0.05, 3
TIE, NOTABLE_GAP = 0.05, 0.003


def preference_of(pair: AlignedPair) -> str:
    nats = sum(each.nats for each in pair.differences)
    if abs(nats) < TIE:
        return "The model finds the two texts equally likely."
    times = (
        f"{math.exp(abs(nats)):,.{1 if abs(nats) < 2 else 0}f}" if abs(nats) < 13.8 else f"10^{abs(nats) / 2.3026:.0f}"
    )
    winner = "target" if nats > 0 else "contrast"
    return f"The model prefers the {winner} by {abs(nats):.2f} nats: it is {times} times as likely."


def remarks_on(pair: AlignedPair) -> Iterator[str]:
    if spaced := [name for name, added in zip(("target", "contrast"), pair.added_spaces, strict=True) if added]:
        joint = f"…{str(pair.prompt)[-20:]}␣{getattr(pair, spaced[0])[:20]}"
        yield f"A space was put between the prompt and the {' and the '.join(spaced)}: {joint}"
    if pair.differences and abs(more := len(pair.target_tokens) - len(pair.contrast_tokens)) > 2:
        yield f"The {'target' if more > 0 else 'contrast'} has {abs(more)} tokens more, and each lowers a text's score."


def warnings_of(steps: Sequence[Step]) -> Iterator[str]:
    if (gap := max((abs(step.integration_gap) for step in steps), default=0)) > NOTABLE_GAP:
        yield f"On a very rough path, integrated gradients miss the change in score by {gap:.3f}."


def main_differences(pair: AlignedPair) -> list[Difference]:
    """The fewest that hold most of all the difference, whichever text they favour."""
    ranked = sorted(pair.differences, key=lambda each: -abs(each.nats))
    total, chosen = sum(abs(each.nats) for each in ranked), list[Difference]()
    for each in ranked[:MOST_SPANS]:
        if sum(abs(kept.nats) for kept in chosen) >= SHARE_EXPLAINED * total or (
            chosen and abs(each.nats) < LEAST_SHARE * total
        ):
            break
        chosen.append(each)
    return chosen


def difference_rows(pair: AlignedPair, steps: Sequence[Step]) -> list[tuple[str, str, str]]:
    """Nats, the text that they favour, and where. The last row is the rest, so that the rows add up."""
    main = main_differences(pair)
    rows = [(each.nats, _described(each) + _drivers(pair, each, steps)) for each in main]
    if main and len(main) < len(pair.differences):
        rows.append((sum(each.nats for each in pair.differences) - sum(each.nats for each in main), "all the rest"))
    return [(f"{abs(nats):.2f}", "target" if nats >= 0 else "contrast", where) for nats, where in rows]


def _described(difference: Difference) -> str:
    target, contrast = difference.target.text, difference.contrast.text
    if target == contrast:
        return f'"{target}", in both, after different words'
    if not (target and contrast):
        return f'"{target or contrast}", only in the {"target" if target else "contrast"}'
    return f'"{target}" against "{contrast}"'


def _drivers(pair: AlignedPair, difference: Difference, steps: Sequence[Step]) -> str:
    weights, earlier = Counter[str](), [*pair.source_tokens, *pair.target_tokens]
    for step in (each for each in steps if each.target_index in difference.target_indices):
        own = step.contrast_attribution or []
        tokens = [*earlier[: len(step.attribution or [])], *pair.contrast_tokens[step.contrast_index - len(own) :]]
        for token, value in zip(tokens, [*(step.attribution or []), *own], strict=False):
            weights[token.strip()] += abs(value) * bool(token.strip())  # type: ignore[assignment]
    strongest = [f'"{token}"' for token, weight in weights.most_common(DRIVERS) if weight]
    return f"; driven by {', '.join(strongest)}" if strongest else ""
