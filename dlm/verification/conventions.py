"""The ways in which servers turn one chat request into a prompt. None of them adds words of its own."""

import itertools
import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from dlm.endpoints.records import Record
from dlm.endpoints.replies import flat_text

# A template's date is the server's local one, which lies within these many seconds of UTC.
CLOCK_OFFSETS = (0, -12 * 3600, 14 * 3600)


class Convention(NamedTuple):
    record: Record
    """With the messages that reach the template."""
    prefill: str = ""
    """The start of the reply, which follows the template's own text."""


def conventions(record: Record, is_dated: bool) -> Iterator[Convention]:
    """llama-server's first. A plain request has only one."""
    request = record.request
    # Ollama applies the template on its completions route too.
    given = request.get("messages") or [{"role": "user", "content": request["prompt"]}]
    variants = {json.dumps(each): each for joint in ("\n", "", " ") for each in _with_roles(_flat(given, joint))}
    options = itertools.product(variants.values(), _thinking(request), CLOCK_OFFSETS if is_dated else (0,))
    for messages, thinking, offset in options:
        for changes, prefill in _endings(messages, request):
            created = (record.created or time.time()) + offset
            yield Convention(
                record.model_copy(update={"request": request | thinking | changes, "created": created}), prefill
            )


def uses_tools(record: Record) -> bool:
    """Servers differ without end in how they show tools to a model."""
    request, messages = record.request, record.request.get("messages") or []
    in_history = any(message.get("tool_calls") or message.get("role") in ("tool", "function") for message in messages)
    return bool(in_history or request.get("tools") or request.get("functions") or request.get("documents"))


def _flat(messages: list[dict[str, Any]], joint: str) -> list[dict[str, Any]]:
    return [message | {"content": flat_text(message.get("content") or "", joint)} for message in messages]


def _with_roles(messages: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    return [[each | {"role": "system"} if each.get("role") == "developer" else each for each in messages], messages]


def _thinking(request: dict[str, Any]) -> list[dict[str, Any]]:
    """vLLM and SGLang take an effort of `none` as a switch."""
    if request.get("reasoning_effort") != "none":
        return [{}]
    return [{}, {"chat_template_kwargs": {"enable_thinking": False} | (request.get("chat_template_kwargs") or {})}]


def _endings(messages: list[dict[str, Any]], request: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """A last message from the assistant is continued, in either of two ways, or followed by a new turn."""
    *earlier, last = messages
    if earlier and last.get("role") == "assistant" and not last.get("tool_calls"):
        new_turn = {"continue_final_message": False, "add_generation_prompt": True}
        yield new_turn | {"messages": earlier}, last["content"]
        yield {"continue_final_message": True, "add_generation_prompt": False, "messages": messages}, ""
        yield new_turn | {"messages": messages}, ""
    else:
        yield {"messages": messages}, ""
