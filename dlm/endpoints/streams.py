"""Putting a streamed reply together, from its chunks or from raw server-sent events."""

import json
from collections.abc import Sequence
from typing import Any

from dlm.errors import DlmError
from dlm.files.outside_json import parsing, usable

# The other fields of a chunk are repeated in each, or come once.
GROWING = {"content", "text", "reasoning", "reasoning_content", "tool_calls", "token_ids"}
GROWING |= {"tokens", "token_logprobs", "top_logprobs"}


def is_chunk(response: Any) -> bool:
    return isinstance(response, dict) and response.get("object") == "chat.completion.chunk"


def is_event_stream(text: str) -> bool:
    return text.lstrip().startswith(("data:", "event:", ":"))


def chunks_in(events: str) -> list[Any]:
    lines = [line.removeprefix("data:").strip() for line in events.split("\n") if line.startswith("data:")]
    try:
        with parsing():
            return [usable(json.loads(line), line) for line in lines if line not in ("", "[DONE]")]
    except ValueError:
        raise DlmError("the stream is cut short", "Leave that request out") from None


def whole_reply(chunks: Sequence[Any]) -> dict[str, Any]:
    """As the server would have sent it at once."""
    whole: dict[str, Any] = {}
    choices: dict[int, dict[str, Any]] = {}
    for chunk in chunks:
        if chunk.get("type") in ("response.completed", "response.incomplete"):
            return dict(chunk["response"])
        whole |= {name: value for name, value in chunk.items() if value and name != "choices"}
        for part in chunk.get("choices") or []:
            _add(choices.setdefault(part.get("index") or 0, {}), part)
    parts = [choices[index] for index in sorted(choices)]
    return whole | {"object": "chat.completion", "choices": [each | {"message": each.get("delta")} for each in parts]}


def _add(whole: dict[str, Any], part: dict[str, Any]) -> None:
    for name, value in part.items():
        if isinstance(value, dict):
            _add(whole.setdefault(name, {}), value)
        elif name in GROWING and name in whole and value:
            whole[name] += value
        elif value is not None and not whole.get(name):
            whole[name] = value
