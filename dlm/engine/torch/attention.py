"""Attention on a CPU that reads the cache once: heads that share their keys become rows of one product."""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

NAME = "dlm_cpu"
_STOCK = AttentionInterface()["sdpa"]


def _attend(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any) -> Any:
    rows, heads, tokens, size = query.shape
    special = any(options.get(name) is not None for name in ("position_bias", "softcap", "s_aux"))
    if special or (tokens > 1 if attention_mask is None else attention_mask.shape[1] > 1):
        return _STOCK(module, query, key, value, attention_mask, **options)
    grouped, scale = query.reshape(rows, key.shape[1], -1, size), options.get("scaling") or size**-0.5
    if attention_mask is None and query.dtype == torch.float32:
        mixed = (grouped * scale @ key.mT).softmax(-1) @ value
    else:
        mask = None if attention_mask is None else attention_mask.repeat(1, 1, heads // key.shape[1], 1)
        mixed = scaled_dot_product_attention(grouped, key, value, mask, scale=scale)
    return mixed.reshape(rows, heads, tokens, -1).transpose(1, 2).contiguous(), None


def use_cpu_attention(model: Any) -> None:
    if model.device.type == "cpu" and model.config._attn_implementation == "sdpa":
        AttentionInterface.register(NAME, _attend)
        AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation(NAME)
