"""Files of prompts: one on each line of plain text, or records with a `prompt`."""

import re
from collections.abc import Callable
from typing import Any

from pydantic import Field

from dlm.datatypes import Value
from dlm.errors import DlmError
from dlm.files.source import Source, fields_of, located
from dlm.files.tables import JSON, ROWS_ABOVE_THE_HEADER, SPREADSHEETS, is_parquet, records_of
from dlm.messages import Prompt, under_system

# A row of column names, one of which is `prompt`. Alone, that word is a header only on the first line.
_HEADER = re.compile(r'\A"?prompt"?$|^(?=.*[,;\t])("?\w*"?[,;\t])*"?prompt"?([,;\t] ?"?\w*"?)*$', re.I | re.M)
_OPENS_JSON = re.compile(r'\{\s*"|\[\s*\{\s*".*\]\s*\Z', re.DOTALL)


class Message(Value):
    role: str
    content: str


class _Entry(Value):
    prompt: str | list[Message] = Field(min_length=1)
    system: str | None = None


def parse_prompts(source: Source, check_tags: Callable[[Any], None] = lambda tags: None) -> dict[str, Prompt]:
    """Each prompt under its place in the file. `check_tags` sees whatever stands beside a prompt."""
    if _holds_records(source):
        records = records_of(source, [["prompt"]], check_tags)
        prompts = {place: _prompt(place, record, check_tags) for place, record in records}
    else:
        prompts = {place: line.strip() for place, line in source.lines()}
    if not prompts:
        raise DlmError(f"{source.name} holds no prompts", "Write one on each line")
    return prompts


def _holds_records(source: Source) -> bool:
    if is_parquet(source) or source.suffix in JSON + SPREADSHEETS:
        return True
    text = source.text.lstrip()
    return bool(_OPENS_JSON.match(text) or _HEADER.search("\n".join(text[:4096].split("\n")[:ROWS_ABOVE_THE_HEADER])))


def _prompt(place: str, record: Any, check_tags: Callable[[Any], None]) -> Prompt:
    with located(place):
        fields = {"prompt": record} if isinstance(record, str) else fields_of(record)
        check_tags({name: value for name, value in fields.items() if name not in ("prompt", "messages", "system")})
        conversation = isinstance(fields.get("messages"), list) or ("messages" in fields and "prompt" not in fields)
        entry = _Entry.model_validate(fields | {"prompt": fields["messages"]} if conversation else fields)
    prompt: Prompt = entry.model_dump()["prompt"]
    return under_system(prompt, entry.system) if entry.system else prompt
