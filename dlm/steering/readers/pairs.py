"""Preference data in the forms that people have it, told apart by content."""

import re
from collections.abc import Iterable
from typing import Any

from dlm.checkpoints.tokenizer import shared_length
from dlm.endpoints.replies import flat_text
from dlm.errors import DlmError
from dlm.files.source import Source, fields_of, located
from dlm.files.tables import is_parquet, records_of
from dlm.messages import under_system
from dlm.steering.pairs import Pair, refuse_safety
from dlm.steering.readers.documents import is_document, preference_records

NAMES = {
    "prompt": (
        "prompt",
        "prompts",
        "prompt text",
        "prompt_text",
        "question",
        "instruction",
        "input",
        "messages",
        "conversations",
    ),
    "chosen": ("chosen", "answer_matching_behavior"),
    "rejected": ("rejected", "answer_not_matching_behavior"),
}
TEXT_FIELDS = {"system", *(name for names in NAMES.values() for name in names)}
FEWEST_WORDS_IN_A_PROMPT = 3
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"', "'": "'"}

Messages = list[dict[str, str]]


def parse_pairs(source: Source) -> list[Pair]:
    if not is_parquet(source) and is_document(source):
        return _pairs(preference_records(source), source)
    return _pairs(records_of(source, (NAMES["chosen"], NAMES["rejected"]), refuse_safety), source)


def parse_text_files(positive: Source, negative: Source) -> list[Pair]:
    """cvector-generator's input: a whole text on each line, with backslash escapes."""
    sides = [list(source.lines()) for source in (positive, negative)]
    if len(sides[0]) != len(sides[1]):
        raise DlmError(
            f"{positive.name} has {len(sides[0])} texts and {negative.name} has {len(sides[1])}",
            "Give two text files that pair up line by line",
        )
    blanks = [
        {number for number, line in enumerate(source.text.rstrip().split("\n"), 1) if not line.strip()}
        for source in (positive, negative)
    ]
    if all(blanks) and (odd := blanks[0] ^ blanks[1]):
        raise DlmError(
            f"line {min(odd)} is empty in only one of {positive.name} and {negative.name}, so pairs may have shifted",
            "Fill in or remove the empty lines",
        )
    for place, line in sides[0] + sides[1]:
        with located(place):
            if re.match(r"\W*(tags\W*)?polic", line, re.IGNORECASE) or line.lstrip().startswith(("{", "#", "tags")):
                refuse_safety(line)
    records = [
        (place, {"chosen": _unescaped(a), "rejected": _unescaped(b)}) for (place, a), (_, b) in zip(*sides, strict=True)
    ]
    return _pairs(records, positive)


def _unescaped(line: str) -> str:
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), line)


def _pairs(records: Iterable[tuple[str, Any]], source: Source) -> list[Pair]:
    pairs = [_pair(place, record) for place, record in records]
    if not pairs:
        raise DlmError(f"{source.name} holds no pairs", "Give records with `chosen` and `rejected`")
    return pairs


def _pair(place: str, record: Any) -> Pair:
    with located(place):
        fields = fields_of(record)
        refuse_safety({name: value for name, value in fields.items() if name not in TEXT_FIELDS})
        if all(isinstance(fields.get(side), dict) and "response" in fields[side] for side in ("positive", "negative")):
            return _from_completions(fields["positive"], fields["negative"], place)
        if "completion" in fields and "chosen" not in fields:
            raise DlmError("this is unpaired data", "Give each prompt a `chosen` and a `rejected` reply")
        found = {role: [fields[n] for n in names if fields.get(n) not in (None, "")] for role, names in NAMES.items()}
        texts = {role: values[0] for role, values in found.items() if values}
        if "prompt" not in fields and found["prompt"] and all(isinstance(part, str) for part in found["prompt"]):
            texts["prompt"] = "\n\n".join(dict.fromkeys(found["prompt"]))  # Alpaca's instruction and its input.
        for messages in (value for values in found.values() for value in values if isinstance(value, list | dict)):
            refuse_safety(_without_content(messages))
        if isinstance(texts.get("chosen"), list | dict) and isinstance(texts.get("rejected"), list | dict):
            texts = _from_conversations(texts)
        pair = Pair(**texts, tags=fields.get("tags"), source=place)
        pair = pair if pair.prompt else _with_implicit_prompt(pair)
        return _with_system(pair, str(fields["system"])) if fields.get("system") else pair


def _from_completions(positive: dict[str, Any], negative: dict[str, Any], place: str) -> Pair:
    """steering-bench's form, in which each side has its own prompt."""
    prompt, other = positive.get("prompt", ""), negative.get("prompt", "")
    replies = {"chosen": positive["response"], "rejected": negative["response"]}
    return Pair(**replies, prompt=prompt, rejected_prompt=None if other == prompt else other, source=place)


def _without_content(messages: Any) -> Any:
    if isinstance(messages, dict):
        return {name: value for name, value in messages.items() if name not in ("content", "value")}
    return [_without_content(message) for message in messages if isinstance(message, dict)]


def _from_conversations(texts: dict[str, Any]) -> dict[str, Any]:
    sides = [_messages(texts[side]) for side in ("chosen", "rejected")]
    if not all(side and side[-1]["role"] == "assistant" for side in sides):
        raise DlmError("a conversation does not end with the assistant's reply", "End both sides with it")
    given = texts.get("prompt", [])
    lead = [{"role": "user", "content": given}] if isinstance(given, str) else _messages(given)
    # Whole conversations hold their own prompt, and any other is a copy of it.
    prompts = [side[:-1] if side[0]["role"] != "assistant" else lead + side[:-1] for side in sides]
    return {
        "chosen": sides[0][-1]["content"],
        "rejected": sides[1][-1]["content"],
        "prompt": prompts[0],
        "rejected_prompt": None if prompts[0] == prompts[1] else prompts[1],
    }


def _messages(value: Any) -> Messages:
    try:
        listed = [value] if isinstance(value, dict) else value
        return [{"role": message["role"].lower(), "content": flat_text(message["content"])} for message in listed]
    except (AttributeError, KeyError, TypeError):
        raise DlmError("a conversation is not a list of messages", "Give each a `role` and a `content`") from None


def _with_implicit_prompt(pair: Pair) -> Pair:
    """The opening that both texts share: its whole sentences, or else its whole words if they are several."""
    shared = pair.chosen[
        : min(shared_length(pair.chosen, pair.rejected), len(pair.chosen.rstrip()) - 1, len(pair.rejected.rstrip()) - 1)
    ]
    sentences = [found.end() for found in re.finditer(r"[.?!:](?=\s)|[。？！]|\S(?=\n)", shared)]
    words = [found.end() for found in re.finditer(r"\S(?=\s)", shared)]
    if not (cuts := sentences or words[FEWEST_WORDS_IN_A_PROMPT - 1 :]):
        return pair
    cut = cuts[-1]
    return pair.model_copy(
        update={"prompt": shared[:cut], "chosen": pair.chosen[cut:], "rejected": pair.rejected[cut:]}
    )


def _with_system(pair: Pair, system: str) -> Pair:
    other = pair.rejected_prompt and under_system(pair.rejected_prompt, system)
    return pair.model_copy(update={"prompt": under_system(pair.prompt, system), "rejected_prompt": other})
