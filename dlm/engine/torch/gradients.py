"""Probabilities of tokens and their gradients, for decoder-only and encoder-decoder models, on PyTorch."""

import inspect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from dlm.datatypes import Floats
from dlm.engine.adapted import attach
from dlm.engine.placement import Placement
from dlm.engine.sampler import even_slices
from dlm.engine.steered import steered
from dlm.engine.torch.blocks import find_blocks, hook
from dlm.engine.torch.loading import load_module
from dlm.engine.torch.ops import TorchOps
from dlm.errors import DlmError

POSITIONS_AT_ONCE = 256
# Backward passes that share one forward pass. Fewer would repeat it; more would run past where most prefixes end.
OBJECTIVES_AT_ONCE, BACKWARD_TOKENS = 7, 1024


class GradientModel:
    def __init__(self, placement: Placement, baseline_id: int) -> None:
        self._baseline_id = baseline_id
        self.translates = bool(placement.checkpoint.config.get("is_encoder_decoder"))
        # Plain attention is the one whose backward passes can be batched.
        self.module = load_module(placement, attn_implementation="eager")
        if adapter := placement.checkpoint.adapter:
            attach(adapter, [*find_blocks(self.module)], TorchOps(self.module.device), hook)
        self._slices_logits = "logits_to_keep" in inspect.signature(self.module.forward).parameters
        parts = [self.module.get_encoder(), self.module.get_decoder()] if self.translates else [self.module]
        self._tables = [part.get_input_embeddings() for part in parts]
        # A pair's two texts are asked about twice: for their steps, and for their words.
        self._recent: dict[Hashable, dict[tuple[int, int], float]] = {}

    @contextmanager
    def steered(self, shifts: Mapping[int, Floats]) -> Iterator[None]:
        plain, self._recent = self._recent, {}
        try:
            with steered(self.module, shifts):
                yield
        finally:
            self._recent = plain

    @torch.no_grad()
    def embeddings(self, source: Sequence[int], ids: Sequence[int]) -> tuple[Floats, Floats]:
        return self._embed(source, ids).float().numpy(force=True), self._baseline.float().numpy(force=True)

    def logprobs(self, source: Sequence[int], ids: Sequence[int], asked: Sequence[tuple[int, int]]) -> Floats:
        text = tuple(source), tuple(ids)
        known = self._recent.get(text, {})
        if not all(each in known for each in asked):
            # The text's own tokens come with the same pass.
            wanted = [*asked, *((index, ids[index]) for index in range(min(asked)[0], len(ids)))]
            known = dict(zip(wanted, self.logprobs_along(source, ids, wanted, [1.0])[0], strict=True))
            self._recent = dict([*self._recent.items()][-1:]) | {text: known}
        return np.array([known[each] for each in asked])

    @torch.no_grad()
    def logprobs_along(
        self, source: Sequence[int], ids: Sequence[int], asked: Sequence[tuple[int, int]], shares: Sequence[float]
    ) -> Floats:
        indices, tokens = np.array(asked).T
        found, needed = np.empty((len(shares), len(asked))), np.unique(indices)
        for rows in even_slices(len(shares), max(1, POSITIONS_AT_ONCE // (len(source) + len(ids)))):
            inputs = self._inputs(source, ids, shares[rows])
            for part in (needed[some] for some in even_slices(len(needed), POSITIONS_AT_ONCE)):
                logprobs = self._logits(source, ids, inputs, part.tolist()).log_softmax(-1)
                here = np.isin(indices, part)
                found[rows, here] = logprobs[:, np.searchsorted(part, indices[here]), tokens[here]].numpy(force=True)
        if not np.isfinite(found).all():
            raise DlmError("the model gave non-finite probabilities", "Try --dtype float32, and check the weights")
        return found

    def gradients(
        self,
        source: Sequence[int],
        ids: Sequence[int],
        objectives: Sequence[tuple[int, int, int | None]],
        shares: Sequence[float],
    ) -> Floats:
        room = max(1, BACKWARD_TOKENS // (len(source) + len(ids)))
        # A batch of shares fills the processor by itself, and each objective then needs only its own prefix.
        size = max(1, min(OBJECTIVES_AT_ONCE // len(shares), room))
        found = []
        for rows in even_slices(len(shares), max(room // size, 1)):
            inputs = self._inputs(source, ids, shares[rows]).requires_grad_()
            groups = [objectives[some] for some in even_slices(len(objectives), size)]
            found.append(torch.cat([self._gradients(source, ids, inputs, group) for group in groups]).transpose(0, 1))
        return torch.cat(found).float().numpy(force=True)

    def _gradients(
        self, source: Sequence[int], ids: Sequence[int], inputs: Any, objectives: Sequence[tuple[int, int, int | None]]
    ) -> torch.Tensor:
        probabilities = self._logits(source, ids, inputs, [index for index, _, _ in objectives]).softmax(-1).sum(0)
        scores = torch.stack(
            [
                row[token] - (0 if other is None else row[other])
                for row, (_, token, other) in zip(probabilities, objectives, strict=True)
            ]
        )
        each_alone = torch.eye(len(scores), device=scores.device)
        found: torch.Tensor = torch.autograd.grad(scores, inputs, each_alone, is_grads_batched=True)[0]
        return found

    @property
    def _baseline(self) -> torch.Tensor:
        """A real token. From zero, normalising layers would put sharp spikes at the very start of the path."""
        embedding: torch.Tensor = self._tables[-1](self._tensor([self._baseline_id]))[0, 0]
        return embedding

    def _embed(self, source: Sequence[int], ids: Sequence[int]) -> torch.Tensor:
        parts = [source, ids] if self.translates else [ids]
        return torch.cat([table(self._tensor(part))[0] for table, part in zip(self._tables, parts, strict=True)])

    def _inputs(self, source: Sequence[int], ids: Sequence[int], shares: Sequence[float]) -> torch.Tensor:
        inputs = self._embed(source, ids)
        return torch.stack([inputs if share == 1 else self._baseline.lerp(inputs, share) for share in shares])

    def _logits(self, source: Sequence[int], ids: Sequence[int], inputs: torch.Tensor, indices: list[int]) -> Any:
        """`[rows, indices, vocabulary]`, from a pass that ends at the last token needed."""
        end, before = max(indices), self._tensor([index - 1 for index in indices])[0]
        parts = [inputs[:, : len(source)]] * self.translates + [inputs[:, len(source) : len(source) + end]]
        given = {"input_ids": source, "decoder_input_ids": ids[:end]} if self.translates else {"input_ids": ids[:end]}
        rows = {name: self._tensor(tokens).expand(len(inputs), -1).contiguous() for name, tokens in given.items()}
        with _embedded_as(self._tables, parts):
            if self._slices_logits:
                return self.module(**rows, use_cache=False, logits_to_keep=before).logits.float()
            return self.module(**rows, use_cache=False).logits[:, before].float()

    def _tensor(self, ids: Sequence[int]) -> torch.Tensor:
        return torch.tensor([list(ids)], device=self.module.device)


@contextmanager
def _embedded_as(tables: Sequence[Any], parts: Sequence[torch.Tensor]) -> Iterator[None]:
    """Replace what the tables look up, in turn. Unlike `inputs_embeds`, this keeps any scaling that follows."""
    waiting = iter(parts)
    hooks = [table.register_forward_hook(lambda *_: next(waiting)) for table in set(tables)]
    try:
        yield
    finally:
        for handle in hooks:
            handle.remove()
