"""Reported and recomputed log-probabilities side by side, a row for each position."""

import itertools
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from dlm.datatypes import Flags, Floats, Ints, Memory, Progress, after, silent
from dlm.endpoints.records import ALTERNATIVES, Candidate
from dlm.verification.history import History
from dlm.verification.matching import match_texts
from dlm.verification.reference import TOP_TOKENS, Expectation, Reference
from dlm.verification.replay import Replay


@dataclass(frozen=True)
class Evidence:
    """What is not known is NaN."""

    record: Ints
    step: Ints
    temperature: Floats
    context: Ints
    """The tokens that came before."""
    is_draw: Ints
    """Whether the written token is a draw of its own from a distribution that dlm can work out."""
    is_penalised: Ints
    is_constrained: Ints
    reported: Floats
    """`[positions, 1 + ALTERNATIVES]`: the token that was written, then other likely ones."""
    recomputed: Floats
    ages: Floats
    """For each of those: how many tokens ago it last came, 0 if it is biased or unknown, and infinity if never."""
    top: Floats
    """`[positions, TOP_TOKENS]`: the reference's highest log-probabilities."""
    top_ids: Ints
    top_ages: Floats
    emitted: Floats
    """The reference's log-probability of the token that was written; minus infinity if it is below `top`."""
    moments: Floats

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, rows: Ints | Flags | slice) -> "Evidence":
        return Evidence(*(getattr(self, column.name)[rows] for column in fields(self)))

    def rows_by_reply(self) -> dict[int, slice]:
        starts = np.flatnonzero(np.diff(self.record, prepend=-1, append=-1)).tolist()
        return {int(self.record[start]): slice(start, end) for start, end in itertools.pairwise(starts)}

    def by_reply(self) -> dict[int, "Evidence"]:
        return {record: self[rows] for record, rows in self.rows_by_reply().items()}

    def to_json(self) -> dict[str, Any]:
        """Exact, with its NaNs and infinities."""
        columns = {column.name: b64encode(getattr(self, column.name).tobytes()).decode() for column in fields(self)}
        return {"positions": len(self), **columns}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Evidence":
        rows = cls.blank(stored["positions"])
        for column in fields(cls):
            array = getattr(rows, column.name)
            array.flat = np.frombuffer(b64decode(stored[column.name]), array.dtype)
        return rows

    @classmethod
    def joined(cls, parts: Sequence["Evidence"]) -> "Evidence":
        parts = parts or [cls.blank(0)]
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    @classmethod
    def blank(cls, positions: int) -> "Evidence":
        def filled(value: float, *width: int) -> Any:
            return np.full((positions, *width), value)

        return cls(
            **{name: filled(0) for name in ("record", "step", "context", "is_draw", "is_penalised", "is_constrained")},
            **{name: filled(np.nan) for name in ("temperature", "emitted")},
            **{name: filled(np.nan, 1 + ALTERNATIVES) for name in ("reported", "recomputed")},
            ages=filled(0, 1 + ALTERNATIVES).astype(np.float32),
            top=filled(np.nan, TOP_TOKENS),
            top_ids=filled(-1, TOP_TOKENS),
            top_ages=filled(0, TOP_TOKENS).astype(np.float32),
            moments=filled(np.nan, 2),
        )


COLUMNS = [column.name for column in fields(Evidence)]


def gather(
    replays: Sequence[Replay],
    reference: Reference,
    strict: bool = True,
    progress: Progress = silent,
    memory: Memory | None = None,
) -> Evidence:
    """A reply's rows go to the `memory` as soon as they are known, and those found there are not scored again."""

    def question(index: int) -> list[Any]:
        return [COLUMNS, reference.signature, strict, index, replays[index].by_id, replays[index].ids]

    kept = ((index, memory and memory.get(question(index))) for index in range(len(replays)))
    parts = {index: Evidence.from_json(rows) for index, rows in kept if rows}
    rest = [replace(each, steps=[]) if index in parts else each for index, each in enumerate(replays)]
    for index, found in reference.expect(rest, after(progress, "Scoring", len(parts))):
        parts[index] = _rows(index, replays[index], found, strict)
        if memory:
            memory.put(question(index), parts[index].to_json())
    return Evidence.joined([parts[index] for index in sorted(parts)])


def _rows(index: int, replay: Replay, expectations: Sequence[Expectation], strict: bool) -> Evidence:
    rows, record = Evidence.blank(len(expectations)), replay.record
    rows.record[:], rows.is_penalised[:], rows.is_constrained[:] = index, record.is_penalised, record.is_constrained
    rows.is_draw[:] = not (record.is_constrained or record.unknown_settings)
    history = History(replay)
    rows.temperature[:] = np.nan if record.temperature is None else record.temperature
    for row, expected in enumerate(expectations):
        step, top = replay.steps[expected.step], expected.logprobs[:TOP_TOKENS]
        rows.step[row], rows.top[row, : len(top)] = expected.step, top
        rows.context[row] = history.advance_to(expected.step)
        rows.top_ages[row, : len(top)] = history.ages(expected.ids[:TOP_TOKENS], expected.texts[:TOP_TOKENS])
        rows.ages[row, :1] = history.ages([step.id], [step.text])
        rows.moments[row] = expected.moments
        rows.top_ids[row, : len(top)] = [-1 if token is None else token for token in expected.ids[:TOP_TOKENS]]
        rows.emitted[row] = _emitted(Candidate(id=step.id, token=step.text), expected, strict)
        if not (token := step.reported):
            continue
        others = [
            other
            for other in token.alternatives
            if other.logprob is not None and (token.logprob is None or not _same(other, token))
        ][:ALTERNATIVES]
        rows.reported[row, : 1 + len(others)] = [token.logprob, *(other.logprob for other in others)]
        rows.recomputed[row, 0] = rows.emitted[row] if np.isfinite(rows.emitted[row]) else np.nan
        places = _places([token, *others], expected, replay.by_id, strict)[1:]
        for column, (other, place) in enumerate(zip(others, places, strict=True), 1):
            if place is not None:
                rows.recomputed[row, column] = expected.logprobs[place]
                rows.ages[row, column] = rows.top_ages[row, place] if place < TOP_TOKENS else 0
            elif replay.by_id and _have_ids([other], expected):
                # It is below the reference's list, so the two differ by at least this much.
                rows.recomputed[row, column] = top[-1] if rows.reported[row, column] > top[-1] else np.nan
    return rows


def _same(first: Candidate, second: Candidate) -> bool:
    return first.id == second.id if None not in (first.id, second.id) else first.token == second.token


def _emitted(written: Candidate, expected: Expectation, strict: bool) -> float:
    if expected.emitted is not None:
        return expected.emitted
    if _have_ids([written], expected):
        [place] = _places([written], expected, True, strict)
    else:
        # The reply's own characters are exact, and a loose match would be another token.
        place = expected.texts.index(written.token) if written.token in expected.texts else None
        if not written.token or "\ufffd" in written.token:
            return np.nan
    return -np.inf if place is None else float(expected.logprobs[place])


def _places(candidates: Sequence[Candidate], expected: Expectation, by_id: bool, strict: bool) -> list[int | None]:
    if by_id and _have_ids(candidates, expected):
        return [expected.ids.index(each.id) if each.id in expected.ids else None for each in candidates]
    return match_texts([each.token for each in candidates], expected.texts, strict)


def _have_ids(candidates: Sequence[Candidate], expected: Expectation) -> bool:
    return bool(expected.ids) and expected.ids[0] is not None and all(each.id is not None for each in candidates)
