"""Loading with mlx-lm what transformers 5 saved. Left alone, it would run on its default RoPE base, unasked."""

from functools import partial
from typing import Any

import mlx.core as mx
from mlx import nn
from mlx_lm.utils import _get_classes, load_model

from dlm.engine.placement import Placement
from dlm.engine.quantising import rounded

GRANITE_LAYERS = {"full_attention": "attention", "linear_attention": "mamba"}


def load_module(placement: Placement) -> Any:
    checkpoint, runtime = placement.checkpoint, placement.runtime
    placement.hardware.require_room(checkpoint, placement.weight_dtype)
    module, _ = load_model(
        checkpoint.folder,
        lazy=True,
        model_config=older_names(checkpoint.config),
        get_model_classes=_classes,
        trust_remote_code=runtime.trust_remote_code,
    )
    if placement.weight_dtype != checkpoint.stored_dtype:
        module.set_dtype(getattr(mx, placement.weight_dtype))
    for block in module.layers if runtime.weight_bits else []:
        block.apply(partial(_round_weight, runtime.weight_bits))
    if placement.weight_dtype != placement.dtype:
        _widen_on_use(module)
    mx.eval(module.parameters())
    return module


def _round_weight(bits: Any, weight: Any) -> Any:
    if weight.ndim < 2 or not mx.issubdtype(weight.dtype, mx.floating):
        return weight
    return rounded(weight.astype(mx.float32), bits, mx.min, mx.max).astype(weight.dtype)


def _widen_on_use(module: Any) -> None:
    """MLX widens a matrix that meets float32 states, so only what makes the states must be wide already."""
    module.apply(lambda weight: weight.astype(mx.float32) if weight.ndim == 1 else weight)
    for part in module.modules():
        if isinstance(part, nn.Embedding | nn.QuantizedEmbedding):
            part.set_dtype(mx.float32)


def older_names(config: dict[str, Any]) -> dict[str, Any]:
    """Settings that mlx-lm looks for under the names that transformers 4 gave them."""
    rope, older = config.get("rope_parameters") or {}, {}
    if "sliding_attention" in rope:
        older["rope_local_base_freq"] = rope["sliding_attention"].get("rope_theta")
        rope = rope.get("full_attention") or {}
    older["rope_theta"] = rope.get("rope_theta")
    older["rope_scaling"] = rope if rope.get("rope_type", "default") != "default" else None
    older["sliding_window_pattern"] = config.get("_sliding_window_pattern")
    older["n_ctx"] = config.get("n_positions")
    older["vocab_size"] = (config.get("text_config") or {}).get("vocab_size")
    older["text_config"] = config.get("text_config") and config["text_config"] | older_names(config["text_config"])
    if config.get("model_type") == "granitemoehybrid":
        older["layer_types"] = [GRANITE_LAYERS.get(kind, kind) for kind in config["layer_types"]]
    replaced = ("text_config", "layer_types")
    return {name: value for name, value in older.items() if value and (name in replaced or not config.get(name))}


def _classes(config: dict[str, Any]) -> tuple[Any, Any]:
    model_class, arguments = _get_classes(config)
    if config["model_type"] != "gpt2":
        return model_class, arguments

    def sanitize(self: Any, weights: dict[str, Any]) -> Any:
        # The published GPT-2 has no prefix on its tensors' names, and every fine-tune of it has.
        return model_class.sanitize(self, {name.removeprefix("transformer."): w for name, w in weights.items()})

    return type("Model", (model_class,), {"sanitize": sanitize}), arguments
