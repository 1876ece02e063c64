"""A conversation with a model, whose steering can change from turn to turn."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from dlm.engine.adapted import adapted
from dlm.engine.generation import stream
from dlm.engine.request import Request, Sampling, Steering
from dlm.errors import DlmError
from dlm.messages import Message
from dlm.steering.jobs.adapters import AdapterFile
from dlm.steering.jobs.vectors import Dose, VectorFile, adapters_of, combined
from dlm.steering.jobs.workbench import Workbench


@dataclass
class Chat:
    bench: Workbench
    files: Sequence[VectorFile | AdapterFile] = ()
    system: str | None = None
    max_tokens: int = 512
    temperature: float = 0.7
    seed: int = 0
    layer: int | None = None
    allow_other_model: bool = False
    turns: list[Message] = field(default_factory=list, init=False)
    doses: list[Dose] = field(default_factory=list, init=False)
    _draw: int = field(default=0, init=False)

    def steer(self, kappa: float | None = None) -> None:
        """At this strength from now on, or at the files' own."""
        if kappa is not None and not self.files:
            raise DlmError("there is no vector to give a strength", "Start again with --steer FILE")
        self.doses = [file.dose(kappa, self.layer, self.bench, self.allow_other_model) for file in self.files]

    def say(self, text: str) -> Iterator[str]:
        """The reply, piece by piece."""
        self._draw = 0
        return self._reply([*self.turns, {"role": "user", "content": text}])

    def again(self, kappa: float | None = None) -> Iterator[str]:
        """Another reply to the last turn. A new strength keeps the random numbers, so that only it differs."""
        if not self.turns:
            raise DlmError("nothing has been said yet", "Type a message first")
        if kappa is None:
            self._draw += 1
        else:
            self.steer(kappa)
        return self._reply(self.turns[:-1])

    def _reply(self, turns: list[Message]) -> Iterator[str]:
        model = adapted(self.bench.model, adapters_of(self.doses))
        prompt = [{"role": "system", "content": self.system}, *turns] if self.system else turns
        [ids] = model.encode_prompts({"the conversation": prompt}, 1, may_think=True)
        room = min(self.max_tokens, model.shape.context - len(ids)) if model.shape.context else self.max_tokens
        request = Request(ids, Sampling(room, self.temperature, self.seed), Steering(combined(self.doses)), self._draw)
        decoder, answer, shown = (
            codecs.getincrementaldecoder("utf-8")("replace"),
            {"role": "assistant", "content": ""},
            0,
        )
        self.turns = [*turns, answer]
        for _, reply in stream(model, [request]):
            fresh = [token for token in reply.tokens[shown:] if token not in model.tokenizer.stop_ids]
            piece, shown = decoder.decode(model.tokenizer.bytes_of(fresh), reply.finished), len(reply.tokens)
            answer["content"] += piece
            yield piece
