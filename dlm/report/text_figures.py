"""Figures of verdicts and alignments."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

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
BAND_MARKS = {"PASS": ("tab:green", "o"), "UNCERTAIN": ("tab:orange", "s"), "FAIL": ("tab:red", "X")}


def heat_of(position: Position, verdict: VerdictArtifact) -> float:
    return min((position.gap or 0) / verdict.noise / DARKEST, 1)


def draw_verdict(figure: FigureBase, verdict: VerdictArtifact, with_reply: bool = True) -> None:
    if len(verdict.history) > 1 or not verdict.n_compared:
        draw_history(figure, verdict) if verdict.history else _draw_surprise(figure, verdict)
        return
    panels = figure.subplots(1 + with_reply, squeeze=False, height_ratios=[3, 1][: 1 + with_reply])[:, 0]
    both = [p for p in verdict.positions if p.reported is not None and p.recomputed is not None]
    points = np.array([(p.recomputed, p.reported, heat_of(p, verdict)) for p in both], float).reshape(-1, 3)
    panels[0].axline((0, 0), slope=1, color="0.6", linewidth=0.8)
    dots = panels[0].scatter(
        *points.T[:2], c=DARKEST * points[:, 2], s=10, cmap="viridis_r", vmin=0, vmax=DARKEST, rasterized=True
    )
    figure.colorbar(dots, ax=panels[0], label="gap, in multiples of the honest noise")
    title = f"{verdict.verdict}: the same model's tokens lie on the line"
    panels[0].set(xlabel="recomputed log-probability", ylabel="reported log-probability", title=title)
    if with_reply:
        _draw_reply(panels[1], verdict)


def draw_history(figure: FigureBase, verdict: VerdictArtifact) -> None:
    axes, history = figure.subplots(), verdict.history
    by_gap, is_dated = all(each.gap is not None for each in history), all(each.created for each in history)
    times = [datetime.fromtimestamp(each.created or 0, UTC) if is_dated else at for at, each in enumerate(history, 1)]
    heights = [(each.gap if by_gap else each.parted) or 0 for each in history]
    axes.plot(np.array(times), heights, color="0.7", zorder=1)
    for label, (colour, marker) in BAND_MARKS.items():
        if points := [(t, h) for t, h, each in zip(times, heights, history, strict=True) if label in each.verdict]:
            axes.scatter(*zip(*points, strict=True), color=colour, marker=marker, label=label)
    axes.tick_params("x", rotation=30)
    axes.legend()
    axes.set(
        title="Each earlier sample against the newest",
        xlabel="recorded (UTC)" if is_dated else "sample",
        ylabel="gap in log-probabilities, nats" if by_gap else "share of greedy replies that differ",
        ylim=(0, None),
    )


def _draw_surprise(figure: FigureBase, verdict: VerdictArtifact) -> None:
    replies = defaultdict[int, list[float]](list)
    for position in verdict.positions:
        replies[position.record + 1] += [] if position.recomputed is None else [-position.recomputed]
    axes, means = figure.subplots(), {at: float(np.mean(found)) for at, found in replies.items() if found}
    axes.scatter(list(means), list(means.values()), s=12)
    axes.set(title=verdict.verdict, xlabel="reply", ylabel="the reference's surprise, nats a token", ylim=(0, None))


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
