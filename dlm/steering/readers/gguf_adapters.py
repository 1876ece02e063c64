"""A LoRA adapter as GGUF, which llama.cpp and Ollama load."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from dlm.checkpoints.adapters import UNFUSED, Adapter, LowRank, place_of
from dlm.datatypes import Floats
from dlm.errors import DlmError, summarise
from dlm.files.source import Source
from dlm.steering.readers.gguf_files import gguf_file, read_gguf

SAME_NAME = (
    "llama",
    "qwen2",
    "qwen3",
    "olmo2",
    "olmoe",
    "gemma2",
    "gemma3",
    "phi3",
    "gpt2",
    "granite",
    "lfm2",
    "smollm3",
)
ARCHITECTURES = {name: name for name in SAME_NAME} | {
    "mistral": "llama",
    "mixtral": "llama",
    "gemma3_text": "gemma3",
    "qwen2_moe": "qwen2moe",
    "qwen3_moe": "qwen3moe",
    "granitemoe": "granitemoe",
    "granitemoehybrid": "granitehybrid",
}
# For these llama.cpp rotates neighbouring dimensions of a head, where transformers pairs its two halves.
INTERLEAVING = ("llama", "granite", "granitemoe", "granitehybrid", "smollm3")
HEADS = {"self_attn.q_proj": "num_attention_heads", "self_attn.k_proj": "num_key_value_heads"}


def is_gguf_adapter(source: Source) -> bool:
    return source.data.startswith(b"GGUF") and b"adapter.type" in source.data[:4096]


def architecture_of(config: Mapping[str, Any]) -> str:
    """As llama.cpp's converter names it."""
    if not (name := ARCHITECTURES.get(config["model_type"])):
        raise DlmError(
            f"dlm does not know how llama.cpp lays out a {config['model_type']} model",
            "Export a PEFT folder, and convert it with llama.cpp's convert_lora_to_gguf.py",
        )
    if name == "granitehybrid" and all(kind in ("attention", "full_attention") for kind in config["layer_types"]):
        return "granitemoe" if config.get("num_local_experts") else "granite"
    return name


def gguf_adapter(adapter: Adapter, config: Mapping[str, Any], metadata: Mapping[str, str]) -> bytes:
    import gguf

    architecture, tensors, layout = architecture_of(config), dict[str, Floats](), {}
    [known] = [each for each, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture]
    names = gguf.get_tensor_name_map(known, max(layer for layer, _ in adapter.by_place) + 1)
    for name, change in adapter.changes.items():
        layer, path = place_of(name) or (0, name)
        paths = (path,) if config.get("num_local_experts") else UNFUSED.get(path, (path,))
        parts = [names.get_name(f"model.layers.{layer}.{p}") or names.get_name(f"h.{layer}.{p}") for p in paths]
        if None in parts:
            raise DlmError(f"llama.cpp has no name for {name}", "Export a PEFT folder, or --as weights")
        rotates = architecture in INTERLEAVING and path in HEADS
        heads = (config.get(HEADS[path]) or config["num_attention_heads"]) if rotates else 0
        layout[name] = {"parts": parts, "heads": heads}
        for part, piece in zip(parts, change.split(len(parts)), strict=True):
            up = _regrouped(piece.up, (heads, 2, -1)) if heads else piece.up
            tensors |= {f"{part}.weight.lora_a": piece.down, f"{part}.weight.lora_b": up}
    keys = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": float(adapter.rank)}
    own = {f"dlm.{name}": text for name, text in {**metadata, "layout": json.dumps(layout)}.items()}
    return gguf_file(architecture, keys | own, tensors)  # type: ignore[arg-type]


def parse_gguf_adapter(source: Source) -> tuple[Adapter, dict[str, str]]:
    try:
        tensors, metadata = read_gguf(source)
        layout = json.loads(metadata.pop("layout", "{}"))
        changes = {name: _joined(tensors, **entry) for name, entry in layout.items()}
    except Exception as error:  # The reader has no error type of its own for a damaged file.
        raise DlmError(f"{source.name} is damaged or cut short ({summarise(error)})", "Export it again") from error
    if not changes:
        raise DlmError(f"{source.name} is an adapter that dlm did not export", "Give the PEFT folder that it came from")
    return Adapter(changes), metadata


def _joined(tensors: Mapping[str, Floats], parts: list[str], heads: int) -> LowRank:
    up = np.concatenate([tensors[f"{part}.weight.lora_b"] for part in parts])
    return LowRank(tensors[f"{parts[0]}.weight.lora_a"], _regrouped(up, (heads, -1, 2)) if heads else up)


def _regrouped(up: Floats, groups: tuple[int, int, int]) -> Floats:
    return up.reshape(*groups, up.shape[1]).swapaxes(1, 2).reshape(up.shape)
