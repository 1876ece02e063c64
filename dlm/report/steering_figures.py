"""The scaling figure, one sweep's curve, and an evaluation's measures."""

import math
import re
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from dlm.report.sweep_text import trait_name
from dlm.report.tables import EVALUATION_MEASURES
from dlm.steering.artifacts import EvaluationArtifact, SweepArtifact
from dlm.steering.schema import PUBLISHED_KAPPAS
from dlm.studies.schema import Curve

_SUFFIXES = re.compile(r"(_(formal|polite|negtone|ita|alt|n\d+|rnd\d+|shuf\d+|Lf?[\d.]+|neg))+$")
MARKERS = {"trait": "o", "random": "x", "shuffled": "+", "beyond the range": "^"}
CONDITION_COLOURS = {"plain": "0.7", "prompt": "C4", "vector": "C2", "both": "C0"}


def draw_scaling(figure: FigureBase, curves: Sequence[Curve]) -> None:
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="clean scale s", ylabel="boundary α (τ = 2)")
    scales = np.array([min(c.scale_clean for c in curves) / 1.5, max(c.scale_clean for c in curves) * 1.5])
    low, high = PUBLISHED_KAPPAS
    band = axes.fill_between(scales, low * scales, high * scales, color="0.9", label=f"κ from {low} to {high}")
    models = list(dict.fromkeys(_SUFFIXES.sub("", curve.tag) for curve in curves))
    # A curve that never crossed is drawn where its range ended, or above all the others if that is not known.
    ceiling = 1.5 * max(curve.kappa_tau2 or high for curve in curves)
    for curve in curves:
        colour, kind = f"C{models.index(_SUFFIXES.sub('', curve.tag))}", _kind(curve)
        kappa = curve.kappa_tau2 or curve.last_kappa or ceiling
        axes.plot(curve.scale_clean, kappa * curve.scale_clean, MARKERS[kind], color=colour, alpha=0.75)
        if kind == "trait" and (ends := curve.kappa_tau2_interval):
            reach = [(end or curve.last_kappa or kappa) * curve.scale_clean for end in ends]
            axes.vlines(curve.scale_clean, reach[0], reach[1], color=colour, linewidth=0.8, alpha=0.5)
    keys = [Line2D([], [], color=f"C{i}", marker="s", linestyle="", label=m[:30]) for i, m in enumerate(models[:14])]
    used = {_kind(curve) for curve in curves}
    keys += [Line2D([], [], color="0.3", marker=m, linestyle="", label=k) for k, m in MARKERS.items() if k in used]
    figure.legend(handles=[*keys, band], loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    axes.set_xlim(*scales)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if scales[1] / scales[0] < 300 else (1,)))
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(NullFormatter())


def _kind(curve: Curve) -> str:
    if curve.kappa_tau2 is None:
        return "beyond the range"
    return "random" if re.search(r"_rnd\d", curve.tag) else "shuffled" if re.search(r"_shuf\d", curve.tag) else "trait"


def draw_sweep(figure: FigureBase, sweep: SweepArtifact) -> None:
    kappas, judged = [point.kappa for point in sweep.curve], sweep.curve[0].tone is not None
    panels = list(figure.subplots(1 + judged, sharex=True, squeeze=False)[:, 0])
    fluency = panels[0]
    fluency.plot(kappas, [point.nll for point in sweep.curve], "o-", markersize=3)
    low, high = np.array([point.nll_interval for point in sweep.curve], float).T
    fluency.fill_between(kappas, low, high, alpha=0.2, label="95% interval")
    fluency.axhline(sweep.curve[0].nll + math.log(2), color="0.5", linestyle=":", label="perplexity doubled")
    fluency.set_ylabel("surprise, nats a token")
    if judged:
        panels[1].plot(kappas, np.array([point.tone for point in sweep.curve], float), "o-", color="C2", markersize=3)
        panels[1].set_ylabel(trait_name(sweep))
        if sweep.prompted:
            panels[1].axhline(sweep.prompted.tone, color="C4", linestyle="-.", label="system prompt")
    for axes in panels:
        named = axes is fluency
        if sweep.budget:
            axes.axvline(sweep.budget.kappa, color="C3", label="budget" * named)
        if sweep.recommended:
            axes.axvline(sweep.recommended.kappa, color="C1", linestyle="--", label="recommended" * named)
    panels[-1].set_xlabel("strength κ")
    if kappas[-1] > 4:
        fluency.set_xscale("symlog", linthresh=1)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")


def draw_evaluation(figure: FigureBase, evaluation: EvaluationArtifact) -> None:
    names = [each.name for each in evaluation.conditions]
    colours = [CONDITION_COLOURS[name] for name in names]
    for axes, (measure, spec) in zip(figure.subplots(3, 2, sharey=True).flat, EVALUATION_MEASURES.items(), strict=True):
        estimates = [getattr(each, measure) for each in evaluation.conditions]
        axes.barh(names, [each.value for each in estimates], color=colours)
        axes.hlines(names, *np.array([each.interval for each in estimates], float).T, color="0.15", linewidth=1)
        axes.set_title(measure, loc="left", fontsize="medium")
        if measure == "damage":
            axes.axvline(1, color="C3", linestyle=":")
        if spec.endswith("%"):
            axes.set_xlim(0, 1)
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:.0%}"))
    axes.invert_yaxis()
    figure.suptitle(evaluation.conclusion.capitalize())
