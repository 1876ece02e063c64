"""Files of prompts: one on each line of plain text, or records with a `prompt`."""

import re
from typing import Any

from pydantic import Field

from dlm.errors import DlmError
from dlm.formats.records import JSON, SPREADSHEETS, is_parquet, records_of
from dlm.formats.source import Source, fields_of, located
from dlm.models.tokenizer import Prompt
from dlm.values import Value

# Where the name does not tell, as on standard input: the start of JSON, or of a header row.
_OPENS_RECORDS = re.compile(r'(\[\s*)?\{\s*"|"?prompt"?([,;\t]\S.*)?\n', re.IGNORECASE)


class Message(Value):
    role: str
    content: str


class _Entry(Value):
    prompt: str | list[Message] = Field(min_length=1)


def parse_prompts(source: Source) -> dict[str, Prompt]:
    """Each prompt under its place in the file."""
    if _holds_records(source):
        prompts = {place: _prompt(place, record) for place, record in records_of(source, required=[["prompt"]])}
    else:
        prompts = {place: line.strip() for place, line in source.lines()}
    if not prompts:
        raise DlmError(f"{source.name} holds no prompts", "Write one on each line")
    return prompts


def _holds_records(source: Source) -> bool:
    if is_parquet(source) or source.suffix in JSON + SPREADSHEETS:
        return True
    return bool(_OPENS_RECORDS.match(source.text.lstrip()))


def _prompt(place: str, record: Any) -> Prompt:
    with located(place):
        fields = {"prompt": record} if isinstance(record, str) else fields_of(record)
        entry = _Entry.model_validate({"prompt": fields["messages"]} if "messages" in fields else fields)
    prompt: Prompt = entry.model_dump()["prompt"]
    return prompt
