"""Tiny random checkpoints of real architectures, with the kinds of tokenizer and template that real ones have."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

TURNS = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"


def template(preamble="", opening=""):
    return "{{ bos_token }}" + preamble + TURNS + "{% if add_generation_prompt %}assistant:" + opening + "{% endif %}"


TEMPLATES = {
    "plain": template(),
    # As Qwen3's: it thinks unless told not to, and is told by an empty block.
    "thinking_switch": template(
        opening="{% if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}"
    ),
    # As DeepSeek-R1's: it has no switch, and opens the thought itself.
    "open_thought": template("{# A turn's thought ends at </think>. #}", "{{ '<think>\\n' }}"),
    # As those of models that may or may not think: it knows of thoughts, and opens none.
    "strips_thoughts": template("{# A turn's thought ends at </think>. #}"),
    # As Llama 3's.
    "date_and_tools": template(
        "Today: {{ strftime_now('%A, %d.%m.%y') }}. {% if tools %}Tools: {{ tools | tojson }} {% endif %}"
    ),
}
COMMON = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.15,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}
GRANITE = {"attention_multiplier": 0.2, "embedding_multiplier": 3.0, "residual_multiplier": 0.6, "logits_scaling": 2.0}
GRANITE_4 = GRANITE | {
    "layer_types": ["attention"] * 4,
    "position_embedding_type": "rope",
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "shared_intermediate_size": 64,
    "mamba_n_heads": 4,
    "mamba_d_head": 16,
    "mamba_d_state": 8,
    "mamba_chunk_size": 8,
}
FAMILIES = {
    "qwen2": {},
    "qwen3": {"head_dim": 8},
    "llama": {},
    "mistral": {"head_dim": 8, "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 500.0}},
    "olmo2": {},
    "gemma3_text": {"head_dim": 8, "sliding_window": 6, "sliding_window_pattern": 2, "query_pre_attn_scalar": 8},
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2},
    "gpt2": {"num_key_value_heads": 4},
    "granite": GRANITE,
    "granitemoehybrid": GRANITE_4,
    # Convolutions between attention layers, so its cache holds two kinds of state.
    "lfm2": {
        "layer_types": ["conv", "full_attention"] * 2,
        "block_multiple_of": 16,
        "block_dim": 32,
        "block_ff_dim": 64,
    },
}
LINEAR_ATTENTION = {
    "head_dim": 8,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
ROPE_BY_AXIS = {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [2, 1, 1]}}
QWEN_TOWER = {"depth": 4, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
TOWER = {"num_hidden_layers": 4, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
# Multimodal wrappers: the settings of the text model, and of a vision tower that is just as deep.
WRAPPERS = {
    "gemma3": (FAMILIES["gemma3_text"], TOWER | {"image_size": 32, "patch_size": 2}),
    "mistral3": ({"model_type": "mistral", "head_dim": 8}, TOWER | {"model_type": "pixtral"}),
    "qwen2_5_vl": (ROPE_BY_AXIS, QWEN_TOWER),
    "qwen3_vl": (ROPE_BY_AXIS | {"head_dim": 8}, QWEN_TOWER | {"deepstack_visual_indexes": [1]}),
    "qwen3_5": (LINEAR_ATTENTION, QWEN_TOWER),
}


def _byte_level(ascii_only):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    alphabet = [token for token in alphabet if token.isascii() or token == "Ġ"] if ascii_only else alphabet
    inner = Tokenizer(models.BPE({token: i for i, token in enumerate(["<s>", "</s>", *alphabet])}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    return inner


def _sentencepiece(ascii_only):
    """As Gemma's: `▁` is a space, bytes are a fallback, and Ġ is a Maltese letter."""
    letters = [*map(chr, range(33, 127)), "▁", "Ġ", "é"]
    merges = [("▁", letter) for letter in "abcdefghijklmnopqrstuvwxyz"]
    fallback = [] if ascii_only else [f"<0x{byte:02X}>" for byte in range(256)]
    pieces = ["<s>", "</s>", *fallback, *letters, *map("".join, merges)]
    inner = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges, byte_fallback=True))
    inner.normalizer = normalizers.Replace(" ", "▁")
    inner.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return inner


def tokenizer(chat="plain", ascii_only=False, sentencepiece=False):
    inner = (_sentencepiece if sentencepiece else _byte_level)(ascii_only)
    inner.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    inner.add_tokens(["<think>", "</think>"] if "</think>" in TEMPLATES.get(chat, "") else [])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATES[chat] if chat else None
    )


def auto_class(family):
    return transformers.AutoModelForImageTextToText if family in WRAPPERS else transformers.AutoModelForCausalLM


def save(folder, family, seed=0, chat="plain", dtype=torch.float32, ascii_only=False, sentencepiece=False, **overrides):
    """With `ascii_only`, every token is a printable character, so whatever it writes is valid text."""
    torch.manual_seed(seed)
    tokens = tokenizer(chat, ascii_only, sentencepiece)
    own, tower = WRAPPERS.get(family, (FAMILIES.get(family, {}), None))
    settings = COMMON | own | {"vocab_size": len(tokens)} | overrides
    settings = {"text_config": settings, "vision_config": dict(tower)} if tower else settings
    model = auto_class(family).from_config(transformers.AutoConfig.for_model(family, **settings)).to(dtype)
    model.save_pretrained(folder)
    tokens.save_pretrained(folder)
    return folder
