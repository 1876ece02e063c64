"""The reference model's template and tokenizer, as a replay needs them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Protocol

from dlm.checkpoints.templates import CLOCK, DATE_ARGUMENT
from dlm.checkpoints.tokenizer import Tokenizer
from dlm.endpoints.records import Record
from dlm.errors import DlmError


class Vocabulary(Protocol):
    """The reference model's tokenizer, wherever it runs."""

    @property
    def is_dated(self) -> bool:
        """Whether the template prints the date of the record."""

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

    @property
    def is_dated(self) -> bool:
        return CLOCK in str(self.tokenizer.inner.chat_template)

    def render(self, record: Record) -> str:
        if not self.tokenizer.inner.chat_template:
            raise DlmError(
                "the replies are to chat requests, and the reference has no chat template",
                "Verify against the chat model, or sample with --raw",
            )
        served = datetime.fromtimestamp(record.created or time.time(), UTC)
        options: dict[str, Any] = record.template_fields | {DATE_ARGUMENT: served.isoformat()}
        options |= options.pop("chat_template_kwargs", {})
        return self.tokenizer.render(record.prompt, **options)

    def encode(self, text: str, start_token: bool) -> list[int]:
        return self.tokenizer.encode_text(text, start_token=start_token)

    def split(self, text: str) -> list[tuple[int, bytes]]:
        return [(token, self.tokenizer.token_bytes[token]) for token in self.encode(text, start_token=False)]

    def decode(self, ids: Sequence[int]) -> str | None:
        known = all(0 <= token < len(self.tokenizer.token_bytes) for token in ids)
        return self.tokenizer.bytes_of(ids).decode(errors="replace") if known else None

    def id_of(self, piece: bytes) -> int | None:
        return self._ids.get(piece)

    @cached_property
    def _ids(self) -> dict[bytes, int]:
        # Later ids win, so an ordinary token comes before the byte fallback with the same spelling.
        return {piece: token for token, piece in enumerate(self.tokenizer.token_bytes)}
