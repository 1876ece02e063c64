"""The model, or the tokenizer alone, behind a contrast."""

import gc
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from dlm.alignment.contrast import TextPair
from dlm.alignment.tokens import Side, decoder_side, translation_side
from dlm.checkpoints.checkpoint import Checkpoint, find_model
from dlm.checkpoints.loading import loading
from dlm.checkpoints.templates import answer_of, opening_of
from dlm.checkpoints.tokenizer import Tokenizer
from dlm.datatypes import Identity
from dlm.engine.loading import load_model, tokenizer_for
from dlm.engine.model import Runtime
from dlm.engine.placement import Placement
from dlm.errors import DlmError
from dlm.messages import Prompt, as_text
from dlm.steering.jobs.vectors import Dose, VectorFile
from dlm.steering.jobs.workbench import Workbench

if TYPE_CHECKING:
    from dlm.engine.torch.gradients import GradientModel

# In nats. `a part` and `apart` may both be likely, and then the space stays.
CLEARLY_LIKELIER = 4


@dataclass
class Explainer:
    name: str
    runtime: Runtime = field(default_factory=Runtime)
    source_language: str | None = None
    target_language: str | None = None
    weights: bool = True

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return find_model(self.name, weights=self.weights, code=self.runtime.trust_remote_code)

    @property
    def identity(self) -> Identity | None:
        return self._placement.identity("torch") if self.weights else None

    @cached_property
    def _placement(self) -> Placement:
        from dlm.engine.torch.loading import placed_finely

        return placed_finely(self.checkpoint, self.runtime)

    @cached_property
    def model(self) -> "GradientModel | None":
        from dlm.engine.torch.gradients import GradientModel

        if not self.weights:
            return None
        inner = self.tokenizer.inner
        baseline = next(
            each for each in (inner.unk_token_id, inner.pad_token_id, inner.eos_token_id, 0) if each is not None
        )
        with loading(self.name):
            return GradientModel(self._placement, baseline)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        with loading(self.name):
            tokenizer = tokenizer_for(self.checkpoint, self.runtime)
        inner, codes = tokenizer.inner, (self.source_language, self.target_language)
        if not hasattr(inner, "set_tgt_lang_special_tokens"):
            if any(codes):
                raise DlmError(f"{self.name} takes no language codes", "Leave them out")
            return tokenizer
        known = getattr(inner, "lang_code_to_id", None) or inner.get_vocab()
        if not all(code in known for code in codes):
            raise DlmError(
                f"{self.name} needs two of its own language codes",
                "Pass --source-lang and --target-lang, such as eng_Latn for NLLB or en_XX for mBART",
            )
        inner.src_lang, inner.tgt_lang = codes
        return tokenizer

    def doses(
        self, vectors: Sequence[VectorFile], kappa: float | None, layer: int | None, allow_other_model: bool
    ) -> list[Dose]:
        """Checked on the steering back end, which proves that this architecture can be hooked."""
        bench = Workbench(load_model(self.name, self.runtime))
        doses = [vector.dose(kappa, layer, bench, allow_other_model) for vector in vectors]
        del bench
        gc.collect()
        return doses

    def continues_prompt(self, pair: TextPair) -> bool:
        return not self.checkpoint.config.get("is_encoder_decoder") and (pair.raw or not self.tokenizer.chat)

    def _tokenizer_for(self, pair: TextPair) -> Tokenizer:
        """Recorded replies, and texts that hold a thought, follow the prompt that a server would render."""
        thinks = any(opening_of(text) or answer_of(text) != text for text in (pair.target, pair.contrast))
        return replace(
            self.tokenizer,
            chat=not self.continues_prompt(pair),
            template_args={**(pair.template_args or {}), **self.tokenizer.template_args},
            keeps_thoughts=thinks or pair.template_args is not None,
        )

    def sides(self, pair: TextPair) -> tuple[Side, Side]:
        """Scored from the same place, though one text may share a token with the end of the prompt."""
        target, contrast = self.side(pair, pair.target), self.side(pair, pair.contrast)
        start = min(target.start, contrast.start)
        return replace(target, start=start), replace(contrast, start=start)

    def _finishes_a_word(self, tokenizer: Tokenizer, prompt: Prompt, text: str) -> bool:
        """As `able` does after `unbeliev`. Spelling cannot tell that from a new word, so the model is asked."""
        last, first = re.search(r"\w+\Z", as_text(prompt)[-100:]), re.match(r"\w+", text)
        if not (self.weights and last and first):
            return False
        joined, apart = (replace(tokenizer, joins_words=j).encode_reply(prompt, first[0]) for j in (True, False))
        is_one_token = len(tokenizer.encode_text(f" {last[0]}", start_token=False)) == 1
        if (is_one_token and joined.start == apart.start) or not self.model:
            return False
        start = min(joined.start, apart.start)
        together, spaced = (
            self.model.logprobs((), each.ids, [*enumerate(each.ids)][start:]).sum() for each in (joined, apart)
        )
        return bool(together - spaced > CLEARLY_LIKELIER)

    def side(self, pair: TextPair, text: str) -> Side:
        config = self.checkpoint.config.get("text_config", {}) | self.checkpoint.config
        if config.get("is_encoder_decoder"):
            side = translation_side(self.tokenizer, pair.prompt, text, config.get("decoder_start_token_id"))
        else:
            tokenizer = self._tokenizer_for(pair)
            side = decoder_side(tokenizer, pair.prompt, text)
        if not side.scored:
            raise DlmError("a text has no token that the model knows", "Remove the pair")
        context = config.get("max_position_embeddings") or (
            config.get("model_type") != "t5" and config.get("n_positions")
        )
        if self.weights and context and (length := max(len(side.ids), len(side.source_ids))) > context:
            raise DlmError(f"the text needs {length} tokens, and the context holds {context}", "Shorten it")
        if side.added_space and self._finishes_a_word(tokenizer, pair.prompt, text):
            return decoder_side(replace(tokenizer, joins_words=True), pair.prompt, text)
        return side
