"""Which of a record's fields is what, and the account of that which every run gives."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from dlm.errors import DlmError

_SIDE = ("{}", "{}_response", "response_{}", "{}_text", "text_{}", "{}_answer", "{}_completion", "{}_messages")
_STEMS = ("response", "answer", "reply", "completion", "output", "conversation", "human_ref", "option")
LABELLED = [
    (f"{stem}{gap}{a}", f"{stem}{gap}{b}") for stem in _STEMS for gap in ("_", "") for a, b in ("ab", "01", "12")
] + [("a", "b")]
# HelpSteer's, which run from -3 for the first reply to 3 for the second.
SIGNED = ("overall_preference", "preference_strength")
NAMES: dict[str, tuple[str, ...]] = {
    "system": ("system", "system_prompt", "system_message", "system_instruction", "sys_prompt"),
    "history": (
        "history",
        "chat_history",
        "messages",
        "conversations",
        "conversation",
        "contents",
        "dialogue",
        "dialog",
        "context",
    ),
    "prompt": (
        "prompt",
        "prompts",
        "prompt_text",
        "question",
        "questions",
        "query",
        "instruction",
        "input",
        "user_message",
    ),
    "tools": ("tools", "functions"),
    "chosen": (
        *(form.format("chosen") for form in _SIDE),
        "positive",
        "preferred",
        "preferred_output",
        "answer_matching_behavior",
    ),
    "rejected": (
        *(form.format("rejected") for form in _SIDE),
        "negative",
        "dispreferred",
        "non_preferred_output",
        "answer_not_matching_behavior",
    ),
    "first": tuple(first for first, _ in LABELLED),
    "second": tuple(second for _, second in LABELLED),
    "winner": (*SIGNED, "winner", "better_response_id", "better", "preference", "winner_model_a", "score_a", "score_0"),
    "candidates": ("completions", "answers"),
    "response": ("response", "completion"),
    "score": ("helpfulness", "score", "rating", "rank", "label"),
    "target": ("target",),
    "contrast": ("contrast",),
    "alignments": ("alignments",),
}
# One in this many records may be empty. More suggests that the wrong fields are being read.
RECORDS_FOR_AN_EMPTY_ONE = 10
FIELDS_LISTED = 12

_CONVERSATIONAL = re.compile(
    r"prompt|question|query|instruction|input|context|passage|history|system|message|dialog|conversation|turns"
    r"|persona|scenario|request|\buser\b|article|document|background|choices|options"
)
_ABOUT_SOMETHING = re.compile(
    r"\b(id|ids|idx|index|hash|key|count|num|no|len|length|tokens|type|kind|source|category|topic|lang|language|model"
    r"|name|score|rating|version|date|time|url|level|difficulty|split|author|notes?|comments?|labelling|generation)\b"
)


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """`System Prompt`, `system-prompt` and `system_prompt` are one name."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def names_for(role: str, columns: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    if role in columns:
        return tuple(map(plain_name, columns[role]))
    if not columns:
        return NAMES[role]
    taken = {plain_name(name) for names in columns.values() for name in names}
    return tuple(name for name in NAMES[role] if name not in taken)


def is_blank(value: Any) -> bool:
    return value is None or value in ([], {}) or (isinstance(value, str) and not value.strip())


def listing(names: Iterable[str]) -> str:
    quoted = [f"`{name[:40]}`" for name in names]
    more = f" and {len(quoted) - FIELDS_LISTED} more" if len(quoted) > FIELDS_LISTED else ""
    return (", ".join(quoted[:FIELDS_LISTED]) or "none") + more


