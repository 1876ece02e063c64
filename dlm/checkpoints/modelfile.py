"""An Ollama Modelfile that keeps a model's chat template. Left alone, Ollama guesses one of its own."""

import json
import re
from contextlib import suppress

from dlm.checkpoints.tokenizer import Tokenizer
from dlm.errors import DlmError

SYSTEM, QUESTION, ANSWER, FOLLOW_UP = MARKS = ("@@system@@", "@@question@@", "@@answer@@", "@@follow-up@@")
TURNS = [
    {"role": role, "content": mark} for role, mark in zip(("system", "user", "assistant", "user"), MARKS, strict=True)
]


def modelfile(tokenizer: Tokenizer, weights: str, adapter: str | None = None) -> str:
    lines = [f"FROM {weights}", *([f"ADAPTER {adapter}"] if adapter else [])]
    if template := go_template(tokenizer):
        lines += ["# The model's own template, without tool calls.", f'TEMPLATE """{template}"""']
    lines += [f'PARAMETER stop "{tokenizer.text_of(token)}"' for token in tokenizer.end_of_turn]
    return "\n".join([*lines, "# The strength was chosen with no penalty.", "PARAMETER repeat_penalty 1", ""])


def go_template(tokenizer: Tokenizer) -> str | None:
    """From what the Jinja template puts between the messages. None if it does more to them than that."""
    if not tokenizer.chat:
        return "{{ .Prompt }}"
    try:
        opening, before_answer, before_question, ending = _between(tokenizer, TURNS[1:])
    except (DlmError, ValueError):
        return None
    before_system, after_system = opening, "\n\n"
    with suppress(DlmError, ValueError):
        before_system, after_system, _ = _between(tokenizer, TURNS[:2])
    return "".join(
        [
            "{{ if .System }}" + _quoted(before_system) + "{{ .System }}" + _quoted(after_system),
            "{{ else }}" + _quoted(opening) + '{{ end }}{{ $last := "none" }}',
            '{{ range .Messages }}{{ if ne .Role "system" }}',
            '{{ if eq .Role "assistant" }}' + _quoted(before_answer),
            '{{ else if ne $last "none" }}' + _quoted(before_question) + "{{ end }}",
            "{{ .Content }}{{ $last = .Role }}{{ end }}{{ end }}",
            '{{ if ne $last "assistant" }}' + _quoted(ending) + "{{ end }}",
        ]
    )


def _between(tokenizer: Tokenizer, turns: list[dict[str, str]]) -> list[str]:
    # Ollama adds the start token itself, where the tokenizer does.
    parts = re.split(f"({'|'.join(MARKS)})", tokenizer.render(turns).removeprefix(tokenizer.added_start))
    if parts[1::2] != [turn["content"] for turn in turns]:
        raise ValueError("the template drops or repeats a message")
    return parts[::2]


def _quoted(text: str) -> str:
    return "{{ " + json.dumps(text, ensure_ascii=False) + " }}" if text else ""
