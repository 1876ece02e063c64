"""Writing a command's artifact, and printing it or its summary."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from dlm.cli.terminal import notice
from dlm.errors import DlmError
from dlm.files.columns import Reading
from dlm.files.destination import Destination
from dlm.files.envelope import Artifact
from dlm.files.journal import Journal
from dlm.files.prompts import parse_prompts
from dlm.files.source import Source

Kind = TypeVar("Kind", bound=Artifact)


class Output:
    """Where a command's artifact goes. It is made before the work, so that a bad path fails at once."""

    def __init__(
        self, output: Path | None, as_json: bool, inputs: Iterable[Path | None] = (), keep: bool = True
    ) -> None:
        piped = str(output) == "-"
        self.destination = None if piped or not (keep or output) else Destination.prepare(output, inputs)
        self._as_json = as_json or piped
        self._journal: Journal | None = None
        self.readings: list[Reading] = []
        """They are told with the result, so that an error stays one line."""

    def prompt_file(self, path: Path | None, columns: Mapping[str, Sequence[str]], raw: bool) -> Source | None:
        """It is read here once, so that a bad file is refused before a model loads."""
        if not path:
            return None
        self.readings.append(Reading())
        parse_prompts(source := Source.read(path, columns, raw), reading=self.readings[-1])
        return source

    def tell_readings(self) -> None:
        for reading in self.readings:
            notice(str(reading))

    def journal(self, name: str, run: object) -> Journal:
        """Where finished replies wait until the artifact is written."""
        on_disk = self.destination if self.destination and not self.destination.is_stream() else None
        self._journal = Journal.beside(on_disk or Destination.prepare(None), name, run)
        if self._journal.kept:
            notice(f"Continuing from the {self._journal.kept} replies in {self._journal.path}")
        return self._journal

    def journal_if_possible(self, name: str, run: object) -> Journal | None:
        """Work that costs only time may still go to a pipe from a folder that cannot be written."""
        with suppress(DlmError):
            return self.journal(name, run)
        return None

    def write(self, artifact: Kind, summary: Callable[[Kind], None]) -> None:
        data = artifact.to_json()
        path = self.destination and self.destination.write(data, artifact.tag, f".{artifact.kind}.json")
        if self._journal and path:
            self._journal.discard()
        self.tell_readings()
        if self._as_json:
            sys.stdout.buffer.write(data)
        else:
            summary(artifact)
        sys.stdout.flush()
        if path:
            notice(f"Wrote {path}")
        elif self._journal:
            self._journal.discard()
