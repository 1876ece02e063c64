"""Making a sample artifact, from local weights or from an endpoint."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from pydantic import Field, TypeAdapter

from dlm.datatypes import Memory, Progress, Value, after, silent
from dlm.endpoints.address import CHAT, COMPLETIONS
from dlm.endpoints.endpoint import Endpoint
from dlm.endpoints.records import ALTERNATIVES, Candidate, Record, Token
from dlm.endpoints.replies import parse_reply
from dlm.engine.generation import stream
from dlm.engine.model import Model
from dlm.engine.request import Reply, Request, Sampling, Steering
from dlm.errors import DlmError
from dlm.files.envelope import Provenance
from dlm.files.journal import digest
from dlm.files.source import Source
from dlm.files.tags import name_of
from dlm.messages import Prompt, as_request, as_text
from dlm.steering.jobs.vectors import Dose, combined
from dlm.verification.artifacts import SampleArtifact

_REPLY = TypeAdapter(Reply)


class SampleSettings(Value):
    max_tokens: int = Field(default=128, ge=1)
    temperature: float = Field(default=1.0, ge=0)
    seed: int = Field(default=0, ge=0)


class _HiddenTokensError(Exception):
    """The server gave alternatives in place of the tokens that it sampled."""


def sample_locally(
    model: Model,
    prompts: Mapping[str, Prompt],
    settings: SampleSettings | None = None,
    doses: Sequence[Dose] = (),
    sources: Sequence[Source] = (),
    progress: Progress = silent,
    memory: Memory | None = None,
) -> SampleArtifact:
    settings = settings or SampleSettings()
    encoded = model.encode_prompts(prompts, settings.max_tokens, may_think=True)
    sampling = Sampling(settings.max_tokens, settings.temperature, settings.seed, alternatives=ALTERNATIVES)
    steering, tokenizer = Steering(combined(doses)), model.tokenizer
    requests = [Request(ids, sampling, steering, draw) for ids, draw in zip(encoded, _repeats(encoded), strict=True)]
    sent = [_request(prompt, tokenizer.chat, settings, tokenizer.recorded_args) for prompt in prompts.values()]
    records = {
        index: _local_record(model, sent[index], requests[index], reply)
        for index, reply in _replies(model, requests, progress, memory)
    }
    recorded = settings.model_dump() | {"steer": [dose.described() for dose in doses]}
    return SampleArtifact(
        tag=name_of(model.identity.id) + "_steered" * bool(doses),
        model=model.identity.id,
        records=[records[index] for index in range(len(requests))],
        provenance=Provenance.of(model.identity, recorded, [*sources, *(dose.source for dose in doses)]),
    )


def sample_endpoint(
    endpoint: Endpoint,
    prompts: Mapping[str, Prompt],
    settings: SampleSettings | None = None,
    raw: bool = False,
    sources: Sequence[Source] = (),
    progress: Progress = silent,
    warn: Callable[[str], None] = lambda message: None,
    template_args: Mapping[str, Any] | None = None,
) -> SampleArtifact:
    settings, address = settings or SampleSettings(), endpoint.client.address
    chat = not (raw or address.completions_only)
    texts = [repr(prompt) for prompt in prompts.values()]
    # One seed for all would give every reply the same random numbers, and the tests assume independent draws.
    seeds = [int(digest([settings.seed, *key])[:7], 16) for key in zip(texts, _repeats(texts), strict=True)]
    if template_args and not chat:
        raise DlmError("the completions route has no chat template", "Leave out --template-args")
    wanted = [
        _request(p, chat, settings, template_args) | {"seed": seed}
        for p, seed in zip(prompts.values(), seeds, strict=True)
    ]

    def read(sent: dict[str, Any], response: dict[str, Any]) -> Record:
        record = parse_reply(sent, response)[0]
        if "top_logprobs" in sent and any(t.alternatives and (t.id, t.token) == (None, None) for t in record.tokens):
            raise _HiddenTokensError
        return record

    def ask(request: dict[str, Any], read: Callable[[Any, Any], Record] = read) -> Record:
        try:
            return endpoint.ask(CHAT if chat else COMPLETIONS, request, read)
        except _HiddenTokensError:
            endpoint.dialect.alternatives = 0
            return ask(request, read)

    # The first goes alone: it settles the dialect, and shows a useless server before more is spent.
    first = ask(wanted[0], lambda sent, response: _usable(read(sent, response)))
    _warn_of(first, warn)
    rest = endpoint.each(ask, wanted[1:], lambda done: progress("Sampling", done + 1, len(wanted)))
    recorded = settings.model_dump() | {"endpoint": address.base, "model": endpoint.model}
    return SampleArtifact(
        tag=name_of(endpoint.model),
        model=endpoint.model,
        records=[first, *rest],
        provenance=Provenance.of(None, recorded, sources),
    )


def _request(
    prompt: Prompt, chat: bool, settings: SampleSettings, template_args: Mapping[str, Any] | None
) -> dict[str, Any]:
    content: dict[str, Any] = as_request(prompt) if chat else {"prompt": as_text(prompt)}
    if chat and template_args:
        content["chat_template_kwargs"] = dict(template_args)
    return content | {"max_tokens": settings.max_tokens, "temperature": settings.temperature}


def _replies(
    model: Model, requests: Sequence[Request], progress: Progress, memory: Memory | None
) -> Iterator[tuple[int, Reply]]:
    """Each goes to the `memory` as it finishes, and those found there are not written again."""
    signature = model.signature

    def question(request: Request) -> list[Any]:
        return [signature, request.tokens, asdict(request.sampling), request.steering.digest, request.draw]

    rest = []
    for index, request in enumerate(requests):
        if memory and (kept := memory.get(question(request))):
            yield index, _REPLY.validate_python(kept)
        else:
            rest.append(index)
    progress = after(progress, "Sampling", len(requests) - len(rest))
    for number, reply in stream(model, [requests[index] for index in rest], progress):
        if reply.finished:
            if memory:
                memory.put(question(requests[rest[number]]), vars(reply))
            yield rest[number], reply


def _repeats(prompts: Sequence[Any]) -> list[int]:
    """How often each prompt has come before, so that a repeated one gets another reply."""
    seen: Counter[Any] = Counter()
    counts = []
    for prompt in prompts:
        counts.append(seen[prompt])
        seen[prompt] += 1
    return counts


def _local_record(model: Model, sent: dict[str, Any], request: Request, reply: Reply) -> Record:
    def described(token: int, logprob: float) -> dict[str, Any]:
        return {"id": token, "token": model.tokenizer.text_of(token), "logprob": logprob}

    return Record(
        text=model.tokenizer.decode(reply.tokens),
        tokens=[
            Token(**described(token, logprob), alternatives=[Candidate(**described(*other)) for other in best.items()])
            for token, logprob, best in zip(reply.tokens, reply.logprobs, reply.alternatives, strict=True)
        ],
        request={"model": model.identity.id, **sent, "top_p": 1, "top_k": 0},
        prompt_ids=list(request.tokens),
        prompt_tokens=len(request.tokens),
        completion_tokens=len(reply.tokens),
        created=int(time.time()),
    )


def _usable(record: Record) -> Record:
    if not (record.text or record.tokens or record.completion_tokens == 1):
        raise DlmError(
            "the server returned neither text nor log-probabilities", "Check the model, or raise --max-tokens"
        )
    return record


def _warn_of(record: Record, warn: Callable[[str], None]) -> None:
    if record.placeholders:
        warn("The server's log-probabilities are placeholders, as speculative decoding often leaves them.")
    elif not any(token.logprob is not None for token in record.tokens):
        warn("The server returns no log-probabilities. `verify` can test only the text, which takes some 800 tokens.")
