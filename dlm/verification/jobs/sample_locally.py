"""Making a sample from local weights."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter

from dlm.datatypes import Memory, Progress, after, silent
from dlm.endpoints.records import ALTERNATIVES, Candidate, Record, Token
from dlm.engine.adapted import adapted
from dlm.engine.generation import stream
from dlm.engine.model import Model
from dlm.engine.request import Reply, Request, Sampling, Steering
from dlm.errors import DlmError
from dlm.files.envelope import Provenance
from dlm.files.source import Source, located
from dlm.files.tags import name_of
from dlm.messages import Prompt
from dlm.steering.jobs.vectors import Dose, adapters_of, combined
from dlm.verification.artifacts import SampleArtifact
from dlm.verification.readers import Traffic
from dlm.verification.replay import replay
from dlm.verification.requests import SampleSettings, occurrences, request_for, requests_like
from dlm.verification.vocabulary import LocalVocabulary

_REPLY = TypeAdapter(Reply)


def sample_locally(
    model: Model,
    prompts: Mapping[str, Prompt],
    settings: SampleSettings | None = None,
    doses: Sequence[Dose] = (),
    sources: Sequence[Source] = (),
    progress: Progress = silent,
    memory: Memory | None = None,
) -> SampleArtifact:
    settings, tokenizer = settings or SampleSettings(), model.tokenizer
    encoded = model.encode_prompts(prompts, settings.max_tokens, may_think=True)
    sampling = Sampling(settings.max_tokens, settings.temperature, settings.seed, alternatives=ALTERNATIVES)
    sent = [request_for(prompt, tokenizer.chat, settings, tokenizer.recorded_args) for prompt in prompts.values()]
    requests = [Request(ids, sampling) for ids in encoded]
    return _sample(model, sent, requests, settings.model_dump(), doses, sources, progress, memory)


def repeat_locally(
    model: Model,
    earlier: Traffic,
    seed: int = 0,
    doses: Sequence[Dose] = (),
    progress: Progress = silent,
    memory: Memory | None = None,
) -> SampleArtifact:
    """The requests of an earlier sample or log."""
    requests = []
    for record in earlier.records:
        with located(record.place):
            requests.append(_request_like(model, record, seed))
    sent = requests_like(earlier.records)
    return _sample(model, sent, requests, {"seed": seed}, doses, [earlier.source], progress, memory)


def _request_like(model: Model, record: Record, seed: int) -> Request:
    if record.is_penalised or record.is_constrained:
        raise DlmError("local weights apply no penalty, bias or grammar", "Send these requests to an --endpoint")
    given, unanswered = record.request, Record(text="", tokens=[], request=record.request)
    ids = replay(unanswered, LocalVocabulary(model.tokenizer)).prompt_ids or []
    length = given.get("max_tokens") or given.get("max_completion_tokens") or SampleSettings().max_tokens
    model.require_room(len(ids) + length, f"the prompt with its {length}-token reply")
    stop = given.get("stop") or ()
    sampling = Sampling(
        length,
        1.0 if record.temperature is None else record.temperature,
        seed,
        top_k=max(given.get("top_k") or 0, 0),
        top_p=given.get("top_p") or 1.0,
        stop=(stop,) if isinstance(stop, str) else tuple(stop),
        alternatives=ALTERNATIVES,
    )
    return Request(tuple(ids), sampling)


def _sample(
    model: Model,
    sent: Sequence[dict[str, Any]],
    requests: Sequence[Request],
    settings: dict[str, Any],
    doses: Sequence[Dose],
    sources: Sequence[Source],
    progress: Progress,
    memory: Memory | None,
) -> SampleArtifact:
    model, steering = adapted(model, adapters_of(doses)), Steering(combined(doses))
    # A prompt that comes again gets another reply.
    draws = occurrences([request.tokens for request in requests])
    requests = [replace(each, steering=steering, draw=draw) for each, draw in zip(requests, draws, strict=True)]
    records = {
        index: _local_record(model, sent[index], requests[index], reply)
        for index, reply in _replies(model, requests, progress, memory)
    }
    recorded = settings | {"steer": [dose.described() for dose in doses]}
    return SampleArtifact(
        tag=name_of(model.identity.id) + "_steered" * bool(doses),
        model=model.identity.id,
        records=[records[index] for index in range(len(requests))],
        provenance=Provenance.of(model.identity, recorded, [*sources, *(dose.source for dose in doses)]),
    )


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


def _local_record(model: Model, sent: dict[str, Any], request: Request, reply: Reply) -> Record:
    def described(token: int, logprob: float) -> dict[str, Any]:
        return {"id": token, "token": model.tokenizer.text_of(token), "logprob": logprob}

    return Record(
        text=model.tokenizer.decode(reply.tokens),
        tokens=[
            Token(**described(token, logprob), alternatives=[Candidate(**described(*other)) for other in best.items()])
            for token, logprob, best in zip(reply.tokens, reply.logprobs, reply.alternatives, strict=True)
        ],
        request={"model": model.identity.id, "top_p": 1, "top_k": 0, **sent},
        prompt_ids=list(request.tokens),
        prompt_tokens=len(request.tokens),
        completion_tokens=len(reply.tokens),
        created=int(time.time()),
    )
