"""Finding a transformers model's blocks, and the one way that they are hooked."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from dlm.engine.blocks import Block
from dlm.errors import DlmError


def find_blocks(module: Any) -> torch.nn.ModuleList:
    """The text decoder's blocks. A multimodal wrapper holds a vision tower's list as well."""
    depth = module.config.get_text_config().num_hidden_layers
    for root in (module.get_decoder(), module):
        for child in root.modules():
            if isinstance(child, torch.nn.ModuleList) and len(child) == depth:
                return child
    raise DlmError(f"the {module.config.model_type} architecture has no list of blocks", "Use another model")


def hook(block: Any, around: Callable[[Block], Any]) -> Callable[[], None]:
    """Unlike a forward hook this can skip the block, and what transformers' own hooks see is already steered."""
    forward, was_wrapped = block.forward, "forward" in vars(block)
    block.forward = lambda *args, **kwargs: around(partial(forward, *args, **kwargs))
    return lambda: setattr(block, "forward", forward) if was_wrapped else delattr(block, "forward")
