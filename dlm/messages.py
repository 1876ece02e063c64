"""A prompt, as one text or as a conversation."""

from collections.abc import Mapping, Sequence
from typing import Any

Message = dict[str, Any]
"""In OpenAI's form. One message of a conversation may also carry, as `tools`, those of the whole request."""

Prompt = str | Sequence[Mapping[str, Any]]
"""One user message, or a conversation in OpenAI's form."""


def as_messages(prompt: Prompt) -> list[Mapping[str, Any]]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)


def as_text(prompt: Prompt) -> str:
    return "\n\n".join(message["content"] for message in as_messages(prompt))


def as_request(prompt: Prompt) -> dict[str, Any]:
    """The fields `messages` and, if there are any, `tools`."""
    messages = [dict(message) for message in as_messages(prompt)]
    tools = [tool for message in messages for tool in message.pop("tools", ())]
    return {"messages": messages} | ({"tools": tools} if tools else {})


def last_turn(prompt: Prompt) -> str:
    return str(as_messages(prompt or "")[-1]["content"])


def all_under(system: str | None, prompts: Mapping[str, Prompt]) -> dict[str, Prompt]:
    return {place: under_system(prompt, system) if system else prompt for place, prompt in prompts.items()}


def under_system(prompt: Prompt, system: str) -> list[Mapping[str, Any]]:
    """A conversation that has a system message of its own keeps it."""
    messages = as_messages(prompt or "")
    return messages if messages[0].get("role") == "system" else [{"role": "system", "content": system}, *messages]
