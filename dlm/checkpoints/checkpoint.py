"""Finding a model's files, and what they say before any weight is loaded."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dlm.checkpoints import peft
from dlm.checkpoints.adapters import Adapter, place_of
from dlm.checkpoints.tensors import FLOAT_DTYPES, Tensor, read_tensors
from dlm.errors import DlmError, summarise

TOKENIZER_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.tiktoken", "*.jinja"]
WEIGHT_FILES = ["model*.safetensors", "[0-9]_*/model.safetensors", peft.WEIGHTS]
OTHER_RUNTIMES = ["onnx/*", "openvino/*", "original/*", "coreml/*", "runs/*"]


@dataclass(frozen=True)
class Checkpoint:
    id: str
    folder: Path
    revision: str | None
    adapter: Adapter | None = None
    """Where the name was a PEFT adapter's, the folder is its base's."""
    adapter_tokenizer: Path | None = None

    @property
    def tokenizer_folder(self) -> Path:
        return self.adapter_tokenizer or self.folder

    def settings(self, name: str) -> dict[str, Any]:
        """One of the checkpoint's JSON files, or nothing if it has none of that name."""
        path = self.folder / name
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (ValueError, TypeError) as error:
            raise DlmError(f"{path} is not a JSON object", "Download or save the model again") from error

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.settings("config.json")

    @property
    def weight_files(self) -> list[Path]:
        shards = self.settings("model.safetensors.index.json").get("weight_map", {}).values()
        return [self.folder / name for name in sorted(set(shards)) or ["model.safetensors"]]

    @cached_property
    def tensors(self) -> list[Tensor]:
        found = []
        for path in self.weight_files:
            try:
                found += read_tensors(path)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise DlmError(f"{path} is damaged or cut short", "Download or save the model again") from error
        return found

    @property
    def stored_dtype(self) -> str:
        """That of most of its floating-point weights."""
        return max(FLOAT_DTYPES.values(), key=lambda dtype: sum(t.size for t in self.tensors if t.format == dtype))

    @property
    def quantised(self) -> bool:
        return bool(self.config.get("quantization_config") or self.config.get("quantization"))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every tensor's name, shape and middle bytes: the same wherever the files lie."""
        samples = {tensor.name: repr(tensor.shape).encode() + tensor.sample for tensor in self.tensors}
        samples |= {"adapter": self.adapter.digest.encode()} if self.adapter else {}
        return hashlib.sha256(b"".join(name.encode() + samples[name] for name in sorted(samples))).hexdigest()

    @property
    def settings_hash(self) -> str:
        """Of the configuration, the tokenizer and the chat template."""
        paths = sorted(path for pattern in TOKENIZER_FILES for path in self.tokenizer_folder.glob(pattern))
        return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()

    @property
    def is_an_adapter(self) -> bool:
        return bool(self.settings(peft.CONFIG)) and not all(path.exists() for path in self.weight_files)

    @property
    def has_a_tokenizer(self) -> bool:
        return any(any(self.folder.glob(name)) for name in ("tokenizer.*", "vocab.*", "*.model", "*.tiktoken"))

    def lacks(self, weights: bool) -> str | None:
        if weights and not all(path.suffix == ".safetensors" and path.exists() for path in self.weight_files):
            return "safetensors weights"
        if weights and not self.config:
            return "config.json"
        return None if self.has_a_tokenizer else "tokenizer"

    def require_fit(self, adapter: Adapter, name: str) -> None:
        shapes = {place_of(tensor.name.removesuffix(".weight")): tensor.shape for tensor in self.tensors}
        for projection, change in adapter.changes.items():
            shape = shapes.get(place_of(projection))
            if not shape or not (self.quantised or sorted(shape) == sorted([len(change.up), change.down.shape[1]])):
                raise DlmError(
                    f"{name} is for another model: {self.id} has no {projection} of that size", "Use the adapter's base"
                )


def find_model(name: str, *, weights: bool = True, code: bool = False) -> Checkpoint:
    """As `find_checkpoint`, but a PEFT adapter's name gives its base with the adapter."""
    found = _located(name, weights, code)
    if not found.is_an_adapter:
        return _complete(found, weights)
    settings = found.settings(peft.CONFIG)
    base_name = "@".join(filter(None, (settings.get("base_model_name_or_path"), settings.get("revision"))))
    try:
        base = find_checkpoint(base_name, weights=weights, code=code)
    except DlmError as error:
        raise error.at(f"the base that {found.folder / peft.CONFIG} names") from error
    if adapter := peft.read_peft(found.folder)[0] if weights else None:
        base.require_fit(adapter, name)
    return replace(
        found, folder=base.folder, adapter=adapter, adapter_tokenizer=found.folder if found.has_a_tokenizer else None
    )


def find_checkpoint(name: str, *, weights: bool = True, code: bool = False) -> Checkpoint:
    """A folder, or a Hub id with an optional `@revision`. A complete cached copy needs no network."""
    return _complete(_located(name, weights, code), weights)


def _located(name: str, weights: bool, code: bool) -> Checkpoint:
    folder = Path(name).expanduser()
    if folder.is_dir():
        return Checkpoint(name, folder, None)
    if folder.exists() or name.startswith((".", "/", "~")) or not name:
        raise DlmError(f"{name} is not a model folder", "Give a folder with config.json and weights, or a Hub id")
    return _from_hub(name, weights, code)


def _complete(checkpoint: Checkpoint, weights: bool) -> Checkpoint:
    if missing := checkpoint.lacks(weights):
        raise DlmError(
            f"{checkpoint.id} has no {missing}",
            "Use a checkpoint with config.json, a tokenizer and model.safetensors, as save_pretrained writes",
        )
    return checkpoint


def cached_checkpoint(name: str) -> Checkpoint | None:
    """The checkpoint, if it is on this machine already."""
    with suppress(OSError, ValueError):
        checkpoint = (
            Checkpoint(name, Path(name), None) if name and Path(name).is_dir() else _snapshot(name, cached=True)
        )
        return None if checkpoint.lacks(weights=True) else checkpoint
    return None


def _snapshot(name: str, cached: bool, weights: bool = True, code: bool = False) -> Checkpoint:
    from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")
    folder = snapshot_download(
        repository,
        revision=revision or None,
        allow_patterns=TOKENIZER_FILES + WEIGHT_FILES * weights + ["*.py"] * code,
        ignore_patterns=OTHER_RUNTIMES,
        local_files_only=cached,
    )
    return Checkpoint(repository, Path(folder), Path(folder).name)


def _from_hub(name: str, weights: bool, code: bool) -> Checkpoint:
    from huggingface_hub import errors

    repository = name.partition("@")[0]
    with suppress(OSError, ValueError):
        checkpoint = _snapshot(name, True, weights)
        if not code and (not checkpoint.lacks(weights) or (checkpoint.folder / peft.WEIGHTS).exists()):
            return checkpoint
    try:
        return _snapshot(name, False, weights, code)
    except errors.GatedRepoError as error:
        raise DlmError(
            f"{repository} is gated",
            f"Accept its terms at huggingface.co/{repository}, then run `hf auth login`",
        ) from error
    except Exception as error:  # The Hub's client lets its HTTP library's errors through.
        raise DlmError(
            f"{name} is not a folder, and could not be fetched from the Hub ({summarise(error)})",
            "Check the name and the connection; a private model needs `hf auth login`",
        ) from error