@dataclass
class Reading:
    """How a file was read."""

    name: str = ""
    found: str = ""
    """What came of it, such as `64 pairs`."""
    fields: dict[str, None] = field(default_factory=dict)
    roles: defaultdict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    remarks: dict[str, None] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)
    first_left_out: dict[str, str] = field(default_factory=dict)

    def leave_out(self, reason: str, place: str) -> None:
        self.left_out[reason] += 1
        self.first_left_out.setdefault(reason, place)

    def require_found(self, columns: Mapping[str, tuple[str, ...]]) -> None:
        """Each field that the user named must be in some record."""
        for name in (name for names in columns.values() for name in names if plain_name(name) not in self.fields):
            raise DlmError(
                f"no record has a field `{name}` (the fields are {listing(self.fields)})", "Correct --columns"
            )

    def require_few_empty(self, kept: int, remedy: str) -> None:
        empty = {reason: count for reason, count in self.left_out.items() if reason.endswith(("empty", "missing"))}
        if (count := sum(empty.values())) * RECORDS_FOR_AN_EMPTY_ONE > kept + self.left_out.total():
            reason = next(iter(empty))
            others = f", and {count - 1} more records are as incomplete" if count > 1 else ""
            found = f" (the fields are {listing(self.fields)})" if self.fields else ""
            raise DlmError(f"{self.first_left_out[reason]}: {reason}{others}{found}", remedy)

    def __str__(self) -> str:
        used = {name for names in self.roles.values() for name in names}
        parts = [", ".join(f"{role} from {listing(names)}" for role, names in self.roles.items()), *self.remarks]
        if ignored := [name for name in self.fields if name not in used]:
            parts.append(f"ignored {listing(ignored)}")
        for reason, count in self.left_out.items():
            first = self.first_left_out[reason].rpartition(", ")[2]
            parts.append(f"left out {count:,} ({reason}; {'' if count == 1 else 'first at '}{first})")
        details = "; ".join(filter(None, parts))
        return f"Read {self.found} from {self.name}{': ' if details else ''}{details}."


class Record:
    """One record's fields, handed out by role. It remembers which were taken."""

    def __init__(self, fields: Mapping[str, Any], columns: Mapping[str, tuple[str, ...]], reading: Reading) -> None:
        self.fields = {plain_name(name): value for name, value in fields.items()}
        self.columns, self.reading, self.taken = columns, reading, set[str]()
        reading.fields.update(dict.fromkeys(self.fields))

    def offered(self, role: str) -> list[str]:
        """The fields of that role which are there, best first."""
        return [name for name in names_for(role, self.columns) if name in self.fields]

    def filled(self, role: str) -> list[str]:
        return [name for name in self.offered(role) if not is_blank(self.fields[name]) and name not in self.taken]

    def take(self, role: str, name: str | None = None) -> Any:
        """That field, or the role's best. None where it has none."""
        if not (name := name or next(iter(self.filled(role) or self.offered(role)), None)):
            return None
        self.taken.add(name)
        self.reading.roles[role][name] = None
        return self.fields[name]

    def require_nothing_lost(self, read: str, has_prompt: bool, roles: Iterable[str]) -> None:
        """Refuse a field that looks like part of the conversation, unless its text is among what was `read`."""
        if "prompt" in self.columns:
            return
        rivals = {name for role in roles if role not in self.columns for name in NAMES[role]}
        for name, value in self.fields.items():
            if name in self.taken:
                continue
            named = name in rivals or _sounds_conversational(name)
            unread = (text for text in _texts(value) if text.strip() not in read and re.search(r"[^\W\d]", text))
            if (named and any(unread)) or (not has_prompt and any(map(_could_be_a_prompt, unread))):
                prompts = [*self.reading.roles.get("prompt", self.offered("prompt")[:1])]
                raise DlmError(
                    f"`{name}` looks like part of the conversation, and would be left out (the fields are "
                    f"{listing(self.fields)})",
                    f"Read it with --columns prompt={'+'.join([name, *prompts])}, or leave it out with --columns "
                    f"prompt={'+'.join(prompts)}",
                )


@lru_cache(maxsize=4096)
def _sounds_conversational(name: str) -> bool:
    words = name.replace("_", " ").replace(".", " ")
    return bool(_CONVERSATIONAL.search(words)) and not _ABOUT_SOMETHING.search(words)


def _could_be_a_prompt(text: str) -> bool:
    """A few words, a question, or a run of a script that has no spaces."""
    return len(text.split()) >= 3 or bool(re.search(r"[?？]\s*\Z|[\u0e00-\u0eff\u3040-\u9fff]{5}", text))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from (text for key, item in value.items() if key not in ("role", "from", "type") for text in _texts(item))
    elif isinstance(value, list):
        yield from (text for item in value for text in _texts(item))
