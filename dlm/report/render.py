"""A collection as one image, or as one page that needs nothing beside it."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure, FigureBase

from dlm.alignment.artifacts import AlignmentArtifact
from dlm.errors import DlmError
from dlm.files.envelope import Artifact
from dlm.report import alignment_text, sweep_text, tables, vector_text, verdict_text
from dlm.report.collection import Collection
from dlm.report.conclusions import conclusion_of
from dlm.report.steering_figures import draw_evaluation, draw_scaling, draw_sweep
from dlm.report.text_figures import draw_alignment, draw_verdict, heat_of
from dlm.steering.artifacts import EvaluationArtifact, SweepArtifact
from dlm.verification.artifacts import VerdictArtifact

Drawing = Callable[[FigureBase], None]

WIDTH, HEIGHT, MOST_PANELS, MOST_ON_A_PAGE = 6.4, 4.8, 12, 20
STYLE: Any = {"text.parse_math": False, "svg.hashsalt": "dlm", "axes.spines.top": False, "axes.spines.right": False}
UNDATED: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def render_image(collection: Collection, image_format: str) -> bytes:
    """Several boundaries make the scaling figure, which then stands in for their own curves."""
    scaling = len(collection.curves) > 1 or (
        collection.curves and not any(_drawing(a) for _, a in collection.artifacts)
    )
    drawings: list[Drawing] = [partial(draw_scaling, curves=collection.curves)] if scaling else []
    drawings += [
        drawing
        for _, a in collection.artifacts
        if not (scaling and isinstance(a, SweepArtifact)) and (drawing := _drawing(a))
    ]
    if not 0 < len(drawings) <= MOST_PANELS:
        raise DlmError(
            f"these files make {len(drawings)} figures, and an image holds 1 to {MOST_PANELS}", "Write .html"
        )
    return _image(drawings, image_format)


def render_page(collection: Collection) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dlm.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("page.html").render(
        collection=collection,
        conclusions=[conclusion_of(artifact) for _, artifact in collection.artifacts],
        side_by_side=collection.replies_by_prompt,
        tables=tables,
        sweep_text=sweep_text,
        alignment_text=alignment_text,
        vector_text=vector_text,
        verdict_text=verdict_text,
        zip=zip,
        most=MOST_ON_A_PAGE,
        heat_of=heat_of,
        replies=lambda verdict: [list(group) for _, group in groupby(verdict.positions, lambda p: p.record)],
        scaling=_embedded(draw_scaling),
        sweep_figure=_embedded(draw_sweep),
        evaluation_figure=_embedded(draw_evaluation),
        verdict_figure=_embedded(partial(draw_verdict, with_reply=False)),
        alignment_figure=_embedded(draw_alignment),
    )
    return page.encode()


def _drawing(artifact: Artifact) -> Drawing | None:
    if isinstance(artifact, SweepArtifact) and artifact.curve:
        return partial(draw_sweep, sweep=artifact)
    if isinstance(artifact, EvaluationArtifact):
        return partial(draw_evaluation, evaluation=artifact)
    if isinstance(artifact, VerdictArtifact):
        return partial(draw_verdict, verdict=artifact)
    return partial(draw_alignment, alignment=artifact) if isinstance(artifact, AlignmentArtifact) else None


def _embedded(draw: Callable[..., None]) -> Callable[..., str]:
    """As an image's address, where nothing in a figure can act as part of the page."""

    def address(*arguments: Any) -> str:
        data = _image([lambda figure: draw(figure, *arguments)], "svg")
        return "data:image/svg+xml;base64," + base64.b64encode(data).decode()

    return address


def _image(drawings: Sequence[Drawing], image_format: str) -> bytes:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(WIDTH, HEIGHT * len(drawings)), layout="constrained")
        panels: Any = [figure] if len(drawings) == 1 else figure.subfigures(len(drawings))
        for draw, panel in zip(drawings, panels, strict=True):
            draw(panel)
        figure.savefig(data := io.BytesIO(), format=image_format, dpi=150, metadata=UNDATED.get(image_format))
        return data.getvalue()
