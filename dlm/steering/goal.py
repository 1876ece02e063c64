"""The change that a vector is meant to make."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from dlm.datatypes import Progress
from dlm.engine.model import Model
from dlm.errors import DlmError
from dlm.messages import Prompt
from dlm.steering.damage import DamageMeter, Prompts
from dlm.steering.judge import Judge


@dataclass(frozen=True)
class Goal:
    """The change that is wanted, and so is no damage."""

    judge: Judge | None = None
    instruction: str | None = None
    """A system prompt that asks for it."""
    relevance_kept: float | None = None
    shortens: bool = False

    def meter(self, model: Model, prompts: Mapping[str, Prompt], max_tokens: int, progress: Progress) -> DamageMeter:
        encoded = model.encode_prompts(prompts, max_tokens)
        instructed: Prompts = ()
        if self.instruction:
            asked = {place: model.tokenizer.instructed(prompt, self.instruction) for place, prompt in prompts.items()}
            # The vector is worth measuring even where the instruction leaves a prompt no room.
            with suppress(DlmError):
                instructed = model.encode_prompts(asked, max_tokens)
        return DamageMeter(model, encoded, instructed, self.relevance_kept, self.shortens, progress)
