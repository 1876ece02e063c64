"""The one way that weights become a transformers module."""

from typing import Any

import torch

from dlm.checkpoints.checkpoint import Checkpoint
from dlm.engine.torch.allocator import tune_cpu_memory
from dlm.errors import DlmError


def load_module(
    auto_class: Any, checkpoint: Checkpoint, device: str, dtype: str, trust_remote_code: bool, **options: Any
) -> Any:
    if device == "cpu":
        tune_cpu_memory()
    module, report = auto_class.from_pretrained(
        checkpoint.folder,
        dtype=getattr(torch, dtype),
        device_map=None if device == "cpu" else device,
        use_safetensors=True,
        trust_remote_code=trust_remote_code,
        output_loading_info=True,
        **options,
    )
    # transformers fills a missing tensor with random numbers, and only warns. No state passes through a pooler.
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise DlmError(
            f"{checkpoint.id} lacks {len(missing)} of the tensors of a {type(module).__name__}, such as {missing[0]}",
            "Use a complete checkpoint of that kind",
        )
    return module.eval().requires_grad_(False)


def find_blocks(module: Any) -> torch.nn.ModuleList:
    """The text decoder's blocks. A multimodal wrapper holds a vision tower's list as well."""
    depth = module.config.get_text_config().num_hidden_layers
    for root in (module.get_decoder(), module):
        for child in root.modules():
            if isinstance(child, torch.nn.ModuleList) and len(child) == depth:
                return child
    raise DlmError(f"the {module.config.model_type} architecture has no list of blocks", "Use another model")
