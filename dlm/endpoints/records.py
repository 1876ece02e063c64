"""A reply as a server reported it, in one form for every dialect. Each field is a released key of a sample."""

from typing import Any

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from dlm.datatypes import Value

# Request fields that make the tokens something other than plain draws at the stated temperature.
NEUTRAL_SAMPLER = {
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,
    "repeat_penalty": 1,
    "xtc_probability": 0,
    "dry_multiplier": 0,
    "logit_bias": {},
    "response_format": {"type": "text"},
    "tool_choice": "auto",
    "grammar": "",
    "min_tokens": 0,
    "mirostat": 0,
    "dynatemp_range": 0,
    "function_call": "auto",
    **dict.fromkeys(("guided_json", "guided_choice", "guided_regex", "guided_grammar", "structured_outputs")),
    **dict.fromkeys(("json_schema", "regex", "ebnf", "bad_words", "allowed_token_ids")),
    "ignore_eos": False,
}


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
    prompt_ids: list[int] | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    created: float | None = None
    placeholders: int = 0
    """Positions whose log-probabilities were filler, and have been dropped."""

    @property
    def temperature(self) -> float | None:
        declared = self.request.get("temperature")
        return float(declared) if isinstance(declared, int | float) and 0 <= declared < 100 else None

    @property
    def plainly_sampled(self) -> bool:
        return all(self.request.get(name) in (None, neutral) for name, neutral in NEUTRAL_SAMPLER.items())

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
    def prompt(self) -> Any:
        return self.request.get("messages") or self.request.get("prompt")


ALTERNATIVES = 5
