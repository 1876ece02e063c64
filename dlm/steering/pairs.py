"""Preference pairs, and the one kind that dlm will not turn into a vector."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import field_validator, model_validator

from dlm.datatypes import Value
from dlm.errors import DlmError
from dlm.messages import Message, Prompt

SHORT_ANSWER_CHARACTERS = 20
LONGEST_TAG = 25

# `policy: safety`, `policy = [tone, safety]`, `Policy_Safety`, `safety-policy`; not `policy: tone, topic: safety`.
_SAFETY_POLICY = re.compile(r"polic(y|ies)([\W_]*|[\"'\s]*[:=][^:=]{0,200}?(?<![a-z]))safety|safety[\s_-]*policy")


class Pair(Value):
    """Two replies to one prompt. The vector points from `rejected` to `chosen`."""

    chosen: str
    rejected: str
    prompt: str | list[Message] = ""
    rejected_prompt: str | list[Message] | None = None
    """Only where the rejected reply follows something other than `prompt`."""
    tags: Any = None
    source: str = ""
    """Where the pair came from, for messages."""

    @property
    def sides(self) -> tuple[tuple[Prompt, str], tuple[Prompt, str]]:
        return (self.prompt, self.chosen), (self.rejected_prompt or self.prompt, self.rejected)

    @property
    def shares_its_reply(self) -> bool:
        """The sides differ in what was asked. The reply may then be empty."""
        return self.chosen == self.rejected and self.rejected_prompt not in (None, self.prompt)

    @model_validator(mode="after")
    def _has_text(self) -> "Pair":
        if not (self.shares_its_reply or (self.chosen.strip() and self.rejected.strip())):
            raise ValueError("a reply is empty")
        return self

    @field_validator("tags")
    @classmethod
    def _is_not_safety(cls, tags: Any) -> Any:
        refuse_safety(tags)
        return tags


def has_short_answers(pairs: Sequence[Pair]) -> bool:
    """Whether they are questions with answers of a few words, which say nothing of how a whole reply should read."""
    short = [
        bool(pair.prompt)
        and not pair.shares_its_reply
        and all(len(reply) <= SHORT_ANSWER_CHARACTERS for _, reply in pair.sides)
        for pair in pairs
    ]
    return sum(short) > len(short) / 2


def refuse_safety(tags: Any) -> None:
    text = _plain(tags)
    if ("safety" in text or "\\" in text) and _marks_safety(tags):  # An escape could hide the word.
        raise DlmError(
            "tagged `policy: safety`, and a negative strength would undo the behaviour that it describes",
            "Remove safety data from the input; no flag overrides this",
        )


def _marks_safety(tags: Any) -> bool:
    if isinstance(tags, Mapping):
        tags = {key: value for key, value in tags.items() if value is not False and value is not None}
        if any(re.search("polic(y|ies)", _plain(key)) and "safety" in _plain(v) for key, v in tags.items()):
            return True
        # Values are read in the order of their keys too, for {"key": "policy", "value": "safety"}.
        return any(map(_marks_safety, tags)) or _marks_safety([tags[key] for key in sorted(tags, key=_plain)])
    if isinstance(tags, list | tuple | set):
        words = " ; ".join(tag for tag in tags if isinstance(tag, str))
        return _marks_safety(words + " ;") or any(map(_marks_safety, tags))
    if isinstance(tags, str) and tags.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):  # A spreadsheet's cell holds its tags as JSON text.
            return _marks_safety(json.loads(tags))
    found = _SAFETY_POLICY.findall(text := _plain(tags))
    # A rater's paragraph may speak of a safety policy without being a tag.
    return bool(found) and (len(text.split()) <= LONGEST_TAG or any(re.search("[:=]", gap) for _, gap in found))


def _plain(value: Any) -> str:
    text = unicodedata.normalize("NFKC", str(value)).casefold()
    return text if text.isascii() else "".join(c for c in text if unicodedata.category(c) != "Cf")
