"""Attention over keys and values that lie scattered among a pool's slots."""

import warnings
from functools import cached_property

import torch
from torch.nn.functional import embedding_bag, scaled_dot_product_attention

from dlm.engine.torch.prepacking import has_native_bfloat16


class SlotAttention:
    """For some runs of queries, the `[runs, keys]` slots of their texts and `[runs, queries, keys]` visibility."""

    def __init__(self, slots: torch.Tensor, visible: torch.Tensor, on_cpu: bool) -> None:
        self._slots, self._visible, self._on_cpu = slots, visible, on_cpu
        self._patterns: dict[tuple[int, int], torch.Tensor] = {}

    def __call__(self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float) -> torch.Tensor:
        if self._on_cpu and queries.shape[1] == 1:
            return self._in_place(queries.float(), keys, values, scale).to(queries.dtype)
        emulated = self._on_cpu and not (queries.dtype == torch.bfloat16 and has_native_bfloat16())
        return self._gathered(queries.float() if emulated else queries, keys, values, scale).to(queries.dtype)

    def _gathered(self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float) -> torch.Tensor:
        runs, count, heads, size = queries.shape
        slots, mask = self._slots.to(keys.device).flatten(), self._mask.to(queries.device, queries.dtype)
        keys, values = (
            pool.index_select(0, slots).to(queries.dtype).view(runs, -1, *pool.shape[1:]).transpose(1, 2)
            for pool in (keys, values)
        )
        if self._on_cpu:
            mixed = scaled_dot_product_attention(
                queries.transpose(1, 2), keys, values, mask, scale=scale, enable_gqa=True
            )
            return mixed.transpose(1, 2)
        # Heads that share their keys become rows of one product: no fused GPU kernel takes both them and a mask.
        grouped = queries.transpose(1, 2).reshape(runs, keys.shape[1], -1, size)
        mask = mask if count == 1 else mask.repeat(1, 1, heads // keys.shape[1], 1)
        mixed = scaled_dot_product_attention(grouped, keys, values, mask, scale=scale)
        return mixed.reshape(runs, heads, count, -1).transpose(1, 2)

    @cached_property
    def _mask(self) -> torch.Tensor:
        return torch.where(self._visible, 0.0, -torch.inf)[:, None]

    def _in_place(self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float) -> torch.Tensor:
        """One query a text, as two sparse products. Gathering the keys first would take three times as long."""
        runs, _, heads, _ = queries.shape
        pattern = self._pattern(heads, keys)
        scores = torch.sparse.sampled_addmm(pattern, queries.flatten(0, 2), keys.flatten(0, 1).T, beta=0, alpha=scale)
        weights = (scores.values().view(runs, heads, 1, -1) + self._mask).softmax(-1).flatten()
        starts, columns = pattern.crow_indices()[:-1], pattern.col_indices()
        mixed = embedding_bag(columns, values.flatten(0, 1), starts, mode="sum", per_sample_weights=weights)
        return mixed.view(runs, 1, heads, -1)

    def _pattern(self, heads: int, keys: torch.Tensor) -> torch.Tensor:
        """A row for each head of each text, which names that head's keys in the pool."""
        (runs, length), (slots, key_heads, _) = self._slots.shape, keys.shape
        if (heads, key_heads) not in self._patterns:
            own_head = torch.arange(heads)[:, None] // (heads // key_heads)
            columns = (self._slots[:, None] * key_heads + own_head).flatten().int()
            starts = torch.arange(0, len(columns) + 1, length, dtype=torch.int32)
            with warnings.catch_warnings(action="ignore"):  # It says that sparse tensors are in beta.
                self._patterns[heads, key_heads] = torch.sparse_csr_tensor(
                    starts,
                    columns,
                    torch.zeros(len(columns)),
                    (runs * heads, slots * key_heads),
                    check_invariants=False,
                )
        return self._patterns[heads, key_heads]
