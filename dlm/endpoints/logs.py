"""A log's entries, as applications, proxies and batch jobs write them."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from dlm.endpoints.records import Record
from dlm.endpoints.replies import error_in, flat_text, parse_reply
from dlm.endpoints.responses_api import as_chat, is_response
from dlm.endpoints.streams import chunks_in, is_chunk, is_event_stream, whole_reply
from dlm.errors import DlmError
from dlm.files.outside_json import parsing, usable
from dlm.files.source import fields_of

REMEDY = 'Give a sample, or JSON Lines of {"request": ..., "response": ...}'
REQUEST_NAMES = ("request", "request_body", "proxy_server_request", "body")
RESPONSE_NAMES = ("response", "response_body", "chunks")


@dataclass
class Call:
    """A request and what came back, which may have taken several entries."""

    place: str
    request: Any = None
    replies: list[Any] = field(default_factory=list)
    fault: DlmError | None = None


def calls_in(entries: Iterable[tuple[str, Any]]) -> Iterator[Call]:
    """A batch's lines are joined by `custom_id`, and chunks by their reply's `id`. An entry may be an error."""
    unfinished: dict[str, Call] = {}
    for place, entry in entries:
        try:
            if isinstance(entry, DlmError):
                raise entry
            fields = fields_of(entry)
            request, response = _request(fields), _body(fields, RESPONSE_NAMES, fields if is_chunk(fields) else None)
        except DlmError as error:
            yield Call(place, fault=error)
            continue
        key = response.get("id") if is_chunk(response) else None if request and response else fields.get("custom_id")
        call = unfinished.setdefault(str(key), Call(place)) if key or is_chunk(response) else Call(place)
        call.request = call.request or request
        call.replies += [response] if response is not None else []
        if response is None and ("response" in fields or fields.get("error")):
            call.fault = call.fault or DlmError("the request ended in an error", REMEDY)
        if not (key or is_chunk(response)):
            yield call
        elif call.request and call.replies and _is_last(response):
            yield unfinished.pop(str(key))
    yield from unfinished.values()


def records_in(call: Call) -> list[Record]:
    """One for each choice. The error says why there is none."""
    if call.fault:
        raise call.fault
    if not isinstance(call.request, dict):
        raise DlmError("there is no `request` object", f"{REMEDY}; of a batch, give the input and the output together")
    if not call.replies:
        raise DlmError("there is no `response` object", REMEDY)
    request, response = call.request, call.replies if is_chunk(call.replies[0]) else call.replies[0]
    try:
        response = whole_reply(response) if isinstance(response, list) else response
        if error_in(response):
            raise DlmError("the request ended in an error", REMEDY)
        if is_response(response):
            request, response = as_chat(request, response)
    except (AttributeError, KeyError, TypeError):
        raise DlmError("the response is no completion", REMEDY) from None
    kept = {"response": {"usage": response.get("usage")}, "place": call.place}
    return [record.model_copy(update=kept) for record in parse_reply(_checked(request), response)]


def _is_last(response: Any) -> bool:
    """Without ids, a chunk that ends its choice must part one stream from the next."""
    if not is_chunk(response):
        return True
    choices = response.get("choices")
    ends = isinstance(choices, list) and any(isinstance(each, dict) and each.get("finish_reason") for each in choices)
    return ends and not response.get("id")


def _request(fields: dict[str, Any]) -> Any:
    request = _body(fields, REQUEST_NAMES)
    if request is None and isinstance(fields.get("messages"), list):  # LiteLLM's payload.
        settings = fields.get("model_parameters") or fields.get("optional_params")
        settings = settings if isinstance(settings, dict) else {}
        extra = settings.get("extra_body")
        return settings | (extra if isinstance(extra, dict) else {}) | {"messages": fields["messages"]}
    return request


def _body(fields: dict[str, Any], names: Iterable[str], otherwise: Any = None) -> Any:
    """Out of any HTTP wrapping, and parsed if it was logged as text."""
    body = next((fields[name] for name in names if fields.get(name) is not None), otherwise)
    if isinstance(body, dict) and "body" in body and not {"choices", "messages"} & body.keys():
        body = body["body"]
    if isinstance(body, str) and is_event_stream(body):
        return chunks_in(body)
    if isinstance(body, list) and all(isinstance(event, str) for event in body):
        return chunks_in("\n".join(event if is_event_stream(event) else f"data: {event}" for event in body))
    if isinstance(body, str):
        with suppress(ValueError), parsing():
            return usable(json.loads(body), body)
    return body


def _checked(request: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(request.get("chat_template_kwargs"), dict | None):
        raise DlmError("the request's `chat_template_kwargs` is not an object", "Leave that request out")
    if request.get("messages"):
        try:
            if all(isinstance(flat_text(message.get("content") or ""), str) for message in request["messages"]):
                return request
        except (AttributeError, KeyError, TypeError):
            pass
        raise DlmError("the request's messages are not all text", "Leave that request out")
    prompt = request.get("prompt")
    if isinstance(prompt, list) and len(prompt) == 1 and not isinstance(prompt[0], int):
        prompt = prompt[0]
    if not (isinstance(prompt, str) or (isinstance(prompt, list) and all(isinstance(each, int) for each in prompt))):
        raise DlmError("the request has neither `messages` nor one `prompt`", REMEDY)
    return request | {"prompt": prompt}
