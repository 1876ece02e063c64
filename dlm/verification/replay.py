"""Rebuilding the tokens that a server's model saw and wrote."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import NamedTuple

from dlm.endpoints.records import Record, Token
from dlm.endpoints.replies import flat_text
from dlm.endpoints.token_spans import place_tokens, spellings
from dlm.errors import DlmError
from dlm.verification.conventions import conventions, uses_tools
from dlm.verification.vocabulary import Vocabulary

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DATE = re.compile(rf"\d{{4}}-\d\d-\d\d|\d\d? {_MONTH},? \d{{4}}|{_MONTH} \d\d?,? \d{{4}}")


WITHHELD_THINKING = "it follows thinking whose tokens the server withheld"
OLLAMA = "fp_ollama"
# A role's mark or a line break. The shortest system prompt is longer.
FEW_TOKENS = 4


class _Prompt(NamedTuple):
    text: str
    ids: list[int]
    inserted: str = ""
    is_continued: bool = False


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
    set_aside: str = ""
    """Why it has no steps to test."""
    doubt: str = ""
    """Why a mismatch may be dlm's own, and so no evidence against the server."""
    rivals: tuple["Replay", ...] = ()
    """The same reply under other conventions that the record does not rule out."""

    @property
    def ids(self) -> list[int]:
        return [*(self.prompt_ids or []), *(step.id for step in self.steps if step.id is not None)]


def replay(record: Record, vocabulary: Vocabulary | None, text_only: bool = False) -> Replay:
    if _hides_thinking(record):
        return Replay(record, [], by_id=False, set_aside=WITHHELD_THINKING)
    if vocabulary is None:
        record = _without_prefill(record)
        return Replay(record, _steps_without_vocabulary(record), by_id=False, doubt=_doubt(record, True, False))
    prompts = _prompts(record, vocabulary)
    counted = len(record.prompt_ids or []) or record.prompt_tokens
    fitting = [each for each in prompts if each.ids == record.prompt_ids]
    fitting = fitting or [each for each in prompts if len(each.ids) == counted]
    near = counted is not None and any(abs(len(each.ids) - counted) <= FEW_TOKENS for each in prompts)
    doubt = _doubt(record, not fitting, len(prompts) > 1 and near)
    first, *rivals = (_replayed(record, each, vocabulary, text_only, doubt) for each in fitting or prompts)
    return replace(first, rivals=tuple(rivals))


def _replayed(record: Record, prompt: _Prompt, vocabulary: Vocabulary, text_only: bool, doubt: str) -> Replay:
    record = _without_prefill(record) if prompt.is_continued else record
    by_id = not text_only and _ids_spell_the_reply(record, vocabulary)
    if by_id:
        steps = [Step(token.id, token.token or "", token) for token in record.tokens]
    else:
        steps = _steps_from_text(record, vocabulary)
    return Replay(record, steps, by_id, prompt.text, prompt.ids, prompt.inserted, doubt=doubt)


def _doubt(record: Record, is_unconfirmed: bool, is_nearly_a_convention: bool) -> str:
    """The server's own ids or count confirm a prompt. One that is far longer than any convention's is evidence."""
    if names := record.unknown_settings:
        return f"dlm does not know the sampler field `{names[0]}`"
    if record.tool_calls and len(record.tokens) < (record.completion_tokens or math.inf) - 1:
        return "the log-probabilities cover only a part of a tool call"
    if is_unconfirmed and uses_tools(record):
        return "the server may show tools to the model in a way of its own"
    return "the server lays the prompt out in an unknown way" if is_unconfirmed and is_nearly_a_convention else ""


def _without_prefill(record: Record) -> Record:
    """llama-server repeats the start that it was given."""
    last = (record.request.get("messages") or [{}])[-1]
    given = flat_text(last.get("content") or "", "\n") if last.get("role") == "assistant" else ""
    return record.model_copy(update={"text": record.text.removeprefix(given)})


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


def _prompts(record: Record, vocabulary: Vocabulary) -> list[_Prompt]:
    """Every different prompt that an honest server could have made of the request."""
    found: dict[str, _Prompt] = {}
    if not record.request.get("messages"):
        if not isinstance(record.prompt, str):
            if (text := vocabulary.decode(record.prompt)) is None:
                raise DlmError("the prompt's token ids are not the reference's", "Check that it is the right model")
            return [_Prompt(text, list(record.prompt))]
        found[record.prompt] = _Prompt(record.prompt, vocabulary.encode(record.prompt, start_token=True))
        if record.server != OLLAMA:
            return [*found.values()]
    refusal = None
    for convention in conventions(record, vocabulary.is_dated):
        try:
            text = vocabulary.render(convention.record) + convention.prefill
        except DlmError as error:
            refusal = refusal or error
            continue
        if text not in found:
            is_continued = bool(convention.prefill or convention.record.request.get("continue_final_message"))
            found[text] = _Prompt(*_as_served(record, text, vocabulary), is_continued)
    if refusal and not found:
        raise refusal
    return [*found.values()]


def _as_served(record: Record, text: str, vocabulary: Vocabulary) -> tuple[str, list[int], str]:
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
    # What follows a damaged character has a context that cannot be known.
    text = written_text(record).partition("\ufffd")[0]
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

    nameless: list[Token] = []
    for reported, span in [*zip(record.tokens, place_tokens(record.tokens, data), strict=True), (None, None)]:
        piece = data[slice(*span)] if span else b""
        token = (ids.get(piece) or vocabulary.id_of(piece)) if span and _is_whole(piece) else None
        if reported and token is None:
            nameless += [] if reported.token or reported.bytes else [reported]
            continue
        known = len(steps)
        fill_to(span[0] if span else len(data))
        if nameless and span and len(nameless) != len(steps) - known:
            return steps[:known]  # The model split these characters its own way, which the record does not show.
        if span:
            steps.append(Step(token, piece.decode(), reported))
            cursor, nameless = span[1], []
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
