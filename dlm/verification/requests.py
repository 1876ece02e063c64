"""The requests of a sample: new ones, or those of an earlier sample or log."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from pydantic import Field

from dlm.datatypes import Value
from dlm.endpoints.records import Record
from dlm.errors import DlmError
from dlm.messages import Prompt, as_request, as_text
from dlm.verification.share import requests_to_rule_out

# They say how a reply is delivered, and not what it is.
DELIVERY_FIELDS = ("model", "n", "stream", "stream_options", "logprobs", "top_logprobs", "return_token_ids", "echo")


class SampleSettings(Value):
    """Where an endpoint gives no log-probabilities, a length and a temperature that were left out are chosen anew."""

    max_tokens: int = Field(default=128, ge=1)
    temperature: float = Field(default=1.0, ge=0)
    seed: int = Field(default=0, ge=0)


def request_for(
    prompt: Prompt, chat: bool, settings: SampleSettings, template_args: Mapping[str, Any] | None
) -> dict[str, Any]:
    content: dict[str, Any] = as_request(prompt) if chat else {"prompt": as_text(prompt)}
    if chat and template_args:
        content["chat_template_kwargs"] = dict(template_args)
    return content | {"max_tokens": settings.max_tokens, "temperature": settings.temperature}


def requests_like(records: Sequence[Record]) -> list[dict[str, Any]]:
    return [{k: v for k, v in each.request.items() if k not in DELIVERY_FIELDS and v is not None} for each in records]


def enough_to_rule_out(share: float, prompts: Mapping[str, Prompt]) -> dict[str, Prompt]:
    if (needed := requests_to_rule_out(share)) > len(prompts):
        raise DlmError(
            f"ruling out a share of {share:g} takes {needed} different prompts, and there are {len(prompts)}",
            "Give more with --prompts, or a larger share",
        )
    return dict([*prompts.items()][:needed])


def occurrences(items: Sequence[Hashable]) -> list[int]:
    """How often each has come before."""
    seen: Counter[Hashable] = Counter()
    counts = []
    for item in items:
        counts.append(seen[item])
        seen[item] += 1
    return counts
