"""Files of preference pairs."""

from typing import Any

from dlm.errors import DlmError
from dlm.formats.text import Source, fields_of, located
from dlm.steering.pairs import Pair, refuse_safety

TEXT_FIELDS = ("prompt", "chosen", "rejected")


def parse_pairs(source: Source) -> list[Pair]:
    pairs = [_pair(place, record) for place, record in source.records()]
    if not pairs:
        raise DlmError(f"{source.name} holds no pairs", "Write one with `chosen` and `rejected` on each line")
    return pairs


def _pair(place: str, record: Any) -> Pair:
    with located(place):
        fields = fields_of(record)
        refuse_safety({name: value for name, value in fields.items() if name not in TEXT_FIELDS})
        known = {name: fields[name] for name in (*TEXT_FIELDS, "tags") if fields.get(name) is not None}
        return Pair(**known, source=place)
