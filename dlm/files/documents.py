"""The `::preference::` sections of DocumentLanguageModel's `.dlm` documents.

Beyond that project's own parser, a section's name may hold hyphens, and its body may open with a `tags:` block.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

from dlm.errors import DlmError
from dlm.files.source import Source, located

SECTION_TYPES = ("prose", "instruction", "preference", "image", "audio")
FIELDS = ("prompt", "chosen", "rejected")
_FENCE = re.compile(r"::([a-z]+)(#[\w-]+)?( .*)?::\s*", re.IGNORECASE)
_HEADER = re.compile(r"###\s+(prompt|chosen|rejected)\s*", re.IGNORECASE)
_TAG = re.compile(r"polic", re.IGNORECASE)
_LEAD = re.compile(r"\s*$|\s*<!--.*-->\s*$|\s*tags\s*:|[ \t-]", re.IGNORECASE)

Lines = list[tuple[int, str]]


def is_document(source: Source) -> bool:
    return source.suffix == ".dlm" or source.text.lstrip().startswith(("---\n", "::preference"))


def preference_records(source: Source, check_tags: Callable[[str], None]) -> Iterator[tuple[str, Any]]:
    sections = list(_sections(source))
    for _, lines in sections:
        _check_tags(source, lines, check_tags)
    for kind, lines in sections:
        if kind == "preference":
            yield from _triples(source, lines)


def _sections(source: Source) -> Iterator[tuple[str, Lines]]:
    kind, code_from = "prose", 0
    lines: Lines = []
    for number, line in enumerate(source.text.split("\n"), 1):
        if line.lstrip().startswith("```") and "`" not in line.strip().lstrip("`"):
            code_from = 0 if code_from else number
        if code_from or not (fence := _FENCE.fullmatch(line)):
            lines.append((number, line))
            continue
        yield kind, lines
        kind, lines = fence[1].lower(), [(number, f"tags: {fence[2] or ''} {fence[3] or ''}")]
        if kind not in SECTION_TYPES:
            raise DlmError(f"{source.place(number)} opens an unknown section", f"Use {', '.join(SECTION_TYPES)}")
    if code_from:
        raise DlmError(f"{source.place(code_from)} opens a code block that never closes", "Close it with ```")
    yield kind, lines


def _check_tags(source: Source, lines: Lines, check: Callable[[str], None]) -> None:
    """A tag counts wherever it stands: in the front matter, under a fence, or between two triples."""
    for index, (number, line) in enumerate(lines):
        if re.match(r"\W*(tags?|metadata|policy|policies)\b\W*([:=]|$)|\s*<!--", line, re.IGNORECASE):
            block = itertools.takewhile(
                lambda text: text[:1] in " \t-`" or _TAG.match(text),
                (text for _, text in lines[index + 1 : index + 50]),
            )
            with located(source.place(number)):
                check(re.sub(r"\b(name|value|type)\s*:", "", " ".join([line, *block])))


def _triples(source: Source, lines: Lines) -> Iterator[tuple[str, Any]]:
    fields: list[tuple[int, str, list[str]]] = []
    for number, line in lines:
        if header := _HEADER.fullmatch(line):
            if header[1].lower() != FIELDS[len(fields) % 3]:
                raise DlmError(f"{source.place(number)} is out of order", "Write ### Prompt, ### Chosen, ### Rejected")
            fields.append((number, header[1].lower(), []))
        elif fields:
            fields[-1][2].append(line)
        elif not _LEAD.match(line):
            raise DlmError(f"{source.place(number)} stands before the section's first ### Prompt", "Move or remove it")
    if not fields or len(fields) % 3:
        raise DlmError(f"{source.place(lines[0][0])} opens an unfinished section", "End it with a ### Rejected reply")
    for start in range(0, len(fields), 3):
        triple = fields[start : start + 3]
        yield source.place(triple[0][0]), {name: "\n".join(text).strip() for _, name, text in triple}
