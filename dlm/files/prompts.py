"""Files of prompts: one on each line of plain text, records that hold one, or the prompts of a file of pairs."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from dlm.errors import DlmError
from dlm.files.columns import Reading, Record, listing, names_for
from dlm.files.documents import is_document
from dlm.files.exchanges import Context, prompt_of
from dlm.files.preferences import FORMS, CheckTags, holds_preferences, preferences_in, read_preferences, tags_of
from dlm.files.source import Source, fields_of, located
from dlm.files.tables import JSON, SPREADSHEETS, has_header, is_binary, records_of
from dlm.messages import Prompt

REMEDY = (
    "Give one prompt on each line, records with `prompt` or `messages`, or name the field with --columns prompt=NAME"
)
LONGEST_TITLE = 10

_OPENS_JSON = re.compile(r'\{\s*"|\[\s*(?:\{\s*"|"(?:[^"\\]|\\.)*"\s*[,\]]).*\]?\s*(?<=\])\s*\Z|\[\s*\n', re.DOTALL)
_NAMES_A_LIST = re.compile(r"\bprompts\b|\b(?:prompt list|questions|queries)\W*\Z", re.IGNORECASE)


def parse_prompts(
    source: Source, check_tags: CheckTags = lambda tags: None, reading: Reading | None = None
) -> dict[str, Prompt]:
    """Each prompt under its place in the file."""
    reading = reading or Reading()
    headers = [[names_for("prompt", source.columns) + names_for("history", source.columns)]]
    headers += [[names_for(role, source.columns) for role in form] for form in FORMS]
    if not is_binary(source) and is_document(source):
        prompts = _of_pairs(read_preferences(source, reading, check_tags), reading)
    elif _holds_records(source) or has_header(source, headers):
        prompts = _of_records(records_of(source, headers, REMEDY, check_tags), source, reading, check_tags)
    else:
        prompts = _of_lines(source, reading)
    if not prompts:
        raise DlmError(f"{source.name} holds no prompts", REMEDY)
    reading.name, reading.found = source.name, f"{len(prompts):,} prompt{'s' * (len(prompts) > 1)}"
    return dict(prompts)


def _holds_records(source: Source) -> bool:
    if is_binary(source) or source.suffix in JSON + SPREADSHEETS or source.columns:
        return True
    return bool(_OPENS_JSON.match(source.text.lstrip()))


def _of_records(
    records: Iterator[tuple[str, Any]], source: Source, reading: Reading, check_tags: CheckTags
) -> dict[str, Context]:
    prompts: dict[str, Context] = {}
    for place, fields in records:
        with located(place):
            record = Record(
                {"prompt": fields} if isinstance(fields, str) else fields_of(fields), source.columns, reading
            )
            is_pair = not prompts and holds_preferences(record)
        if is_pair:
            return _of_pairs(
                preferences_in(itertools.chain([(place, fields)], records), source, reading, check_tags), reading
            )
        with located(place):
            check_tags(tags_of(record))
            if not (record.offered("prompt") or record.offered("history") or prompts):
                raise DlmError(f"there is no prompt (the fields are {listing(record.fields)})", REMEDY)
            prompt = _unanswered(prompt_of(record, source.raw), reading)
        if prompt and (isinstance(prompt, str) or prompt[-1]["content"].strip()):
            prompts[place] = prompt
        else:
            reading.leave_out("`prompt` is empty", place)
    reading.require_found(source.columns)
    reading.require_few_empty(len(prompts), REMEDY)
    return prompts


def _unanswered(prompt: Context, reading: Reading) -> Context:
    if isinstance(prompt, str) or len(prompt) < 2 or prompt[-1]["role"] != "assistant":
        return prompt
    reading.remarks["conversations without their last reply"] = None
    return prompt[:-1]


def _of_pairs(pairs: Iterable[tuple[str, Any]], reading: Reading) -> dict[str, Context]:
    prompts: dict[str, Context] = {}
    seen = set()
    for place, exchange in pairs:
        if not exchange.prompt or (key := str(exchange.prompt)) in seen:
            reading.leave_out("a repeated prompt" if exchange.prompt else "a pair with no prompt", place)
        else:
            seen.add(key)
            prompts[place] = exchange.prompt
    return prompts


def _of_lines(source: Source, reading: Reading) -> dict[str, Context]:
    rows = [(source.place(number), line) for number, line in enumerate(source.text.split("\n"), 1)]
    rows = [*itertools.dropwhile(lambda row: not row[1].strip(), rows)]
    while len(rows) > 1 and _is_title([line.strip() for _, line in rows[:50]], bool(reading.left_out)):
        reading.leave_out("a title", rows[0][0])
        rows = [*itertools.dropwhile(lambda row: not re.search(r"[^\s=_*-]", row[1]), rows[1:])]
    prompts: dict[str, Context] = {place: line.strip() for place, line in rows if line.strip()}
    if len(prompts) > 1 and all("\t" in line for line in prompts.values()):
        raise DlmError(
            f"{source.name} is a table, and no column is called `prompt` (the first row is "
            f"{listing(str(next(iter(prompts.values()))).split(chr(9)))})",
            "Name the column with --columns prompt=NAME, or add a header row",
        )
    reading.remarks["one on each line"] = None
    return prompts


def _is_title(lines: list[str], follows_one: bool) -> bool:
    """Whether the first line heads the others: by its words, its marks, or a gap that no other line has."""
    first, second, rest = lines[0], lines[1], "\n".join(lines[2:]).strip()
    if len(first.split()) > LONGEST_TITLE or re.search(r"[.?!。？！]\W*\Z", first) or not any(lines[1:]):
        return False
    if (first.startswith("#") and not second.startswith("# ")) or re.fullmatch(r"[=_*-]{3,}", second):
        return True
    stands_apart = not second and "\n" in rest and "\n\n" not in rest
    heads_sentences = first.endswith(":") and not any(line.endswith(":") for line in lines[1:])
    is_followed_by_a_gap = not follows_one and len(lines) > 4 and not lines[2] and second and "\n\n" not in rest
    return bool(_NAMES_A_LIST.search(first) or stands_apart or heads_sentences or is_followed_by_a_gap)
