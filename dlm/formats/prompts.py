"""Files of prompts: one on each line, as plain text or as JSON."""

from typing import Any

from pydantic import Field

from dlm.errors import DlmError
from dlm.formats.text import Source, fields_of, located
from dlm.models.tokenizer import Prompt
from dlm.values import Value


class Message(Value):
    role: str
    content: str


class _Entry(Value):
    prompt: str | list[Message] = Field(min_length=1)


def parse_prompts(source: Source) -> dict[str, Prompt]:
    """Each prompt under its place in the file."""
    if source.suffix in (".json", ".jsonl", ".ndjson") or source.text.lstrip().startswith('{"'):
        prompts = {place: _prompt(place, record) for place, record in source.records()}
    else:
        prompts = {place: line.strip() for place, line in source.lines()}
    if not prompts:
        raise DlmError(f"{source.name} holds no prompts", "Write one on each line")
    return prompts


def _prompt(place: str, record: Any) -> Prompt:
    with located(place):
        fields = {"prompt": record} if isinstance(record, str) else fields_of(record)
        entry = _Entry.model_validate({"prompt": fields["messages"]} if "messages" in fields else fields)
    prompt: Prompt = entry.model_dump()["prompt"]
    return prompt
