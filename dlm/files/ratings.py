"""Which reply won, in records that rate their replies and do not call one `chosen`."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from dlm.errors import DlmError
from dlm.files.columns import LABELLED, SIGNED, Reading, Record, is_blank, plain_name
from dlm.files.conversations import decoded, is_stored
from dlm.files.exchanges import Exchange

CANDIDATE_SCORES = ("fine-grained_score", "overall_score", "score", "rating", "rank")
CANDIDATE_TEXTS = ("response", "answer", "completion", "text")
SIDE_SCORES = ("score_{}", "{}_score", "rating_{}", "{}_rating", "winner_model_{}")
STRONGEST_PREFERENCE = 3

_TIE = re.compile(r"tie|both|neither|same|equal", re.IGNORECASE)

Rated = tuple[float, str, Exchange]
"""A reply's merit, its place in the file, and the reply."""


class LeftOutError(Exception):
    """Why a record makes no pair."""


def merit(name: str, value: Any) -> float:
    """Higher is better, so a rank counts down."""
    text = str(value).strip().lower().replace(",", ".")
    try:
        number = float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise LeftOutError("a rating is missing")
    return -number if re.search(r"(?<![a-z])rank", name) else number


def lead_in_scores(record: Record, labels: Sequence[str]) -> float | None:
    """How far the first side is ahead, where each side has a score of its own."""
    for form in SIDE_SCORES:
        first, second = (form.format(label) for label in labels)
        if not (is_blank(record.fields.get(first)) or is_blank(record.fields.get(second))):
            return merit(first, record.take("scores", first)) - merit(second, record.take("scores", second))
    return None


def labelled_replies(record: Record) -> tuple[str, str] | None:
    """Two fields such as `response_a` and `response_b`, if the record says which of them won."""
    if "chosen" in record.columns or not (firsts := record.offered("first")):
        return None
    named = [(firsts[0], *record.offered("second")[:1])] if "first" in record.columns else LABELLED
    names = next((each for each in named if len(each) == 2 and {*each} <= record.fields.keys()), None)
    if names and record.offered("chosen") and _named_by(record.fields[record.offered("chosen")[0]], names) is None:
        return None
    return names and (names[0], names[1])


def winner_first(record: Record, names: tuple[str, str]) -> list[Any]:
    sides = [record.take(role, name) for role, name in zip(("first", "second"), names, strict=True)]
    record.taken.update(record.offered("rejected"))  # Beside labelled replies it names the loser.
    field = next(iter(record.offered("chosen") + record.offered("winner")), None)
    if "winner" not in record.columns and (lead := lead_in_scores(record, [name[-1] for name in names])) is not None:
        winner = None if lead == 0 else int(lead < 0)
    elif field is None:
        raise DlmError(f"no field says whether `{names[0]}` or `{names[1]}` won", "Name it with --columns winner=NAME")
    elif field in SIGNED:
        record.reading.remarks["below 0 the first wins, and above 0 the second"] = None
        winner = None if (lead := -merit(field, record.take("winner", field))) == 0 else int(lead < 0)
    elif is_blank(verdict := record.take("winner", field)):
        raise LeftOutError(f"`{field}` is empty")
    elif (winner := _named_by(verdict, names)) is None and not _TIE.search(str(verdict)):
        raise DlmError(
            f"`{field}` is {str(verdict)[:40]!r}, which names neither `{names[0]}` nor `{names[1]}`",
            "Write the winner as its column's name, or as that name's last letter or digit",
        )
    if winner is None:
        raise LeftOutError("tied")
    return sides[::-1] if winner else sides


def _named_by(verdict: Any, names: Sequence[str]) -> int | None:
    """As `response_a`, `model_a`, `A` or `1`."""
    text = plain_name(str(verdict)[:40]).removesuffix(".0")
    spelt = [rf"{re.escape(name)}|(?:[a-z]+_)?{re.escape(name[-1])}" for name in names]
    matching = [at for at, pattern in enumerate(spelt) if re.fullmatch(pattern, text)]
    return matching[0] if len(matching) == 1 else None


def require_signed_scale(values: Iterable[Any]) -> None:
    """A column with HelpSteer's name may yet count from 1, which would reverse each pair that the first won."""
    used = {str(value).removesuffix(".0") for value in values}
    if used == {"1", "2"} or any(value.isdigit() and int(value[:9]) > STRONGEST_PREFERENCE for value in used):
        raise DlmError(
            "the preferences seem to count from 1, where HelpSteer's run from -3 to 3",
            "If they are the winner's number, call the column `winner`",
        )


def best_and_worst(candidates: Any, reading: Reading) -> list[Any]:
    """Of a list of rated replies, as UltraFeedback has."""
    candidates = decoded(candidates) if is_stored(candidates) else candidates
    if not (isinstance(candidates, list) and all(isinstance(each, dict) for each in candidates)):
        raise DlmError("the replies are not a list of objects", "Give each a `response` and a `score`")
    replies = [(next(filter(None, map(each.get, CANDIDATE_TEXTS)), None), each) for each in candidates]
    for key in CANDIDATE_SCORES:
        if rated := [(merit(key, each[key]), text) for text, each in replies if text and each.get(key) is not None]:
            worst, best = (choose(rated, key=lambda each: each[0]) for choose in (min, max))
            if worst[0] == best[0]:
                raise LeftOutError("tied")
            reading.remarks[f"the best `{key}` against the worst"] = None
            return [best[1], worst[1]]
    raise LeftOutError("a rating is missing")


def best_against_worst(group: Sequence[Rated], reading: Reading) -> Iterator[tuple[str, Exchange]]:
    """From the records of one prompt, which each rate one reply. A reply that is rated twice gets its mean."""
    reading.remarks["for each prompt, the best reply against the worst"] = None
    merits: dict[str, list[float]] = {}
    for score, _, exchange in group:
        merits.setdefault(exchange.first, []).append(score)
    means = {reply: sum(scores) / len(scores) for reply, scores in merits.items()}
    worst, best = (choose(means, key=means.__getitem__) for choose in (min, max))
    if is_pair := means[best] > means[worst]:
        yield group[0][1], group[0][2]._replace(first=best, second=worst)
    for _, place, exchange in group:
        if not (is_pair and exchange.first in (best, worst)):
            reading.leave_out("neither best nor worst" if is_pair else "tied" if group[1:] else "unpaired", place)
