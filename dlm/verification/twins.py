"""Two replies to the same request, side by side for as long as their texts agree."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlm.checkpoints.tokenizer import shared_length
from dlm.endpoints.records import ALTERNATIVES, NEUTRAL_CONSTRAINTS, NEUTRAL_PENALTIES, Candidate, Record, Token
from dlm.verification.evidence import Evidence

NEUTRAL_SETTINGS = NEUTRAL_PENALTIES | NEUTRAL_CONSTRAINTS | {"temperature": None, "stop": [], "top_p": 1}
CHARACTERS_A_TOKEN = 4


def request_of(record: Record) -> dict[str, Any]:
    """What decides a reply. The model's name, the seed, streaming and log-probabilities are left out."""
    given = record.request
    settings = {name: given[name] for name, same in NEUTRAL_SETTINGS.items() if given.get(name) not in (None, same)}
    settings = {name: float(value) if type(value) is int else value for name, value in settings.items()}
    length = given.get("max_tokens") or given.get("max_completion_tokens")
    return {"prompt": record.prompt, "max_tokens": length, **settings, **record.template_fields}


def by_request(records: Sequence[Record]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for index, record in enumerate(records):
        groups[json.dumps(request_of(record), sort_keys=True)].append(index)
    return groups


@dataclass(frozen=True)
class Twins:
    new: Record
    old: Record

    @property
    def part(self) -> bool:
        return whole_text(self.new) != whole_text(self.old)

    @property
    def shared_tokens(self) -> int:
        """Before the texts part. With no tokenizer, the server's own count is spread evenly over the text."""
        text = whole_text(self.new)
        return tokens_in(self.new) * shared_length(text, whole_text(self.old)) // max(len(text), 1)

    def evidence(self, index: int) -> Evidence:
        """Up to and with the first token that differs, which both chose after the same text."""
        pairs = list(zip(self.new.tokens, self.old.tokens, strict=False))
        shared = next((at for at, (new, old) in enumerate(pairs) if not _are_same(new, old)), len(pairs))
        rows = Evidence.blank(min(shared + 1, len(pairs)))
        rows.record[:], rows.step[:] = index, np.arange(len(rows))
        rows.context[:] = (self.new.prompt_tokens or 0) + rows.step
        for row, (new, old) in enumerate(pairs[: len(rows)]):
            others = [each for each in new.alternatives if not _are_same(each, new)][:ALTERNATIVES]
            for column, each in enumerate([new, *others]):
                rows.reported[row, column], rows.recomputed[row, column] = each.logprob, _earlier_logprob(each, old)
        rows.emitted[:] = rows.recomputed[:, 0]
        return rows


def tokens_in(record: Record) -> int:
    return record.completion_tokens or len(record.tokens) or math.ceil(len(whole_text(record)) / CHARACTERS_A_TOKEN)


def whole_text(record: Record) -> str:
    return (record.reasoning or "") + record.text + "".join(record.tool_calls)


def _are_same(first: Candidate, second: Candidate) -> bool:
    if first.token and second.token and "\ufffd" not in first.token:
        return first.token == second.token
    return first.id is not None and first.id == second.id


def _earlier_logprob(candidate: Candidate, old: Token) -> float | None:
    if twin := next((each for each in (old, *old.alternatives) if _are_same(candidate, each)), None):
        return twin.logprob
    # It was below the earlier list, so the two differ by at least this much. A nameless token may only seem absent.
    last = min((each.logprob or 0 for each in old.alternatives), default=math.inf)
    is_named = bool(candidate.token) and "\ufffd" not in str(candidate.token)
    return last if is_named and (candidate.logprob or 0) > last else None
