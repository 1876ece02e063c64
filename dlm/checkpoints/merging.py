"""An adapter merged into a copy of its checkpoint, one shard at a time."""

import errno
import shutil
from pathlib import Path
from typing import Any

from dlm.checkpoints.adapters import Adapter, place_of
from dlm.checkpoints.checkpoint import TOKENIZER_FILES, Checkpoint
from dlm.checkpoints.peft import TRANSPOSING_MODELS
from dlm.datatypes import Progress, silent

CODE_AND_TERMS = ["*.py", "LICENSE*", "NOTICE*"]


def write_merged(checkpoint: Checkpoint, adapter: Adapter, folder: Path, progress: Progress = silent) -> None:
    for pattern in TOKENIZER_FILES + CODE_AND_TERMS:
        for path in filter(Path.is_file, checkpoint.folder.glob(pattern)):
            shutil.copyfile(path, folder / path.name)
    for done, shard in enumerate(checkpoint.weight_files, 1):
        _write_shard(shard, adapter, folder / shard.name, checkpoint.config["model_type"] in TRANSPOSING_MODELS)
        progress("Writing", done, len(checkpoint.weight_files))


def _write_shard(source: Path, adapter: Adapter, target: Path, transposed: bool) -> None:
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import load_file, save_file

    tensors, changes, random = load_file(source), adapter.by_place, torch.Generator().manual_seed(0)
    for name, weight in tensors.items():
        if (place := place_of(name.removesuffix(".weight"))) in changes:
            added = torch.from_numpy(changes[place].up @ changes[place].down)
            tensors[name] = _rounded_at_random(
                weight.float() + (added.T if transposed else added), weight.dtype, random
            )
    try:
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, target, {"format": "pt"})
    except SafetensorError as error:
        raise OSError(errno.ENOSPC if "space" in str(error) else errno.EIO, str(error)) from error
    shutil.copymode(target.with_name("config.json"), target)


def _rounded_at_random(exact: Any, dtype: Any, random: Any) -> Any:
    """Up or down, so as to be right on average. Most changes are under half a step, and the nearest would undo them."""
    import torch

    nearest = exact.to(dtype)
    error = exact - nearest.float()
    beyond = torch.nextafter(nearest, torch.where(error > 0, torch.inf, -torch.inf).to(dtype))
    chance = error / (beyond.float() - nearest.float())
    return torch.where(torch.rand(exact.shape, generator=random) < chance, beyond, nearest)
