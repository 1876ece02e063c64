"""A model's tokens for one side of a contrast, placed on that side's characters."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from dlm.alignment.schema import Span
from dlm.checkpoints.tokenizer import Tokenizer
from dlm.errors import DlmError
from dlm.messages import Prompt, as_text


@dataclass(frozen=True)
class Side:
    """Indices count over `ids`: the prompt and the text, or a decoder's start token and the text."""

    ids: list[int]
    labels: list[str]
    spans: list[Span | None]
    """Each token's characters in the text; None for the prompt and for special tokens."""
    start: int
    """The first token that is scored."""
    source_ids: Sequence[int] = ()
    source_labels: Sequence[str] = ()
    added_space: bool = False
    """Between the prompt and the text."""

    @property
    def scored(self) -> range:
        return range(self.start, len(self.ids))

    def covering(self, span: Span) -> list[int]:
        return [index for index, own in enumerate(self.spans) if own and own[0] < span[1] and span[0] < own[1]]


def decoder_side(tokenizer: Tokenizer, prompt: Prompt, text: str) -> Side:
    whole, passage = tokenizer.joined(prompt, text), tokenizer.encode_reply(prompt, text)
    ids, offset = list(passage.ids), len(whole) - len(text)
    found = _offsets(tokenizer.inner, ids, whole, {"text": whole, "add_special_tokens": not tokenizer.chat})
    spans = [
        (max(span[0] - offset, 0), max(span[1] - offset, 0)) if span and index >= passage.start else None
        for index, span in enumerate(found)
    ]
    labels, spaced = _labels(tokenizer.inner, ids, whole, found), tokenizer.puts_a_space(prompt, text)
    return Side(ids, labels, _onto_words(spans, text), passage.start, added_space=spaced)


def translation_side(tokenizer: Tokenizer, prompt: Prompt, text: str, start_id: int | None) -> Side:
    inner, source = tokenizer.inner, as_text(prompt)
    if not source.strip():
        raise DlmError("an encoder-decoder model needs a source text", "Give it with --prompt")
    source_ids, ids = inner(source, verbose=False)["input_ids"], inner(text_target=text, verbose=False)["input_ids"]
    found = _offsets(inner, ids, text, {"text_target": text})
    if found[-1] is None and ids[-1] != inner.eos_token_id and len(ids) > 1 and ids[-2] == inner.eos_token_id:
        ids, found = [ids[-1], *ids[:-1]], [None, *found[:-1]]  # mBART starts from the language code.
    else:
        ids, found = [inner.pad_token_id if start_id is None else start_id, *ids], [None, *found]
    # A language code after the start token is forced, not chosen.
    start = next((index for index, span in enumerate(found) if span), len(ids) - 1)
    source_labels = _labels(inner, source_ids, source, _offsets(inner, source_ids, source, {"text": source}))
    return Side(ids, _labels(inner, ids, text, found), _onto_words(found, text), start, source_ids, source_labels)


def _offsets(inner: Any, ids: Sequence[int], text: str, call: dict[str, Any]) -> list[Span | None]:
    """Each token's characters, widened to take in any that no token claims. Added tokens have none."""
    encoded = inner(**call, return_special_tokens_mask=True, return_offsets_mapping=inner.is_fast, verbose=False)
    added = [True] * (len(ids) - len(encoded["input_ids"])) + encoded["special_tokens_mask"]
    if inner.is_fast:
        ends = [0] * (len(ids) - len(encoded["input_ids"])) + [end for _, end in encoded["offset_mapping"]]
        starts = [0] * (len(ids) - len(encoded["input_ids"])) + [start for start, _ in encoded["offset_mapping"]]
    else:
        starts, ends = _by_spelling(inner, ids, added, text)
    real = [index for index, special in enumerate(added) if not special]
    spans: list[Span | None] = [None] * len(ids)
    reached = 0
    for index in real:
        if index + 1 < len(ids) and inner.convert_ids_to_tokens(ids[index]) == "▁":
            ends[index] = min(ends[index], starts[index + 1])  # It is given the next word's first letter too.
        end = len(text) if index == real[-1] else max(ends[index], reached)
        spans[index], reached = (min(starts[index], reached), end), end
    return spans


def _by_spelling(inner: Any, ids: Sequence[int], added: Sequence[bool], text: str) -> tuple[list[int], list[int]]:
    """Offsets for a tokenizer that has none, such as Marian's, from how its pieces line up with the text."""
    pieces = [
        "" if special else "\ufffd" if token == inner.unk_token_id else name.replace("▁", " ")
        for token, name, special in zip(ids, inner.convert_ids_to_tokens(ids), added, strict=True)
    ]
    place = []
    for _, low, high, begin, end in SequenceMatcher(None, "".join(pieces), text, autojunk=False).get_opcodes():
        place += [begin + (end - begin) * step // (high - low) for step in range(high - low)]
    place.append(len(text))
    starts, ends, length = [], [], 0
    for piece in pieces:
        starts.append(place[length])
        length += len(piece)
        ends.append(place[length])
    return starts, ends


def _labels(inner: Any, ids: Sequence[int], text: str, spans: Sequence[Span | None]) -> list[str]:
    """The text's own characters, so that each part of a split character shows the whole of it."""
    return [text[slice(*span)] if span else inner.convert_ids_to_tokens(i) for i, span in zip(ids, spans, strict=True)]


def _onto_words(spans: Sequence[Span | None], text: str) -> list[Span | None]:
    """A token of white space alone, such as a lone `▁`, goes with the word that follows it."""
    reaching: list[Span | None] = []
    for span in spans:
        end = span[1] if span else 0
        while span and end < len(text) and not text[span[0] : end].strip():
            end += 1
        reaching.append((span[0], end) if span else None)
    return reaching
