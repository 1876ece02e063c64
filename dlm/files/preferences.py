"""Preference data in the forms that people have it, told apart by content."""

import os.path
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from dlm.errors import DlmError
from dlm.files.columns import SIGNED, Reading, Record, is_blank, listing, names_for
from dlm.files.conversations import earlier_turns, texts_listed, without_text
from dlm.files.documents import is_document, preference_records
from dlm.files.exchanges import Exchange, exchange_of
from dlm.files.ratings import (
    LeftOutError,
    Rated,
    best_against_worst,
    best_and_worst,
    labelled_replies,
    lead_in_scores,
    merit,
    require_signed_scale,
    winner_first,
)
from dlm.files.source import Source, fields_of, located
from dlm.files.tables import is_binary, records_of
from dlm.messages import last_turn

FORMS = (
    ("chosen", "rejected"),
    ("first", "second", "winner"),
    ("first", "second", "chosen"),
    ("candidates",),
    ("response", "score"),
    ("history", "rejected"),
)
REMEDY = (
    "Give `chosen` and `rejected`, `positive` and `negative`, two replies and a `winner`, or each `response` with a "
    "`score`, or name the fields with --columns chosen=NAME,rejected=NAME,prompt=NAME"
)
FEWEST_WORDS_IN_A_PROMPT = 3

CheckTags = Callable[[Any], None]
"""Sees whatever stands beside the texts."""
Placed = tuple[str, Exchange]


def read_preferences(source: Source, reading: Reading, check_tags: CheckTags) -> list[Placed]:
    """The chosen and the rejected reply of each record, under its place in the file."""
    if not is_binary(source) and is_document(source):
        return preferences_in(preference_records(source, check_tags), source, reading, check_tags)
    headers = [[names_for(role, source.columns) for role in form] for form in FORMS]
    return preferences_in(records_of(source, headers, REMEDY, check_tags), source, reading, check_tags)


def holds_preferences(record: Record) -> bool:
    return any(all(record.offered(role) for role in form) for form in FORMS)


def preferences_in(
    records: Iterable[tuple[str, Any]], source: Source, reading: Reading, check_tags: CheckTags
) -> list[Placed]:
    found: list[Placed] = []
    rated: defaultdict[str, list[Rated]] = defaultdict(list)
    signed: list[Any] = []
    for place, fields in records:
        with located(place):
            record = Record(fields_of(fields), source.columns, reading)
            check_tags(tags_of(record))
            try:
                if not record.offered("chosen") and record.offered("response") and record.offered("score"):
                    score, alone = _rated(record, source.raw)
                    rated[str(alone.prompt)].append((score, place, alone))
                else:
                    found.append((place, _compared(record, source.raw)))
            except LeftOutError as reason:
                reading.leave_out(str(reason), place)
            signed += [record.fields[name] for name in record.taken.intersection(SIGNED)]
    found += [pair for group in rated.values() for pair in best_against_worst(group, reading)]
    with located(source.name):
        require_signed_scale(signed)
        reading.require_found(source.columns)
    reading.require_few_empty(len(found), REMEDY)
    if not found:
        cause = "chosen and rejected are the same in every pair, or tied" if reading.left_out else "it holds no pairs"
        raise DlmError("this is unpaired data" if "unpaired" in reading.left_out else cause, REMEDY).at(source.name)
    return _with_implicit_prompts(found, reading)


def tags_of(record: Record) -> dict[str, Any]:
    """All that is not the conversation's own text."""
    texts = {name for role in ("system", "prompt", "tools", *sum(FORMS, ())) for name in record.offered(role)}
    fields = record.fields.items()
    return {n: without_text(v) if n in texts else v for n, v in fields if not (n in texts and isinstance(v, str))}


def _rated(record: Record, raw: bool) -> tuple[float, Exchange]:
    reply, score = _filled(record, "response"), merit(record.offered("score")[0], _filled(record, "score"))
    alone = exchange_of(record, (reply, reply), ("response", "response"), raw)
    if record.offered("prompt") and not last_turn(alone.prompt):
        raise LeftOutError("`prompt` is empty")
    return score, alone


