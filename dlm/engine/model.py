"""A loaded model, and how one is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dlm.checkpoints.tokenizer import Tokenizer
from dlm.datatypes import Identity
from dlm.engine.backend import Backend
from dlm.errors import DlmError
from dlm.messages import Prompt


@dataclass(frozen=True)
class Runtime:
    """How to run a model. What is left out is chosen for the hardware."""

    backend: str | None = None
    device: str | None = None
    dtype: str | None = None
    raw: bool = False
    trust_remote_code: bool = False
    weight_bits: int | None = None
    """Round the blocks' weights to this many bits, to measure what quantising does."""
    weight_dtype: str | None = None
    """Hold the weights in this dtype, though the arithmetic is in float32."""
    template_args: Mapping[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    vocabulary: int
    context: int | None
    cached_width: int
    """Of one block's keys and values for one token."""
    item_size: int
    state_bytes: int = 0
    """What a text's cache takes however short it is. Recurrent layers make that tens of megabytes."""

    def token_bytes(self, blocks: int, states: int) -> int:
        """What a token takes in the caches of some blocks, with its output at some layers."""
        return (blocks * self.cached_width + states * self.width) * self.item_size


@dataclass(frozen=True)
class Model:
    backend: Backend
    tokenizer: Tokenizer
    identity: Identity
    shape: Shape
    runtime: Runtime
    """As it was asked for, so that the judges of this model's replies can follow it."""
    name: str
    """As it was given to `load_model`."""
    settings_hash: str
    """Of the configuration, the tokenizer and the template."""
    packs: bool = True
    """Whether rows may stand at their own positions. Otherwise they go in lockstep."""
    forks: bool = True
    """Whether rows may share the blocks below a steered layer and part there."""
    chunks: bool = True
    """Whether its cache can be continued by several tokens at once."""

    @property
    def reduced_rows(self) -> int:
        return max(self.backend.capacity.reduced_logits // self.shape.vocabulary, 1)

    @property
    def signature(self) -> list[Any]:
        """All of it that decides a result, as JSON."""
        return [self.identity.model_dump(), self.settings_hash]

    def require_layer(self, layer: int) -> None:
        if not 0 <= layer < self.shape.layers:
            raise DlmError(f"{self.identity.id} has no layer {layer}", f"Choose one from 0 to {self.shape.layers - 1}")

    def require_room(self, tokens: int, what: str) -> None:
        if self.shape.context is not None and tokens > self.shape.context:
            raise DlmError(
                f"{what} needs {tokens} tokens, and the context of {self.identity.id} holds {self.shape.context}",
                "Shorten it, or use a model with a longer context",
            )

    def encode_prompts(
        self, prompts: Mapping[str, Prompt], max_tokens: int, *, may_think: bool = False
    ) -> tuple[tuple[int, ...], ...]:
        """Prompts, each under a name for messages, with room for a reply: the answer itself, unless it `may_think`."""
        if not prompts:
            raise DlmError("there are no prompts", "Give at least one")
        encoded = []
        for place, prompt in prompts.items():
            try:
                encoded.append(ids := tuple(self.tokenizer.encode_prompt(prompt, may_think=may_think)))
                self.require_room(len(ids) + max_tokens, f"the prompt with its {max_tokens}-token reply")
            except DlmError as error:
                raise error.at(place) from error
        return tuple(encoded)

    def non_finite(self) -> DlmError:
        in_full = self.identity.dtype == "float32"
        return DlmError(
            f"{self.identity.id} gave non-finite activations in {self.identity.dtype}",
            "Check the weights for damage, and lower any strength" if in_full else "Try --dtype float32",
        )
