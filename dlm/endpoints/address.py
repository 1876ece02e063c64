"""Where an endpoint is, and which key may go there."""

import os
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from dlm.errors import DlmError

# A provider's own variable is used for its own host, over TLS, and for nothing else.
PROVIDER_KEYS = {
    "api.openai.com": "OPENAI_API_KEY",
    "openrouter.ai": "OPENROUTER_API_KEY",
    "api.together.xyz": "TOGETHER_API_KEY",
    "api.together.ai": "TOGETHER_API_KEY",
    "api.fireworks.ai": "FIREWORKS_API_KEY",
    "api.deepseek.com": "DEEPSEEK_API_KEY",
}
AZURE = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
CHAT, COMPLETIONS = "/chat/completions", "/completions"


@dataclass(frozen=True)
class Address:
    base: str
    """The URL up to and including `/v1`. It holds no secret."""
    host: str
    completions_only: bool
    query: str = field(default="", repr=False)
    key: str = field(default="", repr=False)

    @classmethod
    def parse(cls, url: str, key: str | None = None) -> "Address":
        try:
            parts = urlsplit(url.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise DlmError("the endpoint is not an http or https URL", "Give one such as http://127.0.0.1:8080/v1")
        if "@" in parts.netloc:
            raise DlmError("the endpoint's URL holds a user name or password", "Pass the key with its own flag")
        host, path = str(parts.hostname), parts.path.rstrip("/")
        if not key and parts.scheme == "https" and parts.port in (None, 443):
            key = os.environ.get(PROVIDER_KEYS.get(host, ""))
        key = (key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise DlmError("the API key holds characters that a header cannot carry", "Copy it again")
        base = f"{parts.scheme}://{parts.netloc}{path.removesuffix(CHAT).removesuffix(COMPLETIONS) or '/v1'}"
        return cls(base, host, path.endswith(COMPLETIONS) and not path.endswith(CHAT), parts.query, key)

    @property
    def key_header(self) -> dict[str, str]:
        """Azure takes a key under a name of its own, and only a signed token as a bearer."""
        if self.host.endswith(AZURE) and self.key.count(".") != 2:
            return {"api-key": self.key} if self.key else {}
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    def url(self, route: str, *, at_root: bool = False) -> str:
        return (self.base.removesuffix("/v1") if at_root else self.base) + route + "?" * bool(self.query) + self.query

    def without_secrets(self, text: str, keep_words: bool = False) -> str:
        """A dummy key such as `anything` could be part of an honest reply, where hiding it would alter evidence."""
        for secret in (self.key, *(value for name, value in parse_qsl(self.query) if "version" not in name)):
            is_word = len(secret) < 8 or (secret.isalpha() and len(secret) < 16)
            if len(secret) >= 4 and not (keep_words and is_word):
                text = text.replace(secret, "[key]").replace(secret.replace("/", "\\/"), "[key]")
        return text
