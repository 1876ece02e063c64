"""A LoRA adapter as a PEFT folder, which transformers and vLLM load."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dlm.checkpoints.adapters import Adapter, LowRank, is_for_text, place_of
from dlm.errors import DlmError, summarise

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
PREFIX = "base_model.model."
# These store a projection as `[inputs, outputs]`.
TRANSPOSING_MODELS = ("gpt2", "openai-gpt")
CHANGE_THE_ARITHMETIC = ("use_dora", "alora_invocation_tokens", "layer_replication", "use_qalora", "target_parameters")
CHANGE_THE_BASE = ("pissa", "olora", "corda", "loftq")
MERGE_IT = "Merge it into its base with peft's merge_and_unload, and use that"


def peft_files(adapter: Adapter, base: str, model_type: str, metadata: Mapping[str, str]) -> dict[str, bytes]:
    from safetensors.numpy import save

    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "r": adapter.rank,
        "lora_alpha": adapter.rank,
        "target_modules": list(adapter.changes),
        "fan_in_fan_out": model_type in TRANSPOSING_MODELS,
        "bias": "none",
        "inference_mode": True,
    }
    tensors = {
        f"{PREFIX}{name}.lora_{side}.weight": matrix.copy(order="C")
        for name, change in adapter.changes.items()
        for side, matrix in (("A", change.down), ("B", change.up))
    }
    return {CONFIG: json.dumps(config, indent=2).encode(), WEIGHTS: save(tensors, {"format": "pt", **metadata})}


def read_peft(folder: Path) -> tuple[Adapter, dict[str, str]]:
    """The adapter with its scale built in, and the file's metadata."""
    from safetensors import safe_open

    if not (folder / WEIGHTS).is_file():
        raise DlmError(f"{folder} has no {WEIGHTS}", "Give a PEFT adapter that was saved as safetensors")
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        _require_plain_lora(config)
        with safe_open(folder / WEIGHTS, "pt") as file:
            tensors = {name: file.get_tensor(name).float().numpy() for name in file.keys() if is_for_text(name)}  # noqa: SIM118
            return _adapter(tensors, config), file.metadata() or {}
    except DlmError as error:
        raise error.at(str(folder)) from error
    except Exception as error:  # safetensors has one error type for everything, and so has a wrong setting.
        raise DlmError(f"{folder} is no whole PEFT adapter ({summarise(error)})", "Save it again") from error


def _require_plain_lora(config: Mapping[str, Any]) -> None:
    unusual = [name for name in CHANGE_THE_ARITHMETIC if config.get(name)]
    unusual += [name for name in CHANGE_THE_BASE if str(config.get("init_lora_weights")).lower().startswith(name)]
    if unusual or config["peft_type"] != "LORA":
        raise DlmError(f"only plain LoRA is applied, and this uses {[*unusual, config['peft_type']][0]}", MERGE_IT)


def _adapter(tensors: Mapping[str, Any], config: Mapping[str, Any]) -> Adapter:
    changes = {}
    for key in tensors:
        found = re.fullmatch(r"(.+)\.lora_[AB]\.weight", key)
        if not (found and place_of(name := found[1].removeprefix(PREFIX))):
            raise DlmError(f"only the projections in blocks are adapted, and this changes {key}", MERGE_IT)
        down, up = (tensors[f"{found[1]}.lora_{side}.weight"] for side in "AB")
        alphas = (config.get("alpha_pattern") or {}).items()
        alpha = next((a for pattern, a in alphas if re.fullmatch(rf"(.*\.)?({pattern})", name)), config["lora_alpha"])
        changes[name] = LowRank(down, up * (alpha / (math.sqrt(len(down)) if config.get("use_rslora") else len(down))))
    if not changes:
        raise DlmError("it changes nothing in the text model", "Give its base model")
    return Adapter(changes)
