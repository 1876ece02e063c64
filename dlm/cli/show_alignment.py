"""An alignment in the terminal: links, steps and the heat map."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from dlm.alignment.artifacts import AlignmentArtifact
from dlm.alignment.pairing import Alignments
from dlm.alignment.readers import pharaoh
from dlm.alignment.schema import AlignedPair, ScoredLink, Step, arrow
from dlm.cli.terminal import notice, number, plain, show, table
from dlm.report.alignment_text import difference_rows, preference_of, remarks_on, warnings_of

PAIRS_SHOWN, SHIFTS_SHOWN, STRONGEST_NAMED = 40, 8, 3


def show_pharaoh(result: AlignmentArtifact) -> None:
    print(*map(pharaoh, result.linked_words()), sep="\n")
    if result.error_rate is not None:
        notice(f"Alignment error rate: {result.error_rate:.2%}")


def warn_of_alignment(result: AlignmentArtifact, given: Sequence[Alignments]) -> None:
    if filled := sum(step.origin == "filled" and isinstance(given[step.pair], list) for step in result.steps):
        notice(f"Warning: the list leaves out {filled} of the target's tokens; they are paired by position.")
    for warning in warnings_of(result.steps):
        notice(f"Warning: {warning}")


def show_alignment(result: AlignmentArtifact, in_full: bool = False) -> None:
    steps, linked = defaultdict(list), result.provenance.settings["encoder"].lower() != "none"
    for step in result.steps:
        steps[step.pair].append(step)
    for index, pair in enumerate(result.pairs[:PAIRS_SHOWN]):
        links, lead = [link for link in result.word_links if link.pair == index], f"Pair {index + 1}. "
        if heading := lead * (len(result.pairs) > 1) + (preference_of(pair) if pair.differences else ""):
            show(plain(heading, "bold"))
        show(*_differences(pair, steps[index]), *_texts(pair, links), *_shifts(pair), *remarks_on(pair))
        if in_full or not pair.differences:
            show(*(_links(pair, links, len(result.pairs) > 1) if linked else ()))
            if steps[index] and (in_full or len(result.pairs) == 1):
                show("", _steps(steps[index]), *_heat_map(pair, steps[index]))
        show("")
    if not in_full and any(pair.differences for pair in result.pairs):
        notice("--table shows every link and token.")
    if len(result.pairs) > PAIRS_SHOWN:
        show(f"The file holds all {len(result.pairs)} pairs.")
    if result.error_rate is not None:
        show(f"Alignment error rate: {result.error_rate:.2%}")


def _differences(pair: AlignedPair, steps: Sequence[Step]) -> Iterator[RenderableType]:
    rows = table(["nats", "for the"], "where", wraps=True)
    for cells in difference_rows(pair, steps):
        rows.add_row(*map(plain, cells))
    if rows.row_count:
        yield rows
        yield ""


def _texts(pair: AlignedPair, links: Sequence[ScoredLink]) -> Iterator[RenderableType]:
    same = {(link.target_word, link.contrast_word) for link in links if link.target == link.contrast}
    sides = (("target  ", pair.target, pair.target_words), ("contrast", pair.contrast, pair.contrast_words))
    for side, (name, text, words) in enumerate(sides):
        unchanged, line, reached = {both[side] for both in same}, Text(f"{name}  "), 0
        for index, word in enumerate(words):
            line += plain(text[reached : word.span[0]]) + plain(word.text, "" if index in unchanged else "bold yellow")
            reached = word.span[1]
        yield line


def _links(pair: AlignedPair, links: Sequence[ScoredLink], brief: bool) -> Iterator[RenderableType]:
    scored = any(link.target_logprob is not None for link in links)
    rows = table(["link", *["contrast log p", "target log p"] * scored], "contrast → target")
    for link in links:
        if not (brief and link.target == link.contrast):
            logprobs = [number(link.contrast_logprob), number(link.target_logprob)] * scored
            rows.add_row(number(link.score), *logprobs, plain(arrow(link.contrast, link.target)))
    if rows.row_count:
        yield rows
    linked = [{link.target_word for link in links}, {link.contrast_word for link in links}]
    for name, words, taken in zip(
        ("target", "contrast"), (pair.target_words, pair.contrast_words), linked, strict=True
    ):
        if alone := [word.text for index, word in enumerate(words) if index not in taken]:
            yield plain(f"Only in the {name}: {' '.join(alone)}")


def _shifts(pair: AlignedPair) -> Iterator[Text]:
    words = sorted((word.steering_shift or 0, word.text) for word in [*pair.target_words, *pair.contrast_words])
    for name, sign in (("more", 1), ("less", -1)):
        moved = [f"{text} {shift:+.2f}" for shift, text in words[::-sign] if shift * sign > 0.005]
        if moved:
            yield plain(f"The vector makes {name} likely: {', '.join([*dict.fromkeys(moved)][:SHIFTS_SHOWN])}")


def _steps(steps: Sequence[Step]) -> Table:
    scored = steps[0].probability is not None
    rows = table(["target", "contrast", "origin", *["p", "contrast p", "difference"] * scored], "contrast → target")
    for step in steps:
        scores = [
            number(step.probability, ".4f"),
            number(step.contrast_prob, ".4f"),
            number(step.contrast_prob_diff, "+.4f"),
        ]
        label = plain(step.label)
        rows.add_row(str(step.target_index), str(step.contrast_index), step.origin, *scores * scored, label)
    return rows


def _heat_map(pair: AlignedPair, steps: Sequence[Step]) -> Iterator[RenderableType]:
    """For each step, the text before it with each token shaded; the strongest are named for a plain terminal."""
    for step in steps:
        if not step.attribution or not any(step.attribution):
            continue
        own = step.contrast_attribution or []
        inputs = list(zip([*pair.source_tokens, *pair.target_tokens], step.attribution, strict=False))
        others = list(zip(pair.contrast_tokens[step.contrast_index - len(own) :], own, strict=False))
        largest = max(abs(value) for _, value in inputs + others)
        strongest = sorted(inputs + others, key=lambda item: -abs(item[1]))[:STRONGEST_NAMED]
        named = ", ".join(f"{token.strip() or token!r} {value:.2g}" for token, value in strongest)
        yield ""
        yield plain(step.label, "bold") + plain(f"  most from {named}")
        for line in filter(None, (inputs, others)):
            yield Text.assemble("  ", *(plain(token, _shade(value / largest)) for token, value in line))


def _shade(share: float) -> str:
    pale = round(255 - 170 * abs(share))
    return f"black on rgb(255,{pale},{pale})" if share >= 0 else f"black on rgb({pale},{pale},255)"
