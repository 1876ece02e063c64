"""A reply as a server reported it, in one form for every dialect. Each field is a released key of a sample."""

import re
from typing import Any

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass
from pydantic.json_schema import SkipJsonSchema

from dlm.datatypes import Value

# Request fields that move only the tokens which they name, or which the context already holds.
NEUTRAL_PENALTIES = {
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,
    "repeat_penalty": 1,
    "dry_multiplier": 0,
    "logit_bias": {},
}
# Those that rule tokens out, and leave the others in proportion.
NEUTRAL_CONSTRAINTS = {
    "xtc_probability": 0,
    "response_format": {"type": "text"},
    "tool_choice": "auto",
    "grammar": "",
    "min_tokens": 0,
    "mirostat": 0,
    "function_call": "auto",
    **dict.fromkeys(("guided_json", "guided_choice", "guided_regex", "guided_grammar", "structured_outputs")),
    **dict.fromkeys(("json_schema", "regex", "ebnf", "bad_words", "allowed_token_ids")),
    "ignore_eos": False,
}
KNOWN_SETTINGS = ("temperature", "dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers")
_SOUNDS_LIKE_A_SAMPLER = re.compile("penalt|bias|sampl|temp(?!l)|lora|adapter|guidance|cfg|steer|smooth|ngram|beam")


# A long sample holds millions of these, and as models they would take five times the memory.
@dataclass(frozen=True, slots=True, config=ConfigDict(allow_inf_nan=False))
class Candidate:
    id: int | None = None
    token: str | None = None
    logprob: float | None = None


@dataclass(frozen=True, slots=True, config=ConfigDict(allow_inf_nan=False))
class Token(Candidate):
    """With neither an id nor a text, it is a position whose alternatives are known and whose token is not."""

    bytes: list[int] | None = None
    alternatives: list[Candidate] = Field(default_factory=list)


class Record(Value):
    text: str
    tokens: list[Token]
    request: dict[str, Any]
    response: dict[str, Any] | None = None
    reasoning: str | None = None
    tool_calls: list[str] = []
    """Each as its name and its arguments, without the id that the server gave it."""
    prompt_ids: list[int] | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    created: float | None = None
    placeholders: int = 0
    """Positions whose log-probabilities were filler, and have been dropped."""
    place: SkipJsonSchema[str] = Field(default="", exclude=True)
    """Where it stands in the file that it was read from."""
    server: SkipJsonSchema[str] = Field(default="", exclude=True)
    """The `system_fingerprint`, by which some servers name themselves."""

    @property
    def temperature(self) -> float | None:
        declared = self.request.get("temperature")
        return float(declared) if isinstance(declared, int | float) and 0 <= declared < 100 else None

    @property
    def seed(self) -> int | None:
        seed = self.request.get("seed")
        return seed if isinstance(seed, int) and seed >= 0 else None

    @property
    def is_penalised(self) -> bool:
        return self._departs_from(NEUTRAL_PENALTIES)

    @property
    def is_constrained(self) -> bool:
        return self._departs_from(NEUTRAL_CONSTRAINTS)

    @property
    def unknown_settings(self) -> list[str]:
        known = {*NEUTRAL_PENALTIES, *NEUTRAL_CONSTRAINTS, *KNOWN_SETTINGS}
        named = [name for name, value in self.request.items() if value and name not in known]
        return [name for name in named if _SOUNDS_LIKE_A_SAMPLER.search(name)]

    @property
    def biased_tokens(self) -> set[int]:
        """From OpenAI's object, or llama.cpp's list of pairs."""
        bias = self.request.get("logit_bias")
        named = (
            [each[0] if isinstance(each, list) and each else each for each in bias]
            if isinstance(bias, list | dict)
            else []
        )
        return {int(token) for token in map(str, named) if re.fullmatch(r"[0-9]{1,9}", token)}

    def _departs_from(self, neutral: dict[str, Any]) -> bool:
        return any(self.request.get(name) not in (None, value, []) for name, value in neutral.items())

    @property
    def template_fields(self) -> dict[str, Any]:
        """What the request holds, beside its messages, that changes the prompt."""
        names = (
            "tools",
            "documents",
            "reasoning_effort",
            "chat_template_kwargs",
            "continue_final_message",
            "add_generation_prompt",
        )
        return {name: self.request[name] for name in names if self.request.get(name) is not None}

    @property
    def question(self) -> str:
        """The last turn of the prompt, to show."""
        last = self.prompt[-1] if isinstance(self.prompt, list) and self.prompt else self.prompt
        content = last.get("content") if isinstance(last, dict) else self.prompt
        parts = content if isinstance(content, list) else [content or ""]
        return " ".join(str(part.get("text", "") if isinstance(part, dict) else part) for part in parts)

    @property
    def prompt(self) -> Any:
        return self.request.get("messages") or self.request.get("prompt")


ALTERNATIVES = 5
