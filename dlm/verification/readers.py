"""Recorded replies: dlm's own samples, and plain traffic logs."""

import re
from dataclasses import dataclass
from typing import Any

from dlm.endpoints.records import Record
from dlm.endpoints.replies import error_in, flat_text, parse_reply
from dlm.errors import DlmError
from dlm.files.envelope import parse_artifact
from dlm.files.source import Source, fields_of, located
from dlm.verification.artifacts import SampleArtifact

LOG_REMEDY = 'Give a sample, or JSON Lines of {"request": ..., "response": ...}'


@dataclass(frozen=True)
class Traffic:
    source: Source
    records: list[Record]
    failed_requests: int = 0


def parse_traffic(source: Source) -> Traffic:
    if re.search(r'"kind"\s*:\s*"(sample|vector|sweep|verdict|alignment|study)"', source.text) and (
        '"provenance"' in source.text or '"request"' not in source.text
    ):
        return Traffic(source, parse_artifact(source, SampleArtifact).records)
    records, failed = [], 0
    for place, entry in source.records():
        with located(place):
            fields = fields_of(entry)
            request = _part(fields, "request")
            if fields.get("response", {}) is None or error_in(response := _part(fields, "response")):
                failed += 1
            else:
                records += parse_reply(_checked(request), response)
    if not records:
        raise DlmError(f"{source.name} holds no replies", LOG_REMEDY)
    return Traffic(source, records, failed)


def _part(entry: dict[str, Any], name: str) -> dict[str, Any]:
    part = entry.get(name)
    if isinstance(part, str) and part.lstrip().startswith("{"):  # Proxies often log a body as text.
        part = next(Source(name, part.encode()).records())[1]
    if not isinstance(part, dict):
        raise DlmError(f"there is no `{name}` object", LOG_REMEDY)
    return part


def _checked(request: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(request.get("chat_template_kwargs"), dict | None):
        raise DlmError("the request's `chat_template_kwargs` is not an object", "Leave that request out")
    if request.get("messages"):
        try:
            messages = [
                message | {"content": flat_text(message.get("content") or "")} for message in request["messages"]
            ]
        except (AttributeError, KeyError, TypeError):
            raise DlmError("the request's messages are not all text", "Leave that request out") from None
        return request | {"messages": messages}
    prompt = request.get("prompt")
    if isinstance(prompt, list) and len(prompt) == 1 and not isinstance(prompt[0], int):
        prompt = prompt[0]
    if not (isinstance(prompt, str) or (isinstance(prompt, list) and all(isinstance(each, int) for each in prompt))):
        raise DlmError("the request has neither `messages` nor one `prompt`", LOG_REMEDY)
    return request | {"prompt": prompt}
