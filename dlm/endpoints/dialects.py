"""What to ask of each kind of server, and how to give way when one refuses a field."""

import re
from dataclasses import dataclass, field
from typing import Any

from dlm.endpoints.address import CHAT
from dlm.errors import DlmError

STANDARD = {"top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
UNTRUNCATED = {"top_k": 0, "min_p": 0, "repetition_penalty": 1}
# Servers ignore or refuse the names that they do not know. `repeat_penalty` is llama.cpp's.
SELF_HOSTED = STANDARD | UNTRUNCATED | {"repeat_penalty": 1, "return_token_ids": True}
HOSTED = {
    "api.openai.com": STANDARD,
    "api.deepseek.com": STANDARD,
    # Each further field would shut out the providers that lack it.
    "openrouter.ai": {"top_p": 1},
    "api.together.xyz": STANDARD | {"min_p": 0, "repetition_penalty": 1},
    "api.together.ai": STANDARD | {"min_p": 0, "repetition_penalty": 1},
    "api.fireworks.ai": STANDARD | UNTRUNCATED | {"return_token_ids": True},
}
ESSENTIAL = (
    "model",
    "messages",
    "prompt",
    "provider",
    "echo",
    "continue_final_message",
    "add_generation_prompt",
    "chat_template_kwargs",
)
FEWER_ALTERNATIVES = (11, 5, 0)
LEAST_NEEDED_FIRST = ({"seed"}, {"top_logprobs"}, {"logprobs"})
_TGI = re.compile(r"\d+\.\d+\.\d+(?:-dev\d*)?-(?:native|sha-\w+).*")


@dataclass
class Dialect:
    """The optional fields of a request. It learns from each refusal, so a server is not asked twice."""

    extras: dict[str, Any]
    alternatives: int
    counted_routes: set[str]
    """Routes on which `logprobs` is a number, and not a flag beside `top_logprobs`."""
    length_field: str = "max_tokens"
    dropped: set[str] = field(default_factory=set)
    _switched: bool = False

    @classmethod
    def of(cls, host: str, alternatives: int, token_ids: bool = True, provider: str | None = None) -> "Dialect":
        extras: dict[str, Any] = dict(HOSTED["openrouter.ai"] if provider else HOSTED.get(host, SELF_HOSTED))
        if not token_ids:
            extras.pop("return_token_ids", None)
        if provider:
            extras["provider"] = {"only": [provider], "allow_fallbacks": False, "require_parameters": True}
        return cls(extras, alternatives, {"/completions", *([CHAT] if "api.together." in host else [])})

    def body(self, route: str, wanted: dict[str, Any]) -> dict[str, Any]:
        if route in self.counted_routes:
            logprobs: dict[str, Any] = {"logprobs": max(self.alternatives, 1)}
        else:
            logprobs = {"logprobs": True} | ({"top_logprobs": self.alternatives} if self.alternatives else {})
        body = {self.length_field if name == "max_tokens" else name: value for name, value in wanted.items()}
        # Asked for ids too, vLLM leaves the prompt's log-probabilities out.
        dropped = self.dropped | ({"return_token_ids"} if wanted.get("echo") else set())
        return {name: value for name, value in (body | logprobs | self.extras).items() if name not in dropped}

    def was_neutral(self, sent: dict[str, Any], response: dict[str, Any]) -> bool:
        """If not, the next request will be. TGI takes a presence penalty of 0 for a repetition penalty of 2."""
        if "presence_penalty" in sent and _TGI.fullmatch(str(response.get("system_fingerprint"))):
            self.dropped.add("presence_penalty")
            return False
        return True

    def give_way(self, route: str, sent: dict[str, Any], complaint: str) -> bool:
        """Change what the complaint names. False if there is nothing left to try."""
        named = [name for name in sent if name not in ESSENTIAL and re.search(rf"\b{name}\b", complaint)]
        if "echo" in sent and re.search(r"echo|prompt.logprobs", complaint):
            return False
        if "provider" in sent and "No endpoints found that can handle" in complaint:
            # OpenRouter does not say which field the pinned provider lacks.
            lacking = next((names for names in LEAST_NEEDED_FIRST if names & sent.keys()), set())
            self.dropped |= lacking
            return bool(lacking)
        if "max_tokens" in named and "max_completion_tokens" in complaint:
            self.length_field = "max_completion_tokens"
        elif "top_k" in named and sent["top_k"] == 0:
            self.extras["top_k"] = -1
        elif "logprobs" in named and not self._switched and re.search("bool|integer|type", complaint):
            self.counted_routes ^= {route}
            self._switched = True
        elif "logprobs" in complaint.lower() and self.alternatives:
            self.alternatives = next(count for count in FEWER_ALTERNATIVES if count < self.alternatives)
        elif optional := set(named) - {self.length_field}:
            self.dropped |= optional
        elif re.search("unknown|unrecogni|unsupported|not permitted|extra", complaint, re.IGNORECASE):
            self.dropped |= set(self.extras) - set(ESSENTIAL) - set(STANDARD)
            return bool(self.dropped & set(sent))
        else:
            return False
        return True


class RejectedError(DlmError):
    """The server understood the request and will not take it as it is."""
