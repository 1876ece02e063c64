"""Loading with mlx-lm what transformers 5 saved. Left alone, it would run on its default RoPE base, unasked."""

from typing import Any

from mlx_lm.utils import _get_classes, load_model

from dlm.checkpoints.checkpoint import Checkpoint


def load_module(checkpoint: Checkpoint, trust_remote_code: bool) -> Any:
    module, _ = load_model(
        checkpoint.folder,
        lazy=True,
        model_config=older_names(checkpoint.config),
        get_model_classes=_classes,
        trust_remote_code=trust_remote_code,
    )
    return module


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
    older["text_config"] = config.get("text_config") and config["text_config"] | older_names(config["text_config"])
    return {name: value for name, value in older.items() if value and (name == "text_config" or not config.get(name))}


def _classes(config: dict[str, Any]) -> tuple[Any, Any]:
    model_class, arguments = _get_classes(config)
    if config["model_type"] != "gpt2":
        return model_class, arguments

    def sanitize(self: Any, weights: dict[str, Any]) -> Any:
        # The published GPT-2 has no prefix on its tensors' names, and every fine-tune of it has.
        return model_class.sanitize(self, {name.removeprefix("transformer."): w for name, w in weights.items()})

    return type("Model", (model_class,), {"sanitize": sanitize}), arguments
