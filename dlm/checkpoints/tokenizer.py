"""Text to tokens and back, through the chat template where the model has one."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from dlm.checkpoints import templates
from dlm.checkpoints.spacing import needs_a_space
from dlm.checkpoints.token_bytes import decoded_piece
from dlm.errors import DlmError, summarise
from dlm.messages import Prompt, as_messages, as_request, as_text

# A chat model needs a turn to answer, even where a pair has no prompt.
NEUTRAL_REQUEST = "Say something."
# Tokenizing takes hundreds of bytes a character, so a text far past any context is refused unread.
MAX_CHARACTERS = 2_000_000


@dataclass(frozen=True)
class Passage:
    """A token sequence whose part of interest is `ids[start:]`."""

    ids: Sequence[int]
    start: int = 0


def shared_length(first: Iterable[object], second: Iterable[object]) -> int:
    return sum(1 for _ in takewhile(lambda both: both[0] == both[1], zip(first, second, strict=False)))


@dataclass(frozen=True)
class Tokenizer:
    inner: Any
    """The transformers tokenizer."""
    stop_ids: frozenset[int]
    chat: bool
    template_args: Mapping[str, Any] = field(default_factory=dict)
    keeps_thoughts: bool = False
    """Prompts are rendered as a server renders them, even where an answer is wanted."""
    own_opening: str = ""
    """The mark with which the model starts to think though its template did not ask."""
    joins_words: bool = False
    """A base model's prompt ends in the middle of a word, so no space is put before the reply."""

    @cached_property
    def token_bytes(self) -> list[bytes]:
        """Each id's bytes."""
        names = self.inner.convert_ids_to_tokens(range(max(self.inner.get_vocab().values()) + 1))
        # Ask the decoder: to some SentencePiece vocabularies, Ġ is a letter.
        byte_level = self.inner.convert_tokens_to_string(["a", "Ġ", "a"]) == "a a"
        return [decoded_piece(name or "", byte_level) for name in names]

    @cached_property
    def texts(self) -> list[str]:
        return [piece.decode(errors="replace") for piece in self.token_bytes]

    def bytes_of(self, tokens: Sequence[int]) -> bytes:
        return b"".join(self.token_bytes[token] for token in tokens if token < len(self.token_bytes))

    def text_of(self, token: int) -> str | None:
        """None for an id that only pads the model's output layer."""
        return self.texts[token] if token < len(self.texts) else None

    def render(self, prompt: Prompt, **template_options: Any) -> str:
        """The text that the model sees before its reply."""
        if not self.chat:
            return as_text(prompt)
        options = {**self.template_args, **as_request(prompt), **template_options}
        messages = [templates.with_arguments_decoded(message) for message in options.pop("messages")]
        options.setdefault("add_generation_prompt", not options.get("continue_final_message"))
        template = self.inner.get_chat_template(options.get("chat_template"), options.get("tools"))
        options["chat_template"] = templates.on_a_fixed_date(template, options)
        try:
            return str(self.inner.apply_chat_template(messages, **options | {"tokenize": False}))
        except Exception as error:  # A template is a program, and raises what it likes.
            raise DlmError(
                f"the chat template refused a prompt ({summarise(error)})", "Change the prompt, or pass --raw"
            ) from error

    def render_for_answer(self, prompt: Prompt) -> str:
        """As `render`, but what follows is the answer and not a thought, unless the template's arguments want one."""
        if not self.chat or self._asked_to_think:
            return self.render(prompt)
        return templates.past_thinking(self.render(prompt, **templates.THINKING_OFF) + self.own_opening)

    @property
    def recorded_args(self) -> dict[str, Any]:
        """What a record must hold for its prompt to be rendered again."""
        dated = self.chat and templates.CLOCK in str(self.inner.chat_template)
        return ({templates.DATE_ARGUMENT: templates.FIXED_DATE} if dated else {}) | dict(self.template_args)

    @property
    def settings(self) -> dict[str, Any]:
        """For an artifact's provenance."""
        return {"chat_template": self.chat, "template_args": self.recorded_args}

    def encode_text(self, text: str, *, start_token: bool = True) -> list[int]:
        if len(text) > MAX_CHARACTERS:
            raise DlmError(f"a text has more than {MAX_CHARACTERS:,} characters", "Shorten it")
        return list(self.inner.encode(text, add_special_tokens=start_token, verbose=False))

    def encode_prompt(self, prompt: Prompt, *, may_think: bool = True) -> list[int]:
        text = self.render(prompt) if may_think else self.render_for_answer(prompt)
        return self._encode_rendered(text) or [self._opener()]

    def joined(self, prompt: Prompt, reply: str) -> str:
        prefix = self.render_for_answer(prompt or (NEUTRAL_REQUEST if self.chat else ""))
        return prefix + " " * self.puts_a_space(prefix, reply) + reply

    def puts_a_space(self, prompt: Prompt, reply: str) -> bool:
        return not (self.chat or self.joins_words) and needs_a_space(as_text(prompt), reply)

    def encode_reply(self, prompt: Prompt, reply: str) -> Passage:
        """The prompt and the reply's own tokens, with no end-of-turn marker."""
        ids = self._encode_rendered(self.joined(prompt, reply))
        start = shared_length(self._encode_rendered(self.joined(prompt, "")), ids)
        # Position 0 is an attention sink, whose state says nothing of the token there.
        return Passage(ids, start) if start else Passage([self._opener(), *ids], 1)

    def encode_example(self, prompt: Prompt, reply: str) -> Passage:
        """As `encode_reply`, for preference data, whose texts may be padded or already hold a template.

        With no reply, the part of interest is the last token before one.
        """
        passage = self._encode_example(prompt, reply)
        return passage if reply.strip() else Passage(passage.ids, len(passage.ids) - 1)

    def _encode_example(self, prompt: Prompt, reply: str) -> Passage:
        if not self.chat:
            return self.encode_reply(prompt, reply.rstrip())
        if isinstance(prompt, str) and (prompt or reply).startswith(self._markers):
            return replace(self, chat=False).encode_reply(prompt.removeprefix(self.added_start), reply)
        reply = reply.strip()
        if self.can_think and not self._asked_to_think:
            reply = templates.answer_of(reply)
        return self.encode_reply(prompt.strip() if isinstance(prompt, str) else prompt, reply)

    def instructed(self, prompt: Prompt, instruction: str) -> list[dict[str, Any]]:
        """The prompt under a system prompt, or after it in the same turn where the template has no such role."""
        messages = [dict(message) for message in as_messages(prompt)]
        led = [{"role": "system", "content": instruction}, *messages]
        with suppress(DlmError):
            if messages[0]["role"] != "system" and instruction in self.render(led):
                return led
        return [messages[0] | {"content": f"{instruction}\n\n{messages[0]['content']}"}, *messages[1:]]

    @cached_property
    def end_of_turn(self) -> tuple[int, ...]:
        """The token with which the template closes a reply, if there is one."""
        if not self.chat:
            return ()
        turns = [*as_messages(NEUTRAL_REQUEST), {"role": "assistant", "content": "Hello."}]
        ids = self._encode_rendered(self.render(turns, add_generation_prompt=False))
        return tuple(token for token in ids if token in self.stop_ids)[-1:]

    @cached_property
    def can_think(self) -> bool:
        return self.chat and any(closing in str(self.inner.chat_template) for closing in templates.THOUGHTS.values())

    @property
    def _asked_to_think(self) -> bool:
        return self.keeps_thoughts or any(self.template_args.get(switch) for switch in templates.THINKING_OFF)

    @cached_property
    def _markers(self) -> tuple[str, ...]:
        return tuple(token.content for token in self.inner.added_tokens_decoder.values() if token.special)

    @cached_property
    def added_start(self) -> str:
        return str(self.inner.decode(self.encode_text("")))

    def decode(self, ids: Sequence[int]) -> str:
        kept = [token for token in ids if token not in self.stop_ids]
        return str(self.inner.decode(kept, clean_up_tokenization_spaces=False))

    def _encode_rendered(self, text: str) -> list[int]:
        # A template writes its own start token, and the tokenizer would add a second.
        return self.encode_text(text, start_token=not self.chat)

    def _opener(self) -> int:
        known = (self.inner.bos_token_id, self.inner.eos_token_id, *self.encode_text("\n"))
        return next(token for token in known if token is not None)
