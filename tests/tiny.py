"""Tiny random checkpoints of real architectures, with a byte-level tokenizer."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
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
FAMILIES = {
    "qwen2": {},
    "qwen3": {"head_dim": 8},
    "llama": {},
    "mistral": {"head_dim": 8, "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 500.0}},
    "olmo2": {},
    "gemma3_text": {
        "head_dim": 8,
        "sliding_window": 6,
        "sliding_window_pattern": 2,
        "query_pre_attn_scalar": 8,
    },
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2},
    "gpt2": {"num_key_value_heads": 4},
}


def tokenizer(chat=True, ascii_only=False):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    alphabet = [token for token in alphabet if token.isascii() or token == "Ġ"] if ascii_only else alphabet
    inner = Tokenizer(models.BPE({token: i for i, token in enumerate(["<s>", "</s>", *alphabet])}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    inner.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE if chat else None
    )


def save(folder, family, seed=0, chat=True, dtype=torch.float32, ascii_only=False, **overrides):
    """With `ascii_only`, every token is a printable character, so whatever it writes is valid text."""
    torch.manual_seed(seed)
    tokens = tokenizer(chat, ascii_only)
    overrides["vocab_size"] = overrides.get("vocab_size", len(tokens))
    config = transformers.AutoConfig.for_model(family, **COMMON | FAMILIES.get(family, {}) | overrides)
    model = transformers.AutoModelForCausalLM.from_config(config).to(dtype)
    model.save_pretrained(folder)
    tokens.save_pretrained(folder)
    return folder
