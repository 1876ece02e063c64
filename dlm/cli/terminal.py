"""Results on stdout; progress and notices on stderr."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from rich import box
from rich import progress as bars
from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from dlm.cli.text import one_line
from dlm.formats.artifacts import Artifact
from dlm.formats.files import Destination
from dlm.formats.journal import Journal
from dlm.values import Progress, silent

PIPED_WIDTH = 120

Kind = TypeVar("Kind", bound=Artifact)


def show(*parts: RenderableType) -> None:
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else PIPED_WIDTH)
    for part in parts:
        console.print(one_line(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


def notice(message: str) -> None:
    print(one_line(message), file=sys.stderr)


def table(numbers: Iterable[str], text: str | None = None) -> Table:
    """Right-aligned columns, and a last one for text that takes the room left."""
    columns = [Column(header, justify="right", no_wrap=True) for header in numbers]
    columns += [Column(text, no_wrap=True, ratio=1)] if text else []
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


@contextmanager
def progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield silent
        return
    columns = bars.SpinnerColumn(), bars.TextColumn("{task.description}", markup=False), bars.BarColumn()
    with bars.Progress(*columns, bars.TimeElapsedColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Loading", total=None)
        yield lambda stage, done, total: bar.update(task, description=one_line(stage), completed=done, total=total + 1)


class Delivery:
    """Where a command's artifact goes. It is made before the work, so that a bad path fails at once."""

    def __init__(
        self, output: Path | None, as_json: bool, inputs: Iterable[Path | None] = (), keep: bool = True
    ) -> None:
        piped = str(output) == "-"
        self.destination = None if piped or not (keep or output) else Destination.prepare(output, inputs)
        self._as_json = as_json or piped
        self._journal: Journal | None = None

    def journal(self, name: str, run: object) -> Journal:
        """Where paid replies wait until the artifact is written."""
        on_disk = self.destination if self.destination and not self.destination.is_stream() else None
        self._journal = Journal.beside(on_disk or Destination.prepare(None), name, run)
        if self._journal.kept:
            notice(f"Continuing from the {self._journal.kept} replies in {self._journal.path}")
        return self._journal

    def deliver(self, artifact: Kind, summary: Callable[[Kind], None]) -> None:
        data = artifact.to_json()
        path = self.destination and self.destination.write(data, artifact.tag, f".{artifact.kind}.json")
        if self._journal and path:
            self._journal.discard()
        if self._as_json:
            sys.stdout.buffer.write(data)
        else:
            summary(artifact)
        sys.stdout.flush()
        if path:
            notice(f"Wrote {path}")
        elif self._journal:
            self._journal.discard()
