"""llama-server's own template and tokenizer, so that nothing has to be downloaded."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from dlm.endpoints.client import Client
from dlm.endpoints.records import Record
from dlm.errors import DlmError


@dataclass
class ServerVocabulary:
    client: Client
    model: str
    is_dated: bool = False
    _ids: dict[bytes, int | None] = field(default_factory=dict)

    @classmethod
    def offered_by(cls, client: Client, model: str) -> "ServerVocabulary | None":
        vocabulary = cls(client, model)
        with suppress(DlmError, KeyError, TypeError):
            if vocabulary.split("a"):
                return vocabulary
        return None

    def render(self, record: Record) -> str:
        return str(self._post("/apply-template", messages=record.prompt, **record.template_fields)["prompt"])

    def encode(self, text: str, start_token: bool) -> list[int]:
        # The server takes the start token out of its template, and adds it here if the model has one.
        return list(self._post("/tokenize", content=text, add_special=True)["tokens"])

    def split(self, text: str) -> list[tuple[int, bytes]]:
        tokens = self._post("/tokenize", content=text, with_pieces=True)["tokens"]
        return [(t["id"], t["piece"].encode() if isinstance(t["piece"], str) else bytes(t["piece"])) for t in tokens]

    def decode(self, ids: Sequence[int]) -> str | None:
        with suppress(DlmError):  # An id past the vocabulary is a server error.
            return str(self._post("/detokenize", tokens=list(ids))["content"])
        return None

    def id_of(self, piece: bytes) -> int | None:
        if piece not in self._ids:
            tokens = self.split(piece.decode(errors="replace"))
            self._ids[piece] = tokens[0][0] if tokens and tokens[0][1] == piece else None
        return self._ids[piece]

    def _post(self, route: str, **body: Any) -> dict[str, Any]:
        return self.client.post(route, {"model": self.model, **body}, at_root=True)
