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
from dlm.files.prompt_lists import listed_prompts
from dlm.files.source import Source, fields_of, located
from dlm.files.tables import JSON, SPREADSHEETS, has_header, is_binary, records_of
from dlm.messages import Prompt

REMEDY = (
    "Give a .txt file with a prompt on each line, or records or a header row with `prompt` or `messages`, or name the "
    "field with --columns prompt=NAME"
)

_OPENS_JSON = re.compile(r'\{\s*"|\[\s*(?:\{\s*"|"(?:[^"\\]|\\.)*"\s*[,\]]).*\]?\s*(?<=\])\s*\Z|\[\s*\n', re.DOTALL)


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
        prompts = {**listed_prompts(source, reading)}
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
