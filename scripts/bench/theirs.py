"""The peers' side of each benchmark, batched as a competent user would run them."""

import torch
import workload
from transformers import AutoModelForCausalLM, AutoTokenizer


def load(settings):
    tokenizer = AutoTokenizer.from_pretrained(settings["model"], padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(settings["model"], dtype=getattr(torch, settings["dtype"]))
    model.generation_config.eos_token_id = None
    return model.to(settings["device"]).eval(), tokenizer


def rendered(tokenizer, prompt):
    if not tokenizer.chat_template:
        return prompt
    messages = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)


def encode(model, tokenizer, prompts):
    texts = [rendered(tokenizer, prompt) for prompt in prompts]
    inputs = tokenizer(texts, return_tensors="pt", padding=True, add_special_tokens=not tokenizer.chat_template)
    return inputs.to(model.device)


def write(model, inputs, tokens, temperature, **options):
    return model.generate(**inputs, max_new_tokens=tokens, do_sample=True, temperature=temperature, top_k=0, **options)


def clean_nll(model, inputs, written):
    reply = written[:, inputs.input_ids.shape[1] :]
    mask = torch.cat([inputs.attention_mask, torch.ones_like(reply)], dim=1)[:, :-1]
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    logits = model(written[:, :-1], attention_mask=mask, position_ids=positions, logits_to_keep=reply.shape[1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), reply.flatten(), reduction="none").cpu()


def sweep_steering_vectors(settings):
    from steering_vectors import SteeringVector

    model, tokenizer = load(settings)

    @torch.inference_mode()
    def work():
        unit = torch.from_numpy(workload.sweep_unit(model.config.hidden_size)).to(model.device, model.dtype)
        vector = SteeringVector({model.config.num_hidden_layers // 2: unit})
        inputs, scored = encode(model, tokenizer, workload.sweep_prompts(settings)), 0
        for kappa in workload.KAPPAS:
            with vector.apply(model, multiplier=float(kappa)):
                written = write(model, inputs, workload.SWEEP_TOKENS, workload.TEMPERATURE)
            scored += len(clean_nll(model, inputs, written))
        return scored

    return work


def verify_requeries(settings):
    """LOGIC's method on the same weights: a pass of its own for each of twenty positions."""
    model, tokenizer = load(settings)
    prompt = encode(model, tokenizer, [workload.REPLY_PROMPT]).input_ids[0].tolist()

    @torch.inference_mode()
    def work():
        for text in (texts := workload.replies(settings)):
            reply = tokenizer.encode(text, add_special_tokens=False)[: workload.REPLY_TOKENS]
            for position in torch.linspace(0, len(reply) - 1, workload.REQUERIES).int():
                context = torch.tensor([prompt + reply[:position]], device=model.device)
                model(context, logits_to_keep=1, use_cache=False).logits[0, -1].log_softmax(-1).topk(5).values.cpu()
        return len(texts)

    return work


def align_simalign(settings):
    from simalign import SentenceAligner

    aligner = SentenceAligner(
        "google-bert/bert-base-multilingual-cased", matching_methods="i", device=settings["device"]
    )
    return lambda: len([aligner.get_word_aligns(a.split(), b.split()) for a, b in workload.bitext(settings)])


def align_inseq(settings):
    from inseq.utils.alignment_utils import compute_word_aligns

    compute_word_aligns(["one"], ["uno"])
    return lambda: len([compute_word_aligns(a.split(), b.split()) for a, b in workload.bitext(settings)])


def attribute_inseq(settings):
    import inseq

    model, prompt = (
        inseq.load_model(workload.ATTRIBUTED_MODEL, "saliency", device=settings["device"]),
        workload.ATTRIBUTED_PROMPT,
    )

    def attributed(target, contrast):
        options = {"attributed_fn": "contrast_prob_diff", "step_scores": ["contrast_prob_diff"], "show_progress": False}
        result = model.attribute(prompt, prompt + target, contrast_targets=prompt + contrast, **options)
        return len(result[0].step_scores["contrast_prob_diff"])

    attributed(" one", " two")
    return lambda: attributed(workload.TARGET, workload.CONTRAST)


if __name__ == "__main__":
    workload.serve(globals())
