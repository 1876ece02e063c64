"""Results on stdout; notices on stderr."""

import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from dlm.cli.escaping import one_line

PIPED_WIDTH = 120


def show(*parts: RenderableType) -> None:
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else PIPED_WIDTH)
    for part in parts:
        console.print(one_line(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


def notice(message: str) -> None:
    print(one_line(message), file=sys.stderr)


def table(numbers: Iterable[str], text: str | None = None, wraps: bool = False) -> Table:
    """Right-aligned columns, and a last one for text that takes the room left."""
    columns = [Column(header, justify="right", no_wrap=True) for header in numbers]
    columns += [Column(text, no_wrap=not wraps, ratio=1)] if text else []
    return Table(
        *columns,
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        padding=(0, 1, 0, 0),
        expand=bool(text),
    )


def plain(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)


def number(value: float | None, spec: str = ".2f") -> str:
    return "-" if value is None else format(value, spec)
