"""Making a sample from an endpoint."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dlm.datatypes import Progress, silent
from dlm.endpoints.address import CHAT, COMPLETIONS
from dlm.endpoints.endpoint import Endpoint
from dlm.endpoints.records import Record
from dlm.endpoints.replies import parse_reply
from dlm.errors import DlmError
from dlm.files.envelope import Provenance
from dlm.files.journal import digest
from dlm.files.source import Source
from dlm.files.tags import name_of
from dlm.messages import Prompt
from dlm.verification.artifacts import SampleArtifact
from dlm.verification.readers import Traffic
from dlm.verification.replay import OLLAMA
from dlm.verification.requests import SampleSettings, occurrences, request_for, requests_like

# Once two greedy replies part they tell nothing more, so many short ones are worth more than a few long ones.
TEXT_ONLY_TOKENS = 16
Warn = Callable[[str], None]


class _HiddenTokensError(Exception):
    """The server gave alternatives in place of the tokens that it sampled."""


def sample_endpoint(
    endpoint: Endpoint,
    prompts: Mapping[str, Prompt],
    settings: SampleSettings | None = None,
    raw: bool = False,
    sources: Sequence[Source] = (),
    progress: Progress = silent,
    warn: Warn = lambda message: None,
    template_args: Mapping[str, Any] | None = None,
    repeats: int = 0,
    only_to_audit: bool = False,
) -> SampleArtifact:
    """`repeats` requests are sent twice, to show the endpoint's noise. Replies `only_to_audit` may be cut short."""
    settings, chat = settings or SampleSettings(), not (raw or endpoint.client.address.completions_only)
    if template_args and not chat:
        raise DlmError("the completions route has no chat template", "Leave out --template-args")
    texts = [repr(prompt) for prompt in prompts.values()]
    # One seed for all would give every reply the same random numbers, and the tests assume independent draws.
    seeds = [int(digest([settings.seed, *key])[:7], 16) for key in zip(texts, occurrences(texts), strict=True)]

    def requests(settings: SampleSettings) -> list[dict[str, Any]]:
        seeded = zip(prompts.values(), seeds, strict=True)
        return [request_for(prompt, chat, settings, template_args) | {"seed": seed} for prompt, seed in seeded]

    first = _first(endpoint, opening := requests(settings)[0])
    if not _has_logprobs(first):
        better = {"temperature": 0.0} | ({"max_tokens": TEXT_ONLY_TOKENS} if only_to_audit else {})
        settings = settings.model_copy(update={k: v for k, v in better.items() if k not in settings.model_fields_set})
    _warn_of(first, settings.temperature == 0 and len(prompts) > 1, warn)
    rest = requests(settings)[1:]
    records = _rest(endpoint, [opening, *rest, *(rest or [opening])[:repeats]], progress)
    return _artifact(endpoint, [first, *records], settings.model_dump(), sources)


def repeat_at_endpoint(endpoint: Endpoint, earlier: Traffic, progress: Progress = silent) -> SampleArtifact:
    """The requests of an earlier sample or log, with their own sampler values."""
    wanted, dialect = requests_like(earlier.records), endpoint.dialect
    dialect.extras = {name: value for name, value in dialect.extras.items() if name in ("provider", "return_token_ids")}
    records = [_first(endpoint, wanted[0]), *_rest(endpoint, wanted, progress)]
    return _artifact(endpoint, records, {}, [earlier.source])


def _first(endpoint: Endpoint, request: dict[str, Any]) -> Record:
    """It goes alone: it settles the dialect, and shows a useless server before more is spent."""
    return _ask(endpoint, request, 0, lambda sent, response: _usable(_read(sent, response)))


def _rest(endpoint: Endpoint, wanted: Sequence[dict[str, Any]], progress: Progress) -> list[Record]:
    turns = list(zip(wanted, occurrences([digest(request) for request in wanted]), strict=True))[1:]
    return endpoint.each(
        lambda turn: _ask(endpoint, *turn, _read), turns, lambda done: progress("Sampling", done + 1, len(wanted))
    )


def _ask(endpoint: Endpoint, request: dict[str, Any], repeat: int, read: Callable[[Any, Any], Record]) -> Record:
    try:
        return endpoint.ask(CHAT if "messages" in request else COMPLETIONS, request, read, repeat)
    except _HiddenTokensError:
        endpoint.dialect.alternatives = 0
        return _ask(endpoint, request, repeat, read)


def _read(sent: dict[str, Any], response: dict[str, Any]) -> Record:
    record = parse_reply(sent, response)[0]
    if "top_logprobs" in sent and any(t.alternatives and (t.id, t.token) == (None, None) for t in record.tokens):
        raise _HiddenTokensError
    return record if record.created else record.model_copy(update={"created": int(time.time())})


def _artifact(
    endpoint: Endpoint, records: list[Record], settings: dict[str, Any], sources: Sequence[Source]
) -> SampleArtifact:
    recorded = settings | {"endpoint": endpoint.client.address.base, "model": endpoint.model}
    return SampleArtifact(
        tag=name_of(endpoint.model),
        model=endpoint.model,
        records=records,
        provenance=Provenance.of(None, recorded, sources),
    )


def _usable(record: Record) -> Record:
    if not (record.text or record.tokens or record.tool_calls or record.completion_tokens == 1):
        raise DlmError(
            "the server returned neither text nor log-probabilities", "Check the model, or raise --max-tokens"
        )
    return record


def _has_logprobs(record: Record) -> bool:
    return any(token.logprob is not None for token in record.tokens)


def _warn_of(record: Record, is_greedy: bool, warn: Warn) -> None:
    if record.server == OLLAMA and "prompt" in record.request:
        warn("Ollama applies its chat template even to a raw prompt. `verify` allows for that.")
    if record.placeholders:
        warn("The server's log-probabilities are placeholders, as speculative decoding often leaves them.")
    elif not _has_logprobs(record):
        advice = "The requests are greedy, which tells most" if is_greedy else "Greedy replies (--temp 0) tell most"
        warn(f"The server returns no log-probabilities. {advice} from text alone.")
