"""The one reader of conversations: as lists of messages, as such lists stored in text, and as transcripts."""

import ast
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from dlm.errors import DlmError
from dlm.files.outside_json import usable
from dlm.messages import Message

ROLE_KEYS, CONTENT_KEYS = ("role", "from", "speaker", "author"), ("content", "value", "text", "message", "parts")
LIST_KEYS = ("messages", "conversations", "conversation", "turns", "contents")
KEPT_KEYS = ("name", "tool_calls", "tool_call_id")
_SPELLINGS = {
    "system": ("system", "developer"),
    "user": ("user", "human", "prompter"),
    "assistant": ("assistant", "gpt", "chatgpt", "bot", "chatbot", "model", "ai", "function_call", "tool_call"),
    "tool": ("tool", "function", "observation", "ipython", "function_response", "tool_response"),
}
ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings}

_STORED = re.compile(r"""\s*\[?\s*\{\s*["']""")
_SPEAKER = r"(?:### )?(Human|User|Assistant|System|HUMAN|USER|ASSISTANT|SYSTEM):"
# ChatML, Llama 3, Granite, Gemma, Zephyr and Phi, and NeMo, whose marks HelpSteer has.
_OPENER = re.compile(
    r"<\|im_start\|>(\w+)\n?|<\|start_header_id\|>(\w+)<\|end_header_id\|>|<\|start_of_role\|>(\w+)<\|end_of_role\|>"
    r"|<start_of_turn>(\w+)\n?|<\|(system|user|assistant)\|>|<extra_id_[01]>(System|User|Assistant)\n?"
)
_START = re.compile(r"\A(?:\s|<s>|<bos>|<\|begin_of_text\|>|<\|endoftext\|>)*")
_CLOSER = re.compile(r"<\|(?:im_end|eot_id|end_of_text|endoftext|end)\|>|<end_of_turn>|</?s>")
_LAST_CLOSER = re.compile(rf"(?:(?:{_CLOSER.pattern})\s*){{1,3}}\Z")
# Llama 3's template writes this itself, and would write it twice.
_DATES = re.compile(r"\A\s*Cutting Knowledge Date:.*\nToday Date:.*")
_AS_OPENERS = {"[INST]": "<|user|>", "[/INST]": "<|assistant|>", "<<SYS>>": "<|system|>", "<</SYS>>": "<|user|>"}
_INSTRUCT_MARK = re.compile("|".join(map(re.escape, _AS_OPENERS)))


def turns_of(value: Any, raw: bool = False) -> list[Message] | None:
    """None for plain text. With `raw`, a transcript and a template's markup are plain text too."""
    if isinstance(value, str):
        if is_stored(value, ROLE_KEYS[:2], CONTENT_KEYS[:2]):
            return _listed(decoded(value))
        return None if raw else _marked_up(value) or _transcript(value)
    return _listed(value)


def earlier_turns(value: Any, raw: bool = False) -> list[Message] | None:
    """As `turns_of`, but also the `[[user, assistant], ...]` of LLaMA-Factory, and texts that alternate."""
    if isinstance(value, str) and re.match(r"""\s*\[\s*(?:[\[(]\s*["']|\]\s*\Z)""", value):
        value = decoded(value)
    if isinstance(value, list) and all(isinstance(item, list | tuple) for item in value):
        value = [text for item in value for text in item]
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return [{"role": role, "content": text} for role, text in zip(itertools.cycle(("user", "assistant")), value)]
    return turns_of(value, raw)


def is_transcript(text: str) -> bool:
    return _transcript(text) is not None


def texts_listed(value: Any) -> list[str]:
    """Empty unless it is a list of texts, or one that is stored as text."""
    with suppress(DlmError):
        value = decoded(value) if isinstance(value, str) and re.match(r"""\s*\[\s*["']""", value) else value
    return value if isinstance(value, list) and all(isinstance(item, str) for item in value) else []


def is_stored(value: Any, *keys: Sequence[str]) -> bool:
    """Whether it is the text of an object, or of a list of them, that has a key of each group."""
    if not (isinstance(value, str) and _STORED.match(value)):
        return False
    return all(re.search(rf"""["'](?:{"|".join(group)})["']\s*:""", value) for group in keys)


def without_closer(reply: str) -> str:
    """A reply that was saved for training may end with its template's mark for the end of a turn."""
    return reply if "<s>" in reply else _LAST_CLOSER.sub("", reply)


