"""Attention for one new token a row on a CPU, where two matrix products beat the fused kernel."""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

NAME = "dlm_cpu"
_FUSED = AttentionInterface()["sdpa"]


def _attend(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any) -> Any:
    rows, heads, tokens, size = query.shape
    special = any(options.get(name) is not None for name in ("position_bias", "softcap", "s_aux"))
    if tokens > 1 or special or attention_mask is not None or query.dtype != torch.float32:
        return _FUSED(module, query, key, value, attention_mask, **options)
    # Heads that share their keys become rows of one product, so the cache is read once.
    grouped = query.reshape(rows, key.shape[1], -1, size) * (options.get("scaling") or size**-0.5)
    return ((grouped @ key.mT).softmax(-1) @ value).reshape(rows, 1, heads, -1), None


def use_cpu_attention(model: Any) -> None:
    if model.device.type == "cpu" and model.config._attn_implementation == "sdpa":
        AttentionInterface.register(NAME, _attend)
        AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation(NAME)
