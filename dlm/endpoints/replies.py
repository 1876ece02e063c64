"""Reading a reply in any server's dialect."""

import math
import re
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from pydantic import ValidationError

from dlm.endpoints.records import Candidate, Record, Token
from dlm.endpoints.token_spans import place_tokens
from dlm.errors import DlmError, summarise

# Servers write -100, -9999 or the lowest float32 for "below the cut-off". None of those is a measurement.
FLOOR = -100
LAST_PLAUSIBLE_DATE = 2**33


def error_in(body: Any) -> str | None:
    """The message of an error, in any of the forms that servers send."""
    if not isinstance(body, dict):
        return None
    choices = body.get("choices")
    if isinstance(choices, list) and choices:
        return error_in(choices[0])
    error = body.get("error") or body.get("detail") or (body.get("object") == "error" and body.get("message"))
    return str(error.get("message", error) if isinstance(error, dict) else error) if error else None


def parse_reply(request: dict[str, Any], response: Any) -> list[Record]:
    """A record for each choice."""
    try:
        choices = response.get("choices") or ([response] if "message" in response or "response" in response else [])
        records = [_record(request, response, choice, alone=len(choices) == 1) for choice in choices]
    except (AttributeError, KeyError, IndexError, TypeError, ValueError, ValidationError) as error:
        raise DlmError(
            f"the reply is not a completion in OpenAI's form ({summarise(error)})", "Check the server or the log"
        ) from error
    if not records:
        raise DlmError("the reply has no `choices`", "Check that the URL is an OpenAI-compatible endpoint")
    return records


def parse_tokens(logprobs: Any) -> list[Token]:
    """Entries from a list of objects, or from the parallel arrays of the older form."""
    if not logprobs:
        return []
    if isinstance(logprobs, list) or "content" in logprobs or "reasoning_content" in logprobs:
        entries = logprobs if isinstance(logprobs, list) else [
            *(logprobs.get("reasoning_content") or []), *(logprobs.get("content") or [])
        ]  # fmt: skip
        return [_token(entry or {}, (entry or {}).get("top_logprobs") or []) for entry in entries]
    tops = logprobs.get("top_logprobs")
    columns = [logprobs.get(name) or [] for name in ("tokens", "token_logprobs", "token_ids")]
    return [
        _token({"token": token, "logprob": logprob, "id": token_id}, top or [])
        for token, logprob, token_id, top in zip_longest(*columns, tops if isinstance(tops, list) else [])
    ]


def hides_sampled_tokens(tokens: list[Token], text: str) -> bool:
    """mlx_lm.server, asked for alternatives, puts the first of them where the sampled token should be."""
    copied = all(
        token.bytes is None and token.id is not None and token.alternatives and token.id == token.alternatives[0].id
        for token in tokens
    )
    if not (tokens and copied and any(token.token for token in tokens)):
        return False
    spans = place_tokens(tokens, text.encode())
    return sum(span[1] - span[0] for span in spans if span) < len(text.strip().encode()) or None in spans[:-1]


def _record(request: dict[str, Any], response: dict[str, Any], choice: dict[str, Any], alone: bool) -> Record:
    message, usage = choice.get("message") or {}, response.get("usage") or {}
    text = flat_text(message.get("content") or choice.get("text") or choice.get("response") or "")
    tokens = _with_ids(
        parse_tokens(choice.get("logprobs")), choice.get("token_ids") or choice.get("response_token_ids")
    )
    if request.get("echo") and isinstance(prompt := request.get("prompt"), str) and text.startswith(prompt):
        text, tokens = text.removeprefix(prompt), tokens[-(usage.get("completion_tokens") or len(tokens)) :]
    if hides_sampled_tokens(tokens, text):
        tokens = [Token(alternatives=token.alternatives) for token in tokens]
    filler = _placeholders(tokens)
    created = response.get("created")
    return Record(
        text=text,
        tokens=[
            replace(token, logprob=None, alternatives=[]) if index in filler else token
            for index, token in enumerate(tokens)
        ],
        placeholders=len(filler),
        request=request,
        response=response,
        reasoning=message.get("reasoning") or message.get("reasoning_content"),
        tool_calls=_tool_calls(message),
        server=str(response.get("system_fingerprint") or ""),
        prompt_ids=response.get("prompt_token_ids") or choice.get("prompt_token_ids"),
        prompt_tokens=usage.get("prompt_tokens"),
        completion_tokens=usage.get("completion_tokens") if alone else None,
        created=created if isinstance(created, int | float) and 0 < created < LAST_PLAUSIBLE_DATE else None,
    )


def _tool_calls(message: dict[str, Any]) -> list[str]:
    calls = [call.get("function") or call for call in message.get("tool_calls") or []]
    return [
        f"{call.get('name')}({call.get('arguments')})" for call in filter(None, [*calls, message.get("function_call")])
    ]


def flat_text(content: Any, joint: str = "") -> Any:
    """A message's content as one string, where it comes as a list of text parts."""
    return joint.join(part["text"] for part in content) if isinstance(content, list) else content


def _token(entry: dict[str, Any], top: Any) -> Token:
    listed = [{"token": token, "logprob": value} for token, value in top.items()] if isinstance(top, dict) else top
    alternatives = [Candidate(**_candidate(other)) for other in listed]
    data = entry.get("bytes")
    return Token(
        **_candidate(entry),
        bytes=list(bytes(data)) if isinstance(data, list) else None,
        alternatives=[other for other in alternatives if other.logprob is not None],
    )


def _candidate(entry: dict[str, Any]) -> dict[str, Any]:
    token, token_id, logprob = entry.get("token"), entry.get("id", entry.get("token_id")), entry.get("logprob")
    if named := re.fullmatch(r"token_id:(\d+)", token or ""):
        token, token_id = None, int(named[1])
    measured = logprob is not None and math.isfinite(logprob) and FLOOR < logprob < -FLOOR
    return {"token": token, "id": token_id, "logprob": logprob if measured else None}


def _with_ids(tokens: list[Token], ids: list[int] | None) -> list[Token]:
    if not ids or len(tokens) not in (0, len(ids)):
        return tokens
    return [replace(token or Token(), id=token_id) for token, token_id in zip_longest(tokens, ids)]


def _placeholders(tokens: list[Token]) -> set[int]:
    """Zeros with no alternatives where there should be some, and one list repeated at every position."""
    lists = [token.alternatives for token in tokens]
    if len(tokens) > 2 and lists[0] and all(listed == lists[0] for listed in lists):
        return set(range(len(tokens)))
    zeros = {index for index, token in enumerate(tokens) if token.logprob == 0 and not token.alternatives}
    return zeros if any(lists) or len(zeros) >= max(len(tokens) - 1, 4) else set()