def decoded(text: str) -> Any:
    """JSON, or what Python and NumPy print, which is how pandas saves a list in a cell."""
    with suppress(ValueError, RecursionError):
        return usable(json.loads(text), text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        as_json = json.dumps(ast.literal_eval(re.sub(r"\}\n\s*\{", "}, {", text.strip())))
        return usable(json.loads(as_json), as_json)
    raise DlmError(
        "a list that is stored as text is broken or cut short, as a spreadsheet cuts a long cell",
        "Save the data as JSON Lines or Parquet",
    )


def tools_of(value: Any) -> list[Any]:
    """In OpenAI's form, which is what chat templates take."""
    listed = decoded(value) if isinstance(value, str) else value
    listed = [listed] if isinstance(listed, dict) else listed
    if not (isinstance(listed, list) and all(isinstance(tool, dict) for tool in listed)):
        raise DlmError("the tools are not a list of JSON objects", "Describe each as OpenAI's API does")
    return [tool if "function" in tool else {"type": "function", "function": tool} for tool in listed]


def spoken(message: Message) -> str:
    """A reply's text, followed by any calls that it makes."""
    calls = [json.dumps(call.get("function", call), ensure_ascii=False) for call in message.get("tool_calls", [])]
    return "\n".join(filter(None, [message["content"], *calls]))


def without_text(value: Any) -> Any:
    """What stands beside the messages' contents."""
    if isinstance(value, dict):
        return {name: without_text(item) for name, item in value.items() if name not in (*CONTENT_KEYS, "response")}
    return [without_text(item) for item in value] if isinstance(value, list) else value


def _listed(value: Any) -> list[Message]:
    if isinstance(value, dict) and (key := next((key for key in LIST_KEYS if key in value), None)):
        turns = _listed(value[key])
        if value.get("system"):
            turns.insert(0, {"role": "system", "content": text_of(value["system"])})
        if turns and (tools := value.get("tools")):
            turns[0] = turns[0] | {"tools": tools_of(tools)}
        return turns
    return [_message(each) for each in (value if isinstance(value, list) else [value])]


def _message(value: Any) -> Message:
    fields = {str(key).lower(): item for key, item in value.items()} if isinstance(value, dict) else {}
    role = next((fields[key] for key in ROLE_KEYS if fields.get(key)), None)
    content = next((fields[key] for key in CONTENT_KEYS if fields.get(key) is not None), None)
    kept = {key: fields[key] for key in KEPT_KEYS if fields.get(key)}
    calls = kept.get("tool_calls", [])
    well_called = isinstance(calls, list) and all(isinstance(call, dict) for call in calls)
    if not (isinstance(role, str) and well_called and (calls or fields.keys() & CONTENT_KEYS)):
        raise DlmError("a conversation is not a list of messages", "Give each a `role` and a `content`")
    return {"role": ROLES.get(role.strip().lower(), role), "content": text_of(content or "")} | kept


def text_of(content: Any) -> str:
    content = content.get("parts", content) if isinstance(content, dict) else content
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise DlmError("a message holds something other than text", "Leave out records with images or sound")
    return "".join(map(str, texts))


def _transcript(text: str) -> list[Message] | None:
    """As in hh-rlhf. The widest gap that comes before `Assistant:` is taken to part all the turns."""
    if not re.match(rf"\s*{_SPEAKER}", text):
        # Vicuna's opens with its system prompt, unmarked.
        if not (text.startswith("A chat between") and " USER: " in text):
            return None
        text = "SYSTEM: " + _CLOSER.sub(" ", text)
    for gap in ("\n\n", "\n", " "):
        _, *parts = re.split(rf"(?:\A|{gap}){_SPEAKER}", text.lstrip())
        if any(speaker.lower() == "assistant" for speaker in parts[2::2]):
            return _merged(zip(parts[::2], parts[1::2], strict=True))
    return None


def _marked_up(text: str) -> list[Message] | None:
    text = _START.sub("", text)
    if text.startswith("[INST]"):
        text = _INSTRUCT_MARK.sub(lambda mark: _AS_OPENERS[mark[0]], text)
    elif "<extra_id_1>Assistant" in text and not text.startswith("<extra_id_"):
        text = "<|user|>" + text
    if not _OPENER.match(text):
        return None
    marks = list(_OPENER.finditer(text))
    ends = [*(mark.start() for mark in marks[1:]), len(text)]
    return _merged(
        (mark[mark.lastindex or 0], _DATES.sub("", _CLOSER.sub("", text[mark.end() : end])))
        for mark, end in zip(marks, ends, strict=True)
    )


def _merged(turns: Iterable[Sequence[str]]) -> list[Message]:
    """Without empty turns, and with a speaker's turns in a row as one."""
    said = [(ROLES.get(speaker.lower(), speaker), text.strip()) for speaker, text in turns if text.strip()]
    return [
        {"role": role, "content": "\n\n".join(text for _, text in run)}
        for role, run in itertools.groupby(said, lambda turn: turn[0])
    ]
