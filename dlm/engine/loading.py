"""From a model's name to a self_checked `Model`."""

import importlib.util
import platform
import sys
from typing import Any

from dlm.checkpoints.checkpoint import Checkpoint, find_checkpoint, item_size
from dlm.checkpoints.loading import loading
from dlm.checkpoints.tokenizer import Tokenizer
from dlm.datatypes import Identity
from dlm.engine.model import Model, Runtime, Shape
from dlm.engine.self_check import self_checked
from dlm.engine.torch.allocator import ask_for_huge_pages
from dlm.errors import DlmError, missing_extra


def load_model(name: str, runtime: Runtime | None = None) -> Model:
    runtime = runtime or Runtime()
    checkpoint = find_checkpoint(name, code=runtime.trust_remote_code)
    backend_name, backend_class = chosen_backend(runtime)
    hardware = backend_class.hardware(runtime.device)
    dtype = runtime.dtype or hardware.dtype_for(checkpoint)
    identity = identity_of(checkpoint, backend_name, hardware.device, dtype)
    with loading(name):
        tokenizer = load_tokenizer(checkpoint, runtime)
        shape = _shape(checkpoint, dtype, runtime)
        backend = backend_class(checkpoint, hardware, dtype, runtime.trust_remote_code, runtime.weight_bits)
    return self_checked(Model(backend, tokenizer, identity, shape))


def identity_of(checkpoint: Checkpoint, backend: str, device: str, dtype: str) -> Identity:
    return Identity(
        id=checkpoint.id,
        revision=checkpoint.revision,
        fingerprint=checkpoint.fingerprint,
        model_type=checkpoint.config.get("model_type", "unknown"),
        quantised=checkpoint.quantised,
        backend=backend,
        device=device,
        dtype=dtype,
    )


def tokenizer_of(name: str, runtime: Runtime) -> Tokenizer:
    """A model's tokenizer, without fetching its weights."""
    checkpoint = find_checkpoint(name, weights=False, code=runtime.trust_remote_code)
    with loading(name):
        return load_tokenizer(checkpoint, runtime)


def load_tokenizer(checkpoint: Checkpoint, runtime: Runtime) -> Tokenizer:
    from transformers import AutoTokenizer

    inner = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=runtime.trust_remote_code)
    stop_ids = {inner.eos_token_id}
    for settings in (checkpoint.config, checkpoint.settings("generation_config.json")):
        declared = settings.get("eos_token_id")
        stop_ids.update(declared if isinstance(declared, list) else [declared])
    return Tokenizer(inner, frozenset(stop_ids - {None}), chat=bool(inner.chat_template) and not runtime.raw)


def chosen_backend(runtime: Runtime) -> tuple[str, Any]:
    apple_silicon = sys.platform == "darwin" and platform.machine() == "arm64"
    if (runtime.backend or ("mlx" if apple_silicon and runtime.device in (None, "gpu") else "torch")) == "torch":
        ask_for_huge_pages()
        from dlm.engine.torch.backend import TorchBackend

        return "torch", TorchBackend
    if not importlib.util.find_spec("mlx_lm"):
        raise missing_extra("the MLX back end", "mlx")
    from dlm.engine.mlx.backend import MlxBackend

    return "mlx", MlxBackend


def _shape(checkpoint: Checkpoint, dtype: str, runtime: Runtime) -> Shape:
    from transformers import AutoConfig

    whole = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=runtime.trust_remote_code)
    if whole.is_encoder_decoder:
        raise DlmError(f"{checkpoint.id} is an encoder-decoder ({whole.model_type})", "Use a decoder-only model")
    config = whole.get_text_config()

    def setting(name: str, default: Any) -> Any:
        return getattr(config, name, None) or default

    layers, width, heads = config.num_hidden_layers, config.hidden_size, setting("num_attention_heads", 1)
    cached_width = setting("num_key_value_heads", heads) * setting("head_dim", width // heads)
    cache_bytes = 2 * layers * cached_width * item_size(dtype)
    return Shape(layers, width, config.vocab_size, setting("max_position_embeddings", None), cache_bytes)
