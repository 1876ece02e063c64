"""Figures of verdicts and alignments."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from dlm.alignment.artifacts import AlignmentArtifact
from dlm.verification.artifacts import VerdictArtifact
from dlm.verification.schema import Position

LINE_CHARACTERS, REPLY_LINES, MOST_LABELS = 72, 8, 40
# A gap of this many times the honest noise gets the darkest shade.
DARKEST = 8


def heat_of(position: Position, verdict: VerdictArtifact) -> float:
    return min((position.gap or 0) / verdict.noise / DARKEST, 1)


def draw_verdict(figure: FigureBase, verdict: VerdictArtifact, with_reply: bool = True) -> None:
    panels = figure.subplots(1 + with_reply, squeeze=False, height_ratios=[3, 1][: 1 + with_reply])[:, 0]
    both = [p for p in verdict.positions if p.reported is not None and p.recomputed is not None]
    points = np.array([(p.recomputed, p.reported, heat_of(p, verdict)) for p in both], float).reshape(-1, 3)
    panels[0].axline((0, 0), slope=1, color="0.6", linewidth=0.8)
    dots = panels[0].scatter(
        *points.T[:2], c=DARKEST * points[:, 2], s=10, cmap="viridis_r", vmin=0, vmax=DARKEST, rasterized=True
    )
    figure.colorbar(dots, ax=panels[0], label="gap, in multiples of the honest noise")
    title = f"{verdict.verdict} (same-model probability {verdict.same_model_probability:.2f})"
    panels[0].set(xlabel="recomputed log-probability", ylabel="reported log-probability", title=title)
    if with_reply:
        _draw_reply(panels[1], verdict)


def _draw_reply(axes: Axes, verdict: VerdictArtifact) -> None:
    axes.set(xlim=(0, LINE_CHARACTERS), ylim=(REPLY_LINES, 0))
    axes.axis("off")
    column = line = 0
    for position in (p for p in verdict.positions if p.record == verdict.positions[0].record):
        text = _label(position.token) or " "
        if column + len(text) > LINE_CHARACTERS:
            column, line = 0, line + 1
        if line == REPLY_LINES:
            break
        axes.barh(line + 0.5, len(text), 0.9, column, color=colormaps["Reds"](0.7 * heat_of(position, verdict)))
        axes.text(column, line + 0.5, text, family="monospace", fontsize=8, va="center", in_layout=False)
        column += len(text)


def draw_alignment(figure: FigureBase, alignment: AlignmentArtifact, index: int = 0) -> None:
    pair = alignment.pairs[index]
    steps = [step for step in alignment.steps if step.pair == index and step.attribution]
    panels = figure.subplots(1 + bool(steps), squeeze=False)[:, 0]
    links = np.zeros((max(len(pair.target_words), 1), max(len(pair.contrast_words), 1)))
    for link in (link for link in alignment.word_links if link.pair == index):
        links[link.target_word, link.contrast_word] = link.score
    figure.colorbar(panels[0].imshow(links, cmap="Blues", vmin=0, vmax=1, aspect="auto"), label="link score")
    _name_cells(panels[0], [word.text for word in pair.target_words], [word.text for word in pair.contrast_words])
    panels[0].set(xlabel="contrast", ylabel="target")
    if not steps:
        return
    heat = np.full((len(steps), max(len(step.attribution or []) for step in steps)), np.nan)
    for row, step in zip(heat, steps, strict=True):
        values = np.array(step.attribution)
        row[: len(values)] = values / (np.abs(values).max() or 1)
    shown = panels[1].imshow(heat, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    figure.colorbar(shown, label="share of the step's largest")
    inputs = [*pair.source_tokens, *pair.target_tokens][: heat.shape[1]]
    _name_cells(panels[1], [step.label for step in steps], inputs)
    panels[1].set(xlabel="earlier token", ylabel="step")


def _name_cells(axes: Axes, rows: Sequence[str], columns: Sequence[str]) -> None:
    for set_ticks, names, turn in ((axes.set_yticks, rows, 0), (axes.set_xticks, columns, 90)):
        places = range(0, len(names), max(1, -(-len(names) // MOST_LABELS)))
        set_ticks(places, [_label(names[place])[:24] for place in places], rotation=turn, fontsize=8)


def _label(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
