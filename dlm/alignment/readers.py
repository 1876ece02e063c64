"""Files of text pairs to align, and Pharaoh files of links."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic import StrictInt

from dlm.alignment.contrast import TextPair
from dlm.alignment.error_rate import Gold
from dlm.alignment.pairing import Alignments
from dlm.datatypes import Value
from dlm.errors import DlmError
from dlm.files.columns import Reading, Record, is_blank, listing, names_for
from dlm.files.envelope import parse_artifact
from dlm.files.exchanges import exchange_of
from dlm.files.source import Source, fields_of, located
from dlm.files.tables import records_of
from dlm.verification.artifacts import SampleArtifact

FORMS = (("target", "contrast"), ("chosen", "rejected"))
REMEDY = (
    "Give `target` and `contrast`, or `chosen` and `rejected`, or name them with --columns target=NAME,contrast=NAME"
)

_LINK = re.compile(r"(\d{1,6})([-p?])(\d{1,6})")


class _Given(Value):
    alignments: Literal["auto", "position"] | list[tuple[StrictInt, StrictInt]]


def parse_alignments(given: Any) -> Alignments:
    """`auto`, `position`, or pairs of indices as JSON, Python's tuples or Pharaoh's `i-j`."""
    try:
        if isinstance(given, str) and _LINK.match(given):
            given = [[int(index) for index in link.split("-")] for link in given.split()]
        elif isinstance(given, str) and given not in ("auto", "position"):
            given = json.loads(given.replace("(", "[").replace(")", "]"))
        return _Given(alignments=given).alignments
    except (ValueError, RecursionError):
        raise DlmError("the alignments are not pairs of indices", "Give auto, position or [[3,4],[4,5]]") from None


def parse_contrasts(source: Source, reading: Reading | None = None) -> list[TextPair]:
    """Records with `target` and `contrast`, or preference pairs, whose chosen side is the target."""
    reading, pairs = reading or Reading(), []
    headers = [[names_for(role, source.columns) for role in form] for form in FORMS]
    for place, fields in records_of(source, headers, REMEDY):
        with located(place):
            record = Record(fields_of(fields), source.columns, reading)
            if not (roles := next((form for form in FORMS if all(map(record.offered, form))), None)):
                raise DlmError(f"there are no two texts (the fields are {listing(record.fields)})", REMEDY)
            given = None if is_blank(listed := record.take("alignments")) else parse_alignments(listed)
            prompt, target, contrast, other = exchange_of(record, [*map(record.take, roles)], roles, source.raw)
            if other is not None:
                raise DlmError("the two conversations part before their last reply", "Give both the same earlier turns")
        pairs.append(TextPair(target, contrast, prompt, given, place))
    reading.require_found(source.columns)
    reading.name, reading.found = source.name, f"{len(pairs):,} pair{'s' * (len(pairs) > 1)}"
    return _some(pairs, source)


def parse_bitext(source: Source) -> list[TextPair]:
    """A blank line inside the file is an error, since output lines must stay beside their input."""
    pairs = []
    for number, line in enumerate(_rows(source), 1):
        if not line.strip():
            raise DlmError(f"{source.place(number)} is empty, and links are matched to pairs by line", "Remove it")
        sides = line.split("|||")
        if len(sides) != 2:
            raise DlmError(
                f"{source.place(number)} is not two texts with ||| between them",
                "Mend or remove it; for a table, use --pairs",
            )
        pairs.append(TextPair(sides[0].strip(), sides[1].strip(), source=source.place(number)))
    return _some(pairs, source)


def pair_samples(target: Source, contrast: Source) -> list[TextPair]:
    """The two samples' replies to each prompt."""
    first, second = (parse_artifact(source, SampleArtifact).records for source in (target, contrast))
    waiting = defaultdict(list)
    for record in second:
        waiting[repr(record.prompt)].append(record)
    pairs = []
    for number, record in enumerate(first, 1):
        if not waiting[repr(record.prompt)] or len(first) != len(second):
            raise DlmError(f"{target.name} and {contrast.name} answer different prompts", "Sample both from the same")
        other, place = waiting[repr(record.prompt)].pop(0), f"{target.name}, record {number}"
        raw = "messages" not in record.request
        pair = TextPair(record.text, other.text, record.prompt, source=place, raw=raw, may_be_empty=True)
        pairs.append(replace(pair, template_args=record.request.get("chat_template_kwargs") or {}))
    return _some(pairs, target)


def parse_gold(source: Source, lengths: Sequence[tuple[int, int]], base: int | None = None) -> tuple[list[Gold], int]:
    """Links for texts of these lengths in words, and the number that the file counts from."""
    rows = [*_rows(source)]
    rows += [""] * (len(lengths) - len(rows) if source.text.count("\n") >= len(lengths) else 0)
    if len(rows) != len(lengths):
        raise DlmError(f"{source.name} has {len(rows)} lines for {len(lengths)} pairs", "Give one line for each pair")
    parsed = [_gold_links(source.place(number), row) for number, row in enumerate(rows, 1)]
    base = _counts_from(source, parsed, lengths) if base is None else base
    gold = []
    for number, (links, (first, second)) in enumerate(zip(parsed, lengths, strict=True), 1):
        shifted = [(i - base, j - base, sure) for i, j, sure in links]
        if not all(0 <= i < first and 0 <= j < second for i, j, _ in shifted):
            raise DlmError(f"{source.place(number)} links a word that is not there", "Check the line and --gold-base")
        gold.append(Gold({(i, j) for i, j, sure in shifted if sure}, {(i, j) for i, j, _ in shifted}))
    return gold, base


def pharaoh(links: Iterable[tuple[int, int]]) -> str:
    return " ".join(f"{i}-{j}" for i, j in sorted(links))


def _gold_links(place: str, row: str) -> list[tuple[int, int, bool]]:
    found = [_LINK.fullmatch(link) for link in row.split()]
    if not all(found):
        raise DlmError(f"{place} is not a list of links", "Write i-j for a sure link and ipj for a possible one")
    return [(int(link[1]), int(link[3]), link[2] == "-") for link in found if link]


def _counts_from(source: Source, parsed: Sequence[Any], lengths: Sequence[tuple[int, int]]) -> int:
    if any(0 in (i, j) for links in parsed for i, j, _ in links):
        return 0
    if any(
        i == first or j == second for links, (first, second) in zip(parsed, lengths, strict=True) for i, j, _ in links
    ):
        return 1
    raise DlmError(f"{source.name} may count words from 0 or from 1", "Say which with --gold-base")


def _rows(source: Source) -> list[str]:
    return source.text.rstrip().split("\n") if source.text.strip() else []


def _some(pairs: list[TextPair], source: Source) -> list[TextPair]:
    if not pairs:
        raise DlmError(f"{source.name} holds no pairs", "Write one on each line")
    return pairs