def _compared(record: Record, raw: bool) -> Exchange:
    if names := labelled_replies(record):
        sides = _with_their_turns(record, winner_first(record, names))
    elif record.offered("chosen") or record.offered("rejected"):
        # ms-swift names only the rejected reply. The chosen one is the `response`, or ends the `messages`.
        standing_in = [] if record.offered("chosen") else record.filled("response") + record.filled("history")
        chosen = record.take("chosen", standing_in[0]) if standing_in else _filled(record, "chosen")
        sides = [chosen, _filled(record, "rejected")]
        if "chosen" in record.columns and (verdicts := record.filled("winner")):
            raise DlmError(
                f"`{verdicts[0]}` seems to say which reply won, and would be left out",
                f"Give --columns first=NAME,second=NAME,winner={verdicts[0]}, or add winner= to ignore it",
            )
        with suppress(LeftOutError):  # The sides are known, whatever their scores are.
            if "chosen" not in record.columns and lead_in_scores(record, FORMS[0]) == 0:
                sides[1] = sides[0]
    elif record.offered("candidates"):
        sides = best_and_worst(_filled(record, "candidates"), record.reading)
    elif record.reading.roles:
        raise LeftOutError("`chosen` is missing")
    else:
        raise DlmError(f"there is no pair of replies (the fields are {listing(record.fields)})", REMEDY)
    exchange = exchange_of(record, sides, FORMS[0], raw)
    if exchange.first.strip() == exchange.second.strip() and exchange.second_prompt is None:
        raise LeftOutError("tied")
    if bool(exchange.first.strip()) != bool(exchange.second.strip()):
        raise LeftOutError("a reply is empty")
    return exchange


def _with_their_turns(record: Record, sides: list[Any]) -> list[Any]:
    """Chatbot Arena keeps a list of the user's turns, and a list of each model's."""
    asked, *answered = (texts_listed(each) for each in (record.fields.get("prompt"), *sides))
    if not (asked and all(len(replies) == len(asked) for replies in answered)):
        return sides
    record.take("prompt", "prompt")
    return [earlier_turns([*zip(asked, replies, strict=True)]) for replies in answered]


def _filled(record: Record, role: str) -> Any:
    if is_blank(value := record.take(role)):
        named = (record.offered(role) or names_for(role, record.columns) or [role])[0]
        raise LeftOutError(f"`{named}` is {'empty' if record.offered(role) else 'missing'}")
    return value


def _with_implicit_prompts(found: Sequence[Placed], reading: Reading) -> list[Placed]:
    bare = {at: exchange for at, (_, exchange) in enumerate(found) if not exchange.prompt and exchange.first}
    parted = _after_their_instructions(bare) or {at: _after_shared_opening(each) for at, each in bare.items()}
    if any(each.prompt for each in parted.values()):
        reading.remarks["prompts from the texts' openings"] = None
    return [(place, parted.get(at, exchange)) for at, (place, exchange) in enumerate(found)]


def _after_their_instructions(texts: Mapping[int, Exchange]) -> dict[int, Exchange] | None:
    """repeng's recipe: a few contrasting openings, each followed by many endings that the two sides share."""
    endings: defaultdict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for at, each in texts.items():
        shared = len(_shared_opening(each.first[::-1], each.second[::-1]))
        openings = each.first[: len(each.first) - shared], each.second[: len(each.second) - shared]
        endings[openings][at] = each.first[len(openings[0]) :]
    if not all(len({*group.values()}) > 1 for group in endings.values()):
        return None
    parted = {}
    for (first, second), group in endings.items():
        # What all of an opening's endings start with, up to a mark or a line's end, still belongs to the instruction.
        if not (rest := re.match(r"(?s).*(?:[^\w\s'’,]|\n)", _shared_opening(*group.values()))):
            return None
        for at, ending in group.items():
            parted[at] = Exchange(first + rest[0], ending[rest.end() :], ending[rest.end() :], second + rest[0])
    return parted


def _after_shared_opening(texts: Exchange) -> Exchange:
    """The opening that both texts share: its whole sentences, or else its whole words if they are several."""
    shared = _shared_opening(texts.first.rstrip()[:-1], texts.second.rstrip()[:-1])
    sentences = [found.end() for found in re.finditer(r"[.?!:](?=\s)|[。？！]|\S(?=\n)", shared)]
    words = [found.end() for found in re.finditer(r"\S(?=\s)", shared)]
    if not (cuts := sentences or words[FEWEST_WORDS_IN_A_PROMPT - 1 :]):
        return texts
    return Exchange(shared[: cuts[-1]], texts.first[cuts[-1] :], texts.second[cuts[-1] :])


def _shared_opening(*texts: str) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 - These are no paths.
