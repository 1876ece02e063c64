"""Preference data as pairs, from one file or from two that pair up line by line."""

import re
from collections.abc import Iterable

from dlm.errors import DlmError
from dlm.files.columns import Reading
from dlm.files.preferences import Placed, preferences_in, read_preferences
from dlm.files.source import Source, located
from dlm.messages import last_turn
from dlm.steering.pairs import Pair, refuse_safety

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"', "'": "'"}


def parse_pairs(source: Source, reading: Reading | None = None) -> list[Pair]:
    reading = reading or Reading()
    return _pairs(read_preferences(source, reading, refuse_safety), source.name, reading)


def parse_text_files(positive: Source, negative: Source, reading: Reading) -> list[Pair]:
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
    pairs = _pairs(
        preferences_in(records, positive, reading, refuse_safety), f"{positive.name} and {negative.name}", reading
    )
    reading.roles.clear()
    reading.fields.clear()
    return pairs


def _unescaped(line: str) -> str:
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), line)


def _pairs(exchanges: Iterable[Placed], name: str, reading: Reading) -> list[Pair]:
    pairs = [
        Pair(prompt=prompt, chosen=chosen, rejected=rejected, rejected_prompt=other, source=place)
        for place, (prompt, chosen, rejected, other) in exchanges
    ]
    if any(pair.shares_its_reply for pair in pairs):
        where = "on the reply that they share" if any(pair.chosen for pair in pairs) else "where a reply would begin"
        reading.remarks[f"sides that differ in the prompt are read {where}"] = None
    if bare := sum(not last_turn(pair.prompt) for pair in pairs):
        reading.remarks[f"{bare:,} with no prompt"] = None
    reading.name, reading.found = name, f"{len(pairs):,} pair{'s' * (len(pairs) > 1)}"
    return pairs
