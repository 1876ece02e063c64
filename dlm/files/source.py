"""Text, JSON and JSON Lines as input, with errors that name the line. The name `-` is standard input."""

import gzip
import hashlib
import io
import json
import sys
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dlm.errors import DlmError
from dlm.files.outside_json import parsing, usable

MAX_INPUT_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Source:
    name: str
    data: bytes
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    """For a role such as `prompt`, the fields that the user named."""
    raw: bool = False
    """Transcripts and a template's markup are to stay text."""

    @classmethod
    def read(
        cls,
        path: str | Path,
        columns: Mapping[str, Sequence[str] | str] | None = None,
        raw: bool = False,
        too_large: str = "Use a part of it",
    ) -> "Source":
        data = io.BytesIO()
        with opened(path) as (name, file):
            size = 0 if str(path) == "-" else Path(path).stat().st_size
            while size <= MAX_INPUT_BYTES and data.write(file.read(2**20)):
                size = max(size, data.tell())
        if size > MAX_INPUT_BYTES:
            raise DlmError(f"{name} is larger than {MAX_INPUT_BYTES >> 20} MiB", too_large)
        named = {role: (*filter(None, [n] if isinstance(n, str) else n),) for role, n in (columns or {}).items()}
        return cls(name, data.getvalue(), named, raw)

    def require_unpacks_to(self, size: int) -> None:
        if size > MAX_INPUT_BYTES:
            raise DlmError(f"{self.name} unpacks to over {MAX_INPUT_BYTES >> 20} MiB", "Use a part of it")

    def require_archive_fits(self) -> None:
        """Whoever opens it reports any damage."""
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(self.data)) as archive:
            self.require_unpacks_to(sum(member.file_size for member in archive.infolist()))

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def suffix(self) -> str:
        return Path(self.name.lower().removesuffix(".gz")).suffix

    @cached_property
    def text(self) -> str:
        try:
            text = self.data.decode(json.detect_encoding(self.data))
        except UnicodeDecodeError as error:
            line = self.data.count(b"\n", 0, error.start) + 1
            raise DlmError(
                f"{self.place(line)} is not UTF-8",
                "Save the file as UTF-8; from a spreadsheet, give the .xlsx workbook itself",
            ) from error
        if "\0" in text:
            raise DlmError(f"{self.name} holds zero bytes, so it is not UTF-8 text", "Save the file as UTF-8")
        return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")

    def place(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def lines(self) -> Iterator[tuple[str, str]]:
        """The place and the text of each line that is not blank."""
        for number, line in enumerate(self.text.split("\n"), 1):
            if line.strip():
                yield self.place(number), line

    def records(self) -> Iterator[tuple[str, Any]]:
        """The place and the value of each record, in JSON Lines, a JSON array or indented objects in a row."""
        text, start, line, count = self.text, 0, 1, 0
        decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
        while (begin := json.decoder.WHITESPACE.match(text, start).end()) < len(text):  # type: ignore[attr-defined]
            line += text.count("\n", count, begin)
            with located(self.place(line)), parsing():
                try:
                    value, start = decoder.raw_decode(text, begin)
                except ValueError as error:
                    raise _not_json(error, line) from error
                value = usable(value, text[begin:start])
            count = begin
            if isinstance(value, list):
                yield from ((f"{self.name}, entry {number}", item) for number, item in enumerate(value, 1))
            else:
                yield self.place(line), value


@contextmanager
def opened(path: str | Path) -> Iterator[tuple[str, Any]]:
    """A file's name for messages, and its bytes as a stream, unpacked if the name ends in `.gz`."""
    piped = str(path) == "-"
    name = "stdin" if piped else str(path)
    try:
        with nullcontext(sys.stdin.buffer) if piped else Path(path).open("rb") as file:
            yield name, gzip.GzipFile(fileobj=file) if name.lower().endswith(".gz") else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DlmError(f"{name} is damaged or cut short", "Fetch it again") from error
    except OSError as error:
        raise DlmError(f"cannot read {name} ({error.strerror})", "Check the path") from error


@contextmanager
def located(place: str) -> Iterator[None]:
    """Report an error, ours or a schema's, at this place in a file."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(map(str, first["loc"])) or "the value"
        problem = {"missing": "is missing", "extra_forbidden": "is not a known key"}.get(first["type"], first["msg"])
        problem = problem.removeprefix("Value error, ").removeprefix("Input ")
        raise DlmError(f"{place}: `{name}` {problem[0].lower()}{problem[1:]}", "Correct it and run again") from error
    except DlmError as error:
        raise error.at(place) from error


def fields_of(record: Any) -> dict[str, Any]:
    """A record's fields under lower-case names."""
    if not isinstance(record, dict):
        raise DlmError("the record is not a JSON object", "Write one object on each line")
    return _without_repeats([(name.strip().lower(), value) for name, value in record.items()])


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(items)
    if len(fields) < len(items):
        repeated = Counter(name for name, _ in items).most_common(1)[0][0]
        raise DlmError(f"the field `{repeated}` appears twice", "Keep one")
    return fields


def _not_json(error: Exception, line: int) -> DlmError:
    if not isinstance(error, json.JSONDecodeError):
        return DlmError("the JSON holds a number of thousands of digits", "Mend or remove that record")
    where = f"column {error.colno}" if error.lineno == line else f"line {error.lineno}"
    return DlmError(f"broken JSON ({error.msg.removesuffix(' at')} at {where})", "Mend or remove that record")
