"""A trusted endpoint as the reference, by the cheapest route that it really supports."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dlm.datatypes import Progress
from dlm.endpoints.address import CHAT, COMPLETIONS
from dlm.endpoints.dialects import RejectedError
from dlm.endpoints.endpoint import Endpoint
from dlm.endpoints.records import Record, Token
from dlm.endpoints.replies import parse_reply, parse_tokens
from dlm.endpoints.token_spans import unmarked
from dlm.errors import DlmError
from dlm.verification.reference import Expectation
from dlm.verification.replay import Replay, replay
from dlm.verification.vocabulary import Vocabulary

ALTERNATIVES = 20
POSITIONS = 20
# At temperature 0 every server reports raw log-probabilities.
ONE_TOKEN = {"max_tokens": 1, "temperature": 0}
PREFILL_TRIAL = {"messages": [{"role": "user", "content": "Describe a quiet street at dawn."}], "temperature": 0}


@dataclass
class RemoteReference:
    endpoint: Endpoint
    vocabulary: Vocabulary | None
    positions: int = POSITIONS
    seed: int = 0
    route: str | None = None
    """`echo` scores a reply in one request; `ids`, `text` and `prefill` take one for each position."""
    _takes_ids: bool = True
    _stride: int = 1

    @property
    def signature(self) -> Any:
        return [self.endpoint.client.address.base, self.endpoint.model, self.positions, self.seed]

    def require_room(self, replay: Replay) -> None:
        """Only the server knows its context."""

    def expect(self, replays: Sequence[Replay], progress: Progress) -> Iterator[tuple[int, list[Expectation]]]:
        written = [index for index, each in enumerate(replays) if each.steps]
        if written and self.route is None:
            self.route = self._choose_route(replays[written[0]])
        if self.route == "echo":
            scored = self.endpoint.each(
                lambda index: self._echo(replays[index]), written, lambda done: progress("Scoring", done, len(written))
            )
            yield from ((index, found) for index, found in zip(written, scored, strict=True) if found)
            written = [index for index, found in zip(written, scored, strict=True) if not found]
        asked = [(index, step) for index in written for step in self._steps(index, replays[index])]
        answers = self.endpoint.each(
            lambda where: self._next(replays[where[0]], where[1]), asked, lambda n: progress("Asking", n, len(asked))
        )
        found: dict[int, list[Expectation]] = {index: [] for index in written}
        for (index, _), answer in zip(asked, answers, strict=True):
            found[index] += [answer] if answer else []
        if asked and not any(answers) and self.route != "echo":
            raise DlmError(
                "the verifier returns no log-probabilities, or counts the prompts' tokens differently",
                "Check --tokenizer, or use another verifier or local weights",
            )
        yield from found.items()

    def _choose_route(self, first: Replay) -> str:
        if self.vocabulary is None:
            if first.record.request.get("messages"):
                self._prove_prefill()
            return "prefill" if first.record.request.get("messages") else "text"
        if self._is_mlx_lm():
            # It takes only text, and dies of a prompt that is exactly an earlier one plus the token written then.
            self._takes_ids, self._stride = False, 2
            return "text"
        for takes_ids in (True, False):
            self._takes_ids = takes_ids
            with suppress(RejectedError):
                if self._echo(first):
                    return "echo"
            with suppress(RejectedError):
                self._complete({"prompt": self._prompt(first, 0)})
                return "ids" if self._takes_ids else "text"
        self._complete({"prompt": self._prompt(first, 0)})
        return "text"

    def _is_mlx_lm(self) -> bool:
        """It alone gives alternatives with ids and texts, and no bytes."""
        with suppress(RejectedError):
            tokens = self._complete({"prompt": "Once upon a"}).tokens
            best = [token.alternatives[0] for token in tokens if token.bytes is None and token.alternatives]
            return any(each.id is not None and each.token is not None for each in best)
        return False

    def _steps(self, index: int, replay: Replay) -> list[int]:
        """Positions that have log-probabilities come first. In rising order, a server's prompt cache helps."""
        usable = [step for step in range(0, len(replay.steps), self._stride) if self._can_ask(replay, step)]
        reported = [step for step in usable if (token := replay.steps[step].reported) and token.logprob is not None]
        chosen = np.random.default_rng([self.seed, index]).permutation(reported or usable)[: self.positions]
        return sorted(chosen.tolist())

    def _can_ask(self, replay: Replay, step: int) -> bool:
        if self.vocabulary and self._takes_ids:
            return True
        # Text that ends in white space or in part of a character is trimmed, refused or split another way.
        last = self._written(replay, step)[-1:]
        return not last.isspace() and last != "\ufffd"

    def _written(self, replay: Replay, steps: int) -> str:
        if self.vocabulary is None:
            return "".join(step.text for step in replay.steps[:steps])
        start = len(replay.prompt_ids or [])
        return self.vocabulary.decode(replay.ids[start : start + steps]) or ""

    def _prompt(self, replay: Replay, steps: int) -> str | list[int]:
        if self.vocabulary and self._takes_ids:
            return replay.ids[: len(replay.prompt_ids or []) + steps]
        # Given text, a server adds the model's start token itself.
        start = self.vocabulary and self.vocabulary.decode(self.vocabulary.encode("", start_token=True))
        return str(replay.prompt_text or replay.record.prompt).removeprefix(start or "") + self._written(replay, steps)

    def _complete(self, wanted: dict[str, Any], route: str = COMPLETIONS) -> Record:
        return self.endpoint.ask(route, ONE_TOKEN | wanted, lambda sent, reply: parse_reply(sent, reply)[0])

    def _next(self, replay: Replay, step: int) -> Expectation | None:
        if self.route == "prefill":
            answer = self._complete(_prefilled(replay.record, self._written(replay, step)), CHAT)
        else:
            answer = self._complete({"prompt": self._prompt(replay, step)})
            if replay.prompt_ids and answer.prompt_tokens not in (None, 0, len(replay.prompt_ids) + step):
                return None  # The verifier split the text differently, so this is another context.
        return _expectation(step, answer.tokens[0]) if answer.tokens and answer.tokens[0].alternatives else None

    def _echo(self, replay: Replay) -> list[Expectation]:
        def read(sent: dict[str, Any], reply: dict[str, Any]) -> list[Token]:
            with suppress(AttributeError, IndexError, KeyError, TypeError, ValueError):
                return parse_tokens((reply.get("prompt") or reply["choices"])[0].get("logprobs"))
            return []

        wanted = ONE_TOKEN | {"prompt": self._prompt(replay, len(replay.steps)), "echo": True}
        entries = self.endpoint.ask(COMPLETIONS, wanted, read)
        # Some servers accept `echo` and score only the new token.
        if len(entries) - len(replay.ids) not in (0, 1) or len(entries) < 2:
            return []
        entries = entries[len(replay.prompt_ids or []) : len(replay.ids)]
        if not self._takes_ids and not self._spells(entries, replay):
            return []
        return [replace(_expectation(step, entry), emitted=entry.logprob) for step, entry in enumerate(entries)]

    def _spells(self, entries: Sequence[Token], replay: Replay) -> bool:
        """A server may split a text its own way, or add a token, and then every value is out of step."""
        written = [self.vocabulary and self.vocabulary.decode([step.id or 0]) for step in replay.steps]
        same = sum(unmarked(entry.token or "") == text for entry, text in zip(entries, written, strict=False))
        return same >= 0.9 * len(written)

    def _prove_prefill(self) -> None:
        """A server that starts a new turn after the prefix would make an honest provider look wrong."""
        own = replay(self._complete(PREFILL_TRIAL | {"max_tokens": 10}, CHAT), None)
        steps = [step for step in range(2, len(own.steps)) if self._can_ask(own, step)][-3:]
        agreed = 0
        for step in steps:
            with suppress(RejectedError):
                answer = self._complete(_prefilled(own.record, self._written(own, step)), CHAT)
                agreed += bool(answer.tokens) and answer.tokens[0].token == own.steps[step].text
        if agreed < 2:
            raise DlmError(
                "the verifier neither shows its template nor continues an assistant's message",
                "Pass --tokenizer with the model's Hub id or folder; its weights are not needed",
            )


def _prefilled(record: Record, written: str) -> dict[str, Any]:
    if not written:
        return {"messages": record.prompt} | record.template_fields
    messages = [*record.prompt, {"role": "assistant", "content": written}]
    return record.template_fields | {
        "messages": messages,
        "continue_final_message": True,
        "add_generation_prompt": False,
    }


def _expectation(step: int, entry: Token) -> Expectation:
    # An echoed token is added to the list wherever it ranks, and must not pass for the list's lower end.
    best = sorted(entry.alternatives, key=lambda other: -(other.logprob or 0))
    if len(best) > 1 and best[-1].token == entry.token and best[-1].logprob == entry.logprob:
        best.pop()
    texts = [other.token for other in best]
    return Expectation(step, np.array([other.logprob for other in best]), [other.id for other in best], texts)
