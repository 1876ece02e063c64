"""Text to tokens and back, through the chat template where the model has one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from dlm.errors import DlmError, summarise

Prompt = str | Sequence[Mapping[str, Any]]
"""One user message, or a conversation in OpenAI's form."""

# A chat model needs a turn to answer, even where a pair has no prompt.
NEUTRAL_REQUEST = "Say something."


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

    def render(self, prompt: Prompt) -> str:
        """The text that the model sees before its reply."""
        if isinstance(prompt, str) and not self.chat:
            return prompt
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        if not self.chat:
            return "\n\n".join(message["content"] for message in messages)
        try:
            return str(self.inner.apply_chat_template(messages, tokenize=False, add_generation_prompt=True))
        except Exception as error:  # A template is a program, and raises what it likes.
            raise DlmError(
                f"the chat template refused a prompt ({summarise(error)})", "Change the prompt, or pass --raw"
            ) from error

    def encode_text(self, text: str, *, start_token: bool = True) -> list[int]:
        return list(self.inner.encode(text, add_special_tokens=start_token, verbose=False))

    def encode_prompt(self, prompt: Prompt) -> list[int]:
        return self._encode_rendered(self.render(prompt)) or [self._opener()]

    def encode_reply(self, prompt: Prompt, reply: str) -> Passage:
        """The prompt and the reply's own tokens, with no end-of-turn marker."""
        prefix = self.render(prompt or (NEUTRAL_REQUEST if self.chat else ""))
        runs_together = not self.chat and prefix[-1:].strip() and reply[:1].strip()
        ids = self._encode_rendered(prefix + (" " if runs_together else "") + reply)
        start = shared_length(self._encode_rendered(prefix), ids)
        # Position 0 is an attention sink, whose state says nothing of the token there.
        return Passage(ids, start) if start else Passage([self._opener(), *ids], 1)

    def decode(self, ids: Sequence[int]) -> str:
        kept = [token for token in ids if token not in self.stop_ids]
        return str(self.inner.decode(kept, clean_up_tokenization_spaces=False))

    def _encode_rendered(self, text: str) -> list[int]:
        # A template writes its own start token, and the tokenizer would add a second.
        return self.encode_text(text, start_token=not self.chat)

    def _opener(self) -> int:
        known = (self.inner.bos_token_id, self.inner.eos_token_id, *self.encode_text("\n"))
        return next(token for token in known if token is not None)
