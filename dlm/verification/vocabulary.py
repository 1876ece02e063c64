"""The reference model's template and tokenizer, as a replay needs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Protocol

from dlm.checkpoints.tokenizer import Tokenizer
from dlm.endpoints.records import Record
from dlm.errors import DlmError


class Vocabulary(Protocol):
    """The reference model's tokenizer, wherever it runs."""

    def render(self, record: Record) -> str:
        """The chat template, applied to the record's messages."""

    def encode(self, text: str, start_token: bool) -> list[int]: ...
    def split(self, text: str) -> list[tuple[int, bytes]]:
        """A reply's usual tokens, with their bytes."""

    def decode(self, ids: Sequence[int]) -> str | None:
        """The text, special tokens included; None if an id is not in the vocabulary."""

    def id_of(self, piece: bytes) -> int | None: ...


@dataclass(frozen=True)
class LocalVocabulary:
    tokenizer: Tokenizer

    def render(self, record: Record) -> str:
        if not self.tokenizer.inner.chat_template:
            raise DlmError(
                "the replies are to chat requests, and the reference has no chat template",
                "Verify against the chat model, or sample with --raw",
            )
        options = record.template_fields
        options |= options.pop("chat_template_kwargs", {})
        if record.created:
            options["strftime_now"] = datetime.fromtimestamp(record.created, UTC).strftime
        return self.tokenizer.render(record.prompt, **options)

    def encode(self, text: str, start_token: bool) -> list[int]:
        return self.tokenizer.encode_text(text, start_token=start_token)

    def split(self, text: str) -> list[tuple[int, bytes]]:
        return [(token, self.tokenizer.token_bytes[token]) for token in self.encode(text, start_token=False)]

    def decode(self, ids: Sequence[int]) -> str | None:
        pieces = self.tokenizer.token_bytes
        if not all(0 <= token < len(pieces) for token in ids):
            return None
        return b"".join(pieces[token] for token in ids).decode(errors="replace")

    def id_of(self, piece: bytes) -> int | None:
        return self._ids.get(piece)

    @cached_property
    def _ids(self) -> dict[bytes, int]:
        # Later ids win, so an ordinary token comes before the byte fallback with the same spelling.
        return {piece: token for token, piece in enumerate(self.tokenizer.token_bytes)}
