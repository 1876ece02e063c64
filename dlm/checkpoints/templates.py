"""What chat templates do beside laying out turns: they print the date, and they open a model's thoughts."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from dlm.errors import DlmError

CLOCK, DATE_ARGUMENT = "strftime_now", "template_date"
# With today's date in the prompt, equal settings would give other results tomorrow.
FIXED_DATE = "2026-01-01"

# Templates ignore the switches that they do not know.
THINKING_OFF = {"enable_thinking": False, "thinking": False}
# gpt-oss has no switch, and chooses between thought and answer with its first tokens.
HARMONY_TURN, HARMONY_ANSWER = "<|start|>assistant", "<|channel|>final<|message|>"
THOUGHTS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": HARMONY_ANSWER,
}


def on_a_fixed_date(template: str, arguments: Mapping[str, Any]) -> str:
    """The template with a `strftime_now` of its own, since transformers lets no function be passed in."""
    try:
        date = datetime.fromisoformat(arguments.get(DATE_ARGUMENT, FIXED_DATE))
    except (TypeError, ValueError):
        raise DlmError(f"`{DATE_ARGUMENT}` is not a date", f"Write it like {FIXED_DATE}") from None
    if CLOCK not in template:
        return template
    codes = sorted(set(re.findall("%-?[aAbBdeFHIjmMpSTyYzZ]", template)))
    filters = "".join(f" | replace({code!r}, {date.strftime(code)!r})" for code in codes)
    return f"{{% macro {CLOCK}(format) %}}{{{{ format{filters} }}}}{{% endmacro %}}{{{{ '' }}}}{template}"


def past_thinking(prompt: str) -> str:
    """A rendered prompt, with any thought that it leaves open closed."""
    if prompt.endswith(HARMONY_TURN):
        return prompt + HARMONY_ANSWER
    for opening, closing in THOUGHTS.items():
        if prompt.rstrip().endswith(opening):
            return prompt + (f"\n{closing}\n\n" if opening == "<think>" and prompt.endswith("\n") else closing)
    return prompt


def answer_of(reply: str) -> str:
    """What follows a finished thought, which the prompt may have opened. Without one, the whole reply."""
    for closing in THOUGHTS.values():
        if answer := reply.partition(closing)[2].strip():
            return answer
    return reply


def opening_of(reply: str) -> str:
    """The mark with which a reply opens a thought, if it does."""
    return next((opening for opening in THOUGHTS if reply.lstrip().startswith(opening)), "")


def holds_a_thought(text: str) -> bool:
    """An empty block, which is how templates switch thinking off, is none."""
    return any(re.search(rf"{re.escape(o)}(?!\s*{re.escape(c)})", text) for o, c in THOUGHTS.items())


def with_arguments_decoded(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """OpenAI's API holds a call's arguments as JSON text, and templates take an object."""
    with suppress(KeyError, TypeError, ValueError):
        calls = [
            call | {"function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}
            for call in message["tool_calls"]
        ]
        return {**message, "tool_calls": calls}
    return message
