"""From a model's name to a `Model` that has passed its self-check."""

import importlib.util
import platform
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dlm.checkpoints.checkpoint import Checkpoint, find_model
from dlm.checkpoints.loading import load_config, load_tokenizer, loading
from dlm.checkpoints.templates import opening_of
from dlm.checkpoints.tensors import item_size
from dlm.checkpoints.tokenizer import NEUTRAL_REQUEST, Tokenizer
from dlm.engine.adapted import attach
from dlm.engine.generation import generate
from dlm.engine.model import Model, Runtime, Shape
from dlm.engine.placement import Placement
from dlm.engine.request import Request, Sampling
from dlm.engine.self_check import self_checked
from dlm.engine.torch.allocator import ask_for_huge_pages
from dlm.errors import DlmError, missing_extra

OPENING_TOKENS = 4


def load_model(name: str, runtime: Runtime | None = None) -> Model:
    runtime = runtime or Runtime()
    checkpoint = find_model(name, code=runtime.trust_remote_code)
    backend_name, backend_class = chosen_backend(runtime)
    hardware = backend_class.hardware(runtime.device)
    placement = Placement(checkpoint, runtime, hardware, runtime.dtype or hardware.dtype_for(checkpoint))
    identity = placement.identity(backend_name)
    with loading(name):
        tokenizer, shape = tokenizer_for(checkpoint, runtime), _shape(placement)
        backend = backend_class(placement)
        if checkpoint.adapter:
            attach(checkpoint.adapter, backend.blocks, backend.ops, backend.hook)
    model = self_checked(Model(backend, tokenizer, identity, shape, runtime, name, checkpoint.settings_hash))
    if not model.packs:
        model = replace(model, shape=replace(shape, state_bytes=_state_bytes(model)))
    return replace(model, tokenizer=replace(tokenizer, own_opening=_own_opening(model)))


def _state_bytes(model: Model) -> int:
    cache = model.backend.new_cache([1] * model.shape.layers, 1)
    model.backend.run(model.backend.ops.array(np.zeros((1, 1), np.int64)), cache, {}, model.shape.layers - 1)
    return cache.nbytes


def _own_opening(model: Model) -> str:
    """Only the model can tell: a template that strips old thoughts looks the same whether or not it thinks."""
    if not model.tokenizer.can_think:
        return ""
    with suppress(DlmError):  # A template that refuses this request will say so for the user's own.
        [prompt] = model.encode_prompts({"": NEUTRAL_REQUEST}, OPENING_TOKENS)
        [reply] = generate(model, [Request(prompt, Sampling(OPENING_TOKENS, temperature=0))])
        return opening_of(model.tokenizer.decode(reply.tokens))
    return ""


def tokenizer_of(name: str, runtime: Runtime) -> Tokenizer:
    """A model's tokenizer, without fetching its weights."""
    checkpoint = find_model(name, weights=False, code=runtime.trust_remote_code)
    with loading(name):
        return tokenizer_for(checkpoint, runtime)


def tokenizer_for(checkpoint: Checkpoint, runtime: Runtime) -> Tokenizer:
    tokenizer = load_tokenizer(checkpoint, runtime.trust_remote_code)
    if runtime.template_args and not tokenizer.chat:
        raise DlmError(f"{checkpoint.id} has no chat template", "Leave out --template-args")
    return replace(tokenizer, chat=tokenizer.chat and not runtime.raw, template_args=runtime.template_args)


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


def _shape(placement: Placement) -> Shape:
    whole = load_config(placement.checkpoint, placement.runtime.trust_remote_code)
    if whole.is_encoder_decoder:
        raise DlmError(
            f"{placement.checkpoint.id} is an encoder-decoder ({whole.model_type})", "Use a decoder-only model"
        )
    config = whole.get_text_config()

    def setting(name: str, default: Any) -> Any:
        return getattr(config, name, None) or default

    layers, width, heads = config.num_hidden_layers, config.hidden_size, setting("num_attention_heads", 1)
    cached_width = 2 * setting("num_key_value_heads", heads) * setting("head_dim", width // heads)
    context = setting("max_position_embeddings", None)
    cached_as = "float32" if placement.hardware.device == "cpu" else placement.dtype
    return Shape(layers, width, config.vocab_size, context, cached_width, item_size(cached_as))
