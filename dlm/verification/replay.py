"""Rebuilding the tokens that a server's model saw and wrote."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from dlm.endpoints.records import Record, Token
from dlm.endpoints.token_spans import place_tokens, spellings
from dlm.errors import DlmError
from dlm.verification.vocabulary import Vocabulary

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DATE = re.compile(rf"\d{{4}}-\d\d-\d\d|\d\d? {_MONTH},? \d{{4}}|{_MONTH} \d\d?,? \d{{4}}")


@dataclass(frozen=True)
class Step:
    id: int | None
    text: str
    reported: Token | None


@dataclass(frozen=True)
class Replay:
    record: Record
    steps: list[Step]
    by_id: bool
    """Whether the server's ids are those of the reference."""
    prompt_text: str | None = None
    prompt_ids: list[int] | None = None
    inserted: str = ""
    """What the server says it added to the prompt."""
    hides_thinking: bool = False
    """The reply follows tokens that are not in the record, so its context cannot be rebuilt."""

    @property
    def ids(self) -> list[int]:
        return [*(self.prompt_ids or []), *(step.id for step in self.steps if step.id is not None)]


def replay(record: Record, vocabulary: Vocabulary | None, text_only: bool = False) -> Replay:
    if _hides_thinking(record):
        return Replay(record, [], by_id=False, hides_thinking=True)
    if vocabulary is None:
        return Replay(record, _steps_without_vocabulary(record), by_id=False)
    by_id = not text_only and _ids_spell_the_reply(record, vocabulary)
    if by_id:
        steps = [Step(token.id, token.token or "", token) for token in record.tokens]
    else:
        steps = _steps_from_text(record, vocabulary)
    return Replay(record, steps, by_id, *_prompt(record, vocabulary))


def _hides_thinking(record: Record) -> bool:
    details = ((record.response or {}).get("usage") or {}).get("completion_tokens_details") or {}
    if not (record.reasoning or (isinstance(details, dict) and details.get("reasoning_tokens"))):
        return False
    if record.tokens and len(record.tokens) >= (record.completion_tokens or math.inf) - 1:
        return False
    return not record.reasoning or record.reasoning.strip() not in written_text(record)


def written_text(record: Record) -> str:
    """All that the model wrote. The tokens cover its thinking too, which the reply's text leaves out."""
    stream = b"".join(next(iter(spellings(token)), b"") for token in record.tokens).decode(errors="replace")
    spaced = stream.replace("▁", " ").replace("Ġ", " ").replace("Ċ", "\n")
    if record.text.strip() in stream:
        return stream or record.text
    return spaced if record.text.strip() in spaced else record.text


def _prompt(record: Record, vocabulary: Vocabulary) -> tuple[str | None, list[int], str]:
    if not record.request.get("messages"):
        if isinstance(record.prompt, str):
            return record.prompt, vocabulary.encode(record.prompt, start_token=True), ""
        if (text := vocabulary.decode(record.prompt)) is None:
            raise DlmError("the prompt's token ids are not the reference's", "Check that it is the right model")
        return text, list(record.prompt), ""
    text = vocabulary.render(record)
    ids = vocabulary.encode(text, start_token=False)
    if not record.prompt_ids or record.prompt_ids == ids:
        return text, ids, ""
    ours, theirs = vocabulary.decode(ids) or "", vocabulary.decode(record.prompt_ids) or ""
    # Only a template's date is taken on trust. Anything else that the server added is what an audit looks for.
    if _DATE.sub("", theirs) == _DATE.sub("", ours):
        return theirs, record.prompt_ids, ""
    changes = SequenceMatcher(None, ours.split()[:2000], words := theirs.split()[:2000]).get_opcodes()
    return text, ids, " ".join(word for tag, _, _, start, end in changes if tag != "equal" for word in words[start:end])


def _ids_spell_the_reply(record: Record, vocabulary: Vocabulary) -> bool:
    ids = [token.id for token in record.tokens if token.id is not None]
    if not ids or len(ids) < len(record.tokens):
        return False
    # Some servers fold the parts of a character into one entry, and keep only its last id.
    spelt = vocabulary.decode(ids)
    return spelt is not None and record.text.strip().rstrip("\ufffd") in spelt


def _steps_from_text(record: Record, vocabulary: Vocabulary) -> list[Step]:
    text = written_text(record)
    usual = vocabulary.split(text)
    data = b"".join(piece for _, piece in usual)
    if record.tokens and not any(token.token or token.bytes for token in record.tokens):
        return _steps_by_count(record.tokens, usual)
    ids, cursor = {piece: token for token, piece in usual}, 0
    steps: list[Step] = []

    def fill_to(end: int) -> None:
        if gap := data[cursor:end].decode(errors="ignore"):
            tokens = usual if end - cursor == len(data) else vocabulary.split(gap)
            # SentencePiece puts a space before any text that it is given.
            if b"".join(piece for _, piece in tokens) == b" " + gap.encode() and tokens[0][1] == b" ":
                tokens = tokens[1:]
            steps.extend(Step(token, piece.decode(errors="replace"), None) for token, piece in tokens)

    for reported, span in zip(record.tokens, place_tokens(record.tokens, data), strict=True):
        piece = data[slice(*span)] if span else b""
        if span and _is_whole(piece) and (token := ids.get(piece) or vocabulary.id_of(piece)) is not None:
            fill_to(span[0])
            steps.append(Step(token, piece.decode(), reported))
            cursor = span[1]
    fill_to(len(data))
    return steps


def _steps_by_count(reported: Sequence[Token], usual: Sequence[tuple[int, bytes]]) -> list[Step]:
    """Entries that name no token can be trusted to line up only if they are as many, the stop token apart."""
    lined_up = len(reported) - len(usual) in (0, 1)
    return [
        Step(token, piece.decode(errors="replace"), reported[index] if lined_up else None)
        for index, (token, piece) in enumerate(usual)
    ]


def _steps_without_vocabulary(record: Record) -> list[Step]:
    data, cursor = written_text(record).encode(), 0
    steps: list[Step] = []
    for reported, span in zip(record.tokens, place_tokens(record.tokens, data), strict=True):
        if span and _is_whole(data[slice(*span)]):
            steps += [Step(None, data[cursor : span[0]].decode(), None)] * (span[0] > cursor)
            steps.append(Step(None, data[slice(*span)].decode(), reported))
            cursor = span[1]
    return steps


def _is_whole(piece: bytes) -> bool:
    return piece.decode(errors="ignore").encode() == piece
