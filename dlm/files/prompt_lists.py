"""A plain list of prompts, as people paste one: perhaps under a title, and with numbers or bullets."""

import itertools
import re

from dlm.errors import DlmError
from dlm.files.columns import Reading, listing
from dlm.files.source import Source

LONGEST_TITLE = 10

_MARKER = re.compile(r"\s*(?:\d{1,5}[.)]|[-*•–])\s+(?=\S)")
_RULE = re.compile(r"[=_*-]{3,}|```\w*")
_NAMES_A_LIST = re.compile(r"\bprompts\b|\b(?:prompt list|questions|queries)\W*\Z", re.IGNORECASE)
_ASKS = re.compile(
    r"(?:write|give|tell|list|name|suggest|describe|explain|summari[sz]e|translate|how|what|why|who)\b.*[^:]\Z", re.I
)

Rows = list[tuple[str, str]]


def listed_prompts(source: Source, reading: Reading) -> dict[str, str]:
    reading.remarks["one on each line"] = None
    rows = _under_titles([(source.place(at), line) for at, line in enumerate(source.text.split("\n"), 1)], reading)
    rows = [(place, line) for place, line in rows if line.strip() and not _RULE.fullmatch(line.strip())]
    if sum(bool(_MARKER.match(line)) for _, line in rows) > max(len(rows) / 2, 1):
        rows = _without_markers(rows, reading)
    if len(rows) > 1 and all("\t" in line.strip() for _, line in rows):
        cells = rows[0][1].split("\t")
        raise DlmError(
            f"{source.name} is a table, and no column is called `prompt` (the first row is {listing(cells)})",
            "Name the column with --columns prompt=NAME, or add a header row",
        )
    return {place: line.strip() for place, line in rows}


def _under_titles(rows: Rows, reading: Reading) -> Rows:
    rows = [*itertools.dropwhile(lambda row: not row[1].strip(), rows)]
    for count in range(3):
        if not (len(rows) > 1 and _is_title([line.strip() for _, line in rows[:50]], count > 0)):
            break
        reading.leave_out(f"the title {listing([rows[0][1].strip()])}", rows[0][0])
        rows = [*itertools.dropwhile(lambda row: not re.search(r"[^\s=_*-]", row[1]), rows[1:])]
    return rows


def _is_title(lines: list[str], follows_one: bool) -> bool:
    """Whether the first line heads the others: by its words, its marks, or a gap that no other line has."""
    first, second, rest = lines[0], lines[1], "\n".join(lines[2:]).strip()
    if len(first.split()) > LONGEST_TITLE or re.search(r"[.?!。？！]\W*\Z", first) or not any(lines[1:]):
        return False
    if _ASKS.match(first) or _MARKER.match(first):
        return False
    if (first.startswith("#") and not second.startswith("# ")) or re.fullmatch(r"[=_*-]{3,}", second):
        return True
    stands_apart = not second and "\n" in rest and "\n\n" not in rest
    heads_sentences = first.endswith(":") and not any(line.endswith(":") for line in lines[1:])
    is_followed_by_a_gap = not follows_one and len(lines) > 4 and not lines[2] and second and "\n\n" not in rest
    return bool(_NAMES_A_LIST.search(first) or stands_apart or heads_sentences or is_followed_by_a_gap)


def _without_markers(rows: Rows, reading: Reading) -> Rows:
    """Where most lines are items, an indented line goes on from the last, and the lines that head them go."""
    reading.remarks["without their numbers or bullets"] = None
    items: Rows = []
    for place, line in rows:
        if marker := _MARKER.match(line):
            items.append((place, line[marker.end() :]))
        elif items and line[0].isspace():
            items[-1] = items[-1][0], f"{items[-1][1].rstrip()} {line.strip()}"
        elif not items or line.startswith("#") or line.rstrip().endswith(":"):
            reading.leave_out("a heading", place)
        else:
            items.append((place, line))
    return items
