"""Preference data in the forms that people have it, told apart by content."""

import math
import os.path
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from dlm.errors import DlmError
from dlm.files.columns import Reading, Record, is_blank, listing, names_for
from dlm.files.conversations import decoded, is_stored, without_text
from dlm.files.documents import is_document, preference_records
from dlm.files.exchanges import Exchange, exchange_of
from dlm.files.source import Source, fields_of, located
from dlm.files.tables import is_binary, records_of

FORMS = (("chosen", "rejected"), ("first", "second", "preference"), ("candidates",), ("response", "score"))
REMEDY = (
    "Give `chosen` and `rejected`, `positive` and `negative`, or HelpSteer's or UltraFeedback's ratings, or name the "
    "fields with --columns chosen=NAME,rejected=NAME,prompt=NAME"
)
CANDIDATE_SCORES = ("fine-grained_score", "overall_score", "score", "rating")
FEWEST_WORDS_IN_A_PROMPT = 3

CheckTags = Callable[[Any], None]
"""Sees whatever stands beside the texts."""
Placed = tuple[str, Exchange]


class _LeftOutError(Exception):
    """Why a record makes no pair."""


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
    rated: defaultdict[str, list[tuple[float, str, Exchange]]] = defaultdict(list)
    for place, fields in records:
        with located(place):
            record = Record(fields_of(fields), source.columns, reading)
            check_tags(tags_of(record))
            try:
                if not record.offered("chosen") and record.offered("response") and record.offered("score"):
                    reply, score = _filled(record, "response"), _number(_filled(record, "score"))
                    alone = exchange_of(record, (reply, reply), ("response", "response"), source.raw)
                    rated[str(alone.prompt)].append((score, place, alone))
                else:
                    found.append((place, _compared(record, source.raw)))
            except _LeftOutError as reason:
                reading.leave_out(str(reason), place)
    found += _best_against_worst(rated.values(), reading)
    reading.require_found(source.columns)
    reading.require_few_empty(len(found), REMEDY)
    if not found:
        tied = "chosen and rejected are the same in every pair, or tied" if reading.left_out else "it holds no pairs"
        raise DlmError(tied, REMEDY).at(source.name)
    return _with_implicit_prompts(found, reading)


def tags_of(record: Record) -> dict[str, Any]:
    """All that is not the conversation's own text."""
    texts = {
        name for role in ("system", "history", "prompt", "tools", *sum(FORMS, ())) for name in record.offered(role)
    }
    fields = record.fields.items()
    return {n: without_text(v) if n in texts else v for n, v in fields if not (n in texts and isinstance(v, str))}


def _compared(record: Record, raw: bool) -> Exchange:
    if record.offered("chosen") or record.offered("rejected"):
        sides = [_filled(record, "chosen"), _filled(record, "rejected")]
    elif all(record.offered(role) for role in FORMS[1]):
        sides = [_filled(record, "first"), _filled(record, "second")]
        if not (for_the_second := _number(_filled(record, "preference"))):
            raise _LeftOutError("tied")
        sides = sides[::-1] if for_the_second > 0 else sides
    elif record.offered("candidates"):
        sides = _best_and_worst_candidates(_filled(record, "candidates"), record.reading)
    elif record.reading.roles:
        raise _LeftOutError("`chosen` is missing")
    else:
        what = "this is unpaired data" if "completion" in record.fields else "there is no pair of replies"
        raise DlmError(f"{what} (the fields are {listing(record.fields)})", REMEDY)
    exchange = exchange_of(record, sides, FORMS[0], raw)
    if exchange.first.strip() == exchange.second.strip() and exchange.second_prompt is None:
        raise _LeftOutError("tied")
    if bool(exchange.first.strip()) != bool(exchange.second.strip()):
        raise _LeftOutError("a reply is empty")
    return exchange


def _filled(record: Record, role: str) -> Any:
    if is_blank(value := record.take(role)):
        named = (record.offered(role) or names_for(role, record.columns) or [role])[0]
        raise _LeftOutError(f"`{named}` is {'empty' if record.offered(role) else 'missing'}")
    return value


def _number(value: Any) -> float:
    try:
        if math.isfinite(number := float(value.replace(",", ".") if isinstance(value, str) else value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise _LeftOutError("a rating is missing")


def _best_and_worst_candidates(candidates: Any, reading: Reading) -> list[Any]:
    candidates = decoded(candidates) if is_stored(candidates) else candidates
    if not (isinstance(candidates, list) and all(isinstance(each, dict) for each in candidates)):
        raise DlmError("the completions are not a list of rated responses", REMEDY)
    for key in CANDIDATE_SCORES:
        if usable := [c for c in candidates if c.get(key) is not None and not is_blank(c.get("response"))]:
            ranked = sorted(usable, key=lambda each: _number(each[key]))
            if ranked[0][key] == ranked[-1][key]:
                raise _LeftOutError("tied")
            reading.remarks[f"the best `{key}` against the worst"] = None
            return [ranked[-1]["response"], ranked[0]["response"]]
    raise _LeftOutError("a rating is missing")


def _best_against_worst(groups: Iterable[list[tuple[float, str, Exchange]]], reading: Reading) -> Iterator[Placed]:
    """From records that each rate one reply, as HelpSteer's do."""
    for group in groups:
        reading.remarks["for each prompt, the best score against the worst"] = None
        worst, best = (choose(group, key=lambda each: each[0]) for choose in (min, max))
        if is_pair := best[0] > worst[0] and best[2].first != worst[2].first:
            yield group[0][1], best[2]._replace(second=worst[2].first)
        for each in group:
            if not (is_pair and (each is best or each is worst)):
                reading.leave_out("neither best nor worst" if is_pair else "tied" if group[1:] else "unpaired", each[1])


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
