"""The middle layers of a sentence encoder, as vectors for each piece of each word."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from transformers import AutoModel

from dlm.checkpoints.checkpoint import find_checkpoint
from dlm.checkpoints.loading import load_tokenizer, loading
from dlm.datatypes import Floats, Ints
from dlm.engine.model import Runtime
from dlm.engine.torch.blocks import find_blocks
from dlm.engine.torch.loading import load_module, placed_finely
from dlm.errors import DlmError

# Of the hidden states that are left: 4, 6 and 8 in an encoder of 12 blocks.
LAYERS = slice(-5, None, 2)
WINDOW_OVERLAP = 64
BATCH_PIECES = 1280
MAX_PIECES = 8000


class WordEncoder:
    """It loads when first asked for a vector."""

    def __init__(self, name: str, device: str | None = None, dtype: str | None = None) -> None:
        self.name, self._runtime = name, Runtime(device=device, dtype=dtype)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        placement = placed_finely(find_checkpoint(self.name), self._runtime)
        dtype = (
            "bfloat16" if not self._runtime.dtype and "bfloat16" in placement.hardware.fast_dtypes else placement.dtype
        )
        with loading(self.name):
            tokenizer = load_tokenizer(placement.checkpoint, trust_remote_code=False).inner
            module = load_module(replace(placement, dtype=placement.checkpoint.stored_dtype), AutoModel)
        if module.config.is_encoder_decoder or not tokenizer.is_fast or tokenizer.pad_token is None:
            raise DlmError(f"{self.name} is not an encoder with a fast, padding tokenizer", "Choose another --encoder")
        blocks = find_blocks(module)
        del blocks[max(len(blocks) * 2 // 3, 1) :]  # Later ones serve the sentence, not its words.
        module.config.num_hidden_layers = len(blocks)
        _cast(module, getattr(torch, dtype))
        return module, tokenizer

    def __call__(self, texts: Sequence[Sequence[str]]) -> list[tuple[Floats, Ints]]:
        """For each list of words, `[layers, pieces, width]` vectors and the word that each piece belongs to."""
        module, tokenizer = self._loaded
        encoded = tokenizer([list(words) for words in texts], is_split_into_words=True, verbose=False)
        owners = [encoded.word_ids(index) for index in range(len(texts))]
        if max(map(len, owners)) > MAX_PIECES:
            raise DlmError(f"a text has more than {MAX_PIECES} word pieces", "Align it in parts")
        room = min(module.config.max_position_embeddings - 4, 508)
        windows = [
            (index, *window)
            for index, ids in enumerate(encoded["input_ids"])
            for window in _windows(ids, owners[index], room)
        ]
        layers = len(range(module.config.num_hidden_layers + 1)[LAYERS])
        vectors = [np.empty((layers, len(each), module.config.hidden_size), np.float32) for each in owners]
        for batch in _batches(sorted(windows, key=lambda window: len(window[1]))):
            for (index, _, kept, target), states in zip(batch, self._states([w[1] for w in batch]), strict=True):
                vectors[index][:, target] = states[:, kept]
        real = [[place for place, word in enumerate(each) if word is not None] for each in owners]
        return [
            (rows[:, places], np.array([each[place] for place in places], int))
            for rows, each, places in zip(vectors, owners, real, strict=True)
        ]

    @torch.inference_mode()
    def _states(self, rows: Sequence[list[int]]) -> Floats:
        module, tokenizer = self._loaded
        inputs = tokenizer.pad({"input_ids": list(rows)}, return_tensors="pt", padding_side="right").to(module.device)
        states = module(**inputs, output_hidden_states=True).hidden_states[LAYERS]
        return np.asarray(torch.stack(states, dim=1).float().numpy(force=True))


def _cast(module: Any, dtype: torch.dtype) -> None:
    """All but the table of word pieces. That is most of the file, and left as it is, only the rows in use are read."""
    table = module.get_input_embeddings()
    rows, table.weight.data = table.weight.data, table.weight.data[:1]
    module.to(dtype)
    table.weight.data = rows
    table.register_forward_hook(lambda table, pieces, found: found.to(dtype))


def _windows(ids: list[int], owners: list[int | None], room: int) -> Iterator[tuple[list[int], slice, slice]]:
    """Overlapping inputs that cover a text: each with the part that is kept, and where that part belongs."""
    inside = [place for place, word in enumerate(owners) if word is not None]
    first, last = (inside[0], inside[-1] + 1) if inside else (0, 0)
    margin = 0 if last - first <= room else min(WINDOW_OVERLAP, room // 4)
    for start in range(first, last, room - 2 * margin):
        end = min(start + room - 2 * margin, last)
        low, high = max(start - margin, first), min(end + margin, last)
        yield ids[:first] + ids[low:high] + ids[last:], slice(first + start - low, first + end - low), slice(start, end)


def _batches(windows: Sequence[Any]) -> Iterator[list[Any]]:
    batch: list[Any] = []
    for window in windows:
        if batch and (len(batch) + 1) * len(window[1]) > BATCH_PIECES:
            yield batch
            batch = []
        batch.append(window)
    if batch:
        yield batch
