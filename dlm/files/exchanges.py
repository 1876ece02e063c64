"""A record as a prompt and the two replies that are compared, wherever its format keeps the turns."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from dlm.errors import DlmError
from dlm.files.columns import Record, is_blank
from dlm.files.conversations import (
    ROLES,
    decoded,
    earlier_turns,
    is_stored,
    is_transcript,
    spoken,
    text_of,
    texts_listed,
    tools_of,
    turns_of,
    without_closer,
)
from dlm.files.source import located
from dlm.messages import Message, as_text

Context = str | list[Message]
"""Plain text where the record has nothing but that."""


class Exchange(NamedTuple):
    prompt: Context
    first: str
    second: str
    second_prompt: Context | None = None
    """Only where the second reply follows something other than `prompt`."""


def prompt_of(record: Record, raw: bool) -> Context:
    prompt = _framed(record, _lead(record, raw))
    record.require_nothing_lost(_all_text(prompt), bool(prompt), ["prompt", "history"])
    return prompt


def exchange_of(record: Record, sides: Sequence[Any], roles: Sequence[str], raw: bool) -> Exchange:
    """From the values of the two sides: texts, replies as messages, or whole conversations."""
    given = [_side(value, role, raw or _only_answers(record, value)) for value, role in zip(sides, roles, strict=True)]
    # A prompt that is a text beside whole conversations is a copy of their first turn.
    are_whole = all(isinstance(side, list) and side and side[0]["role"] != "assistant" for side in given)
    lead = _lead(record, raw, are_whole)
    (prompt, first), (other, second) = (_parted(lead, side) for side in given)
    if first or second:  # A bare reply beside a conversation answers the same turns.
        prompt, other = prompt or other, other or prompt
    prompt, other = _framed(record, prompt), _framed(record, other)
    read = _all_text(prompt, other, first, second)
    record.require_nothing_lost(read + _copies(record, are_whole), bool(prompt), ["prompt", "history", *roles])
    return Exchange(prompt, first, second, None if other == prompt else other)


def _only_answers(record: Record, side: Any) -> bool:
    """A transcript that does not hold the record's prompt is a reply, such as a dialogue that was asked for."""
    if not (isinstance(side, str) and is_transcript(side)):
        return False
    asked = [record.fields[name] for name in record.filled("prompt") + record.filled("history")]
    openings = (as_text(earlier_turns(each) or str(each)).strip().partition("\n")[0] for each in asked[:1])
    return any(opening[:100] not in side for opening in openings)


def _side(value: Any, role: str, raw: bool) -> Context:
    value = decoded(value) if is_stored(value, ["prompt"], ["response"]) else value
    if isinstance(value, dict) and "response" in value:  # steering-bench gives each side its own prompt.
        asked = value.get("prompt") or ""
        return [
            *_as_turns(turns_of(asked, raw) or asked),
            *_as_turns(_side(value["response"], role, True), "assistant"),
        ]
    if not isinstance(value, str | list | dict):
        raise DlmError(f"`{role}` should be a valid string, or a list of messages", "Correct it and run again")
    if isinstance(value, list) and texts_listed(value):  # Several right or wrong answers, of which one will do.
        return str(value[0])
    if turns := turns_of(value, raw):
        return turns
    return "" if not isinstance(value, str) else value if raw else without_closer(value)


def _lead(record: Record, raw: bool, sides_are_whole: bool = False) -> Context:
    """The earlier turns, and then the last one."""
    history: list[Message] = []
    for name in record.filled("history"):
        value = record.fields[name]
        # Beside whole conversations, a field in a form of its own is checked as any ignored one is.
        with suppress(DlmError) if sides_are_whole else located(f"`{name}`"):
            if isinstance(value, str | list | dict) and (turns := earlier_turns(value, raw)) is not None:
                history, kept_in = turns, name
                break
    names = [
        name
        for name in record.filled("prompt")
        if not (sides_are_whole and name == "prompt" and isinstance(record.fields[name], str))
    ]
    if "prompt" not in record.columns:
        names = names[:2] if names[:2] == ["instruction", "input"] else names[:1]
    parts = [_prompt_part(record.take("prompt", name), raw) for name in names]
    if not names and not sides_are_whole and record.offered("prompt"):
        record.take("prompt")
    last: Context = (
        "\n".join(dict.fromkeys(map(str, parts)))
        if all(isinstance(part, str) for part in parts)
        else [turn for part in parts for turn in _as_turns(part)]
    )
    if not history:
        return last
    # UltraFeedback's `messages` is the prompt again, with the chosen reply.
    if last and history[-1]["role"] == "assistant" and _as_turns(last) == history[:-1] and kept_in == "messages":
        return last
    record.take("history", kept_in)
    return history if history[-len(_as_turns(last)) :] == _as_turns(last) else history + _as_turns(last)


def _prompt_part(value: Any, raw: bool) -> Context:
    if not isinstance(value, str | list | dict):
        raise DlmError("`prompt` should be a valid string, or a list of messages", "Correct it and run again")
    return (turns_of(value, raw) if isinstance(value, str) else earlier_turns(value, raw)) or str(value)


def _parted(lead: Context, side: Context) -> tuple[Context, str]:
    """What comes before the reply, and the reply. A conversation that stops before one has an empty reply."""
    if isinstance(side, str):
        return lead, side
    earlier, reply = (side[:-1], spoken(side[-1])) if side[-1]["role"] == "assistant" else (side, "")
    if not earlier:
        return lead, reply
    led = _as_turns(lead)
    opening = [turn for turn in led if turn["role"] != "system"][:1]
    repeats_lead = side[0]["role"] != "assistant" and any(_same(turn, each) for turn in earlier for each in opening)
    return (earlier if repeats_lead else led + earlier), reply


def _same(turn: Message, other: Message) -> bool:
    return (turn["role"], turn["content"].strip()) == (other["role"], other["content"].strip())


def _framed(record: Record, prompt: Context) -> Context:
    """Under the record's system prompt, unless it has one of its own, and with the record's tools."""
    for role in sorted({turn["role"] for turn in _as_turns(prompt)} - ROLES.keys()):
        record.reading.remarks[f"the unknown role `{role[:40]}` goes to the chat template as it is"] = None
    system = record.take("system")
    described = [name for name in record.offered("tools") if str(record.fields[name]).lstrip()[:1] in ("[", "{")]
    tools = tools_of(record.take("tools", described[0])) if described else None
    if is_blank(system) and not tools:
        return _simplest(prompt)
    turns = _as_turns(prompt) or [{"role": "user", "content": ""}]
    if not is_blank(system) and turns[0]["role"] != "system":
        turns = [{"role": "system", "content": text_of(system)}, *turns]
    return [turns[0] | {"tools": tools}, *turns[1:]] if tools else turns


def _simplest(prompt: Context) -> Context:
    is_one_turn = isinstance(prompt, list) and len(prompt) == 1 and prompt[0].keys() == {"role", "content"}
    return prompt[0]["content"] if is_one_turn and isinstance(prompt, list) and prompt[0]["role"] == "user" else prompt


def _as_turns(text: Context, role: str = "user") -> list[Message]:
    if isinstance(text, str):
        return [{"role": role, "content": text}] if text else []
    return text


def _copies(record: Record, are_whole: bool) -> str:
    return str(record.fields.get("prompt")) if are_whole else ""


def _all_text(*contexts: Context) -> str:
    return "\n".join(turn["content"] for context in contexts for turn in _as_turns(context))
