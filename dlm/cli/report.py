"""`dlm report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Artifacts, or folders of them.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.html|.png|.svg|.pdf")],
) -> None:
    """Draw artifacts as a figure or as one page. It needs no model and no network."""
    form = output.suffix.lower().removeprefix(".")
    if form not in ("html", "png", "svg", "pdf"):
        raise typer.BadParameter("the name must end in .html, .png, .svg or .pdf", param_hint="--output")

    from dlm.cli.terminal import notice
    from dlm.files.destination import Destination
    from dlm.report.collection import collect
    from dlm.report.render import render_image, render_page

    destination = Destination.prepare(output, paths)
    collection = collect(paths, notice)
    destination.write(render_page(collection) if form == "html" else render_image(collection, form))
    notice(f"Wrote {output}")
