"""The peers' side of each benchmark, batched as a competent user would run them."""

import numpy as np
import torch
import workload
from transformers import AutoModelForCausalLM, AutoTokenizer

BATCH = 32
# One batch of a large sweep would not fit in memory.
MOST_ROWS = 128


def device():
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def load(name, dtype, padding_side="left", ends=False):
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side=padding_side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))
    model.generation_config.eos_token_id = model.generation_config.eos_token_id if ends else None
    model.to(device()).eval().requires_grad_(False)
    model(torch.zeros((1, 2), dtype=torch.long, device=model.device))  # dlm's loading warms it up too.
    return model, tokenizer


def rendered(tokenizer, prompt):
    if not tokenizer.chat_template:
        return prompt if isinstance(prompt, str) else "\n\n".join(turn["content"] for turn in prompt)
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)


def encode(model, tokenizer, prompts):
    texts = [rendered(tokenizer, prompt) for prompt in prompts]
    inputs = tokenizer(texts, return_tensors="pt", padding=True, add_special_tokens=not tokenizer.chat_template)
    return inputs.to(model.device)


def batches(rows):
    return [rows[start : start + MOST_ROWS] for start in range(0, len(rows), MOST_ROWS)]


def write(model, inputs, tokens, temperature, **options):
    return model.generate(**inputs, max_new_tokens=tokens, do_sample=True, temperature=temperature, top_k=0, **options)


def clean_nll(model, inputs, written):
    reply = written[:, inputs.input_ids.shape[1] :]
    mask = torch.cat([inputs.attention_mask, torch.ones_like(reply)], dim=1)[:, :-1]
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    logits = model(written[:, :-1], attention_mask=mask, position_ids=positions, logits_to_keep=reply.shape[1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), reply.flatten(), reduction="none").cpu()


def swept(model, tokenizer, prompts, steering):
    """How many tokens were written under the steering, and scored without it."""
    inputs = encode(model, tokenizer, prompts)
    with torch.inference_mode():
        with steering:
            written = write(model, inputs, workload.SWEEP_TOKENS, workload.TEMPERATURE)
        return len(clean_nll(model, inputs, written))


def shifts(model, kappas):
    """One strength for all the prompts, or one for each."""
    shift = np.reshape(kappas, (-1, 1, 1)) * workload.sweep_unit(model.config.hidden_size)
    return torch.tensor(shift).to(model.device, model.dtype)


def hooked(model, kappas):
    depth, shift = model.config.num_hidden_layers, shifts(model, kappas)
    blocks = next(each for each in model.modules() if isinstance(each, torch.nn.ModuleList) and len(each) == depth)
    return blocks[depth // 2].register_forward_hook(
        lambda block, given, output: (output[0] + shift, *output[1:]) if isinstance(output, tuple) else output + shift
    )


def sweep_steering_vectors(job):
    from steering_vectors import SteeringVector

    model, tokenizer = load(job.model, job.dtype)
    vectors = [SteeringVector({model.config.num_hidden_layers // 2: shifts(model, k)[0]}) for k in workload.KAPPAS]
    return lambda: sum(swept(model, tokenizer, job.prompts(8), vector.apply(model)) for vector in vectors)


def sweep_generate(job):
    model, tokenizer = load(job.model, job.dtype)
    rows = [(prompt, kappa) for prompt in job.prompts(8) for kappa in workload.KAPPAS]
    columns = [list(zip(*batch, strict=True)) for batch in batches(rows)]
    return lambda: sum(swept(model, tokenizer, prompts, hooked(model, kappas)) for prompts, kappas in columns)


def sweep_raw_hook(job):
    model, tokenizer = load(job.model, job.dtype)
    tokenizer.chat_template = None
    return lambda: sum(swept(model, tokenizer, job.openings(), hooked(model, kappa)) for kappa in workload.KAPPAS)


def with_prefix(tokenizer, job):
    prefix = rendered(tokenizer, workload.SHARED_REQUEST) + " " * (not tokenizer.chat_template)
    return [(prefix + chosen, prefix + rejected) for chosen, rejected in job.pairs_with_prefix()]


def extract_shared_repeng(job):
    from repeng import ControlVector, DatasetEntry

    model, tokenizer = load(job.model, job.dtype, "right")
    entries = [DatasetEntry(*pair) for pair in with_prefix(tokenizer, job)]
    return lambda: ControlVector.train(model, tokenizer, entries, batch_size=BATCH) and len(entries)


def write_cvector_input(job):
    pairs = with_prefix(AutoTokenizer.from_pretrained(job.model), job)
    for name, texts in zip(("positive.txt", "negative.txt"), zip(*pairs, strict=True), strict=True):
        job.file(name).write_text("".join(text.replace("\n", "\\n") + "\n" for text in texts), "utf-8")
    return lambda: len(pairs)


def extract_unshared_steering_vectors(job):
    from steering_vectors import train_steering_vector

    model, tokenizer = load(job.model, job.dtype, "right")
    pairs, layers = job.unrelated_pairs(), [model.config.num_hidden_layers // 2]
    return lambda: train_steering_vector(model, tokenizer, pairs, layers=layers, batch_size=BATCH) and len(pairs)


def verify_requeries(job):
    """LOGIC's method on the same weights: a pass of its own for each of twenty positions."""
    model, _ = load(job.model, job.dtype)

    @torch.inference_mode()
    def work():
        for prompt, reply in (replies := job.replies()):
            for position in torch.linspace(0, len(reply) - 1, workload.REQUERIES).int():
                context = torch.tensor([prompt + reply[:position]], device=model.device)
                logits = model(context, logits_to_keep=1, use_cache=False).logits[0, -1]
                logits.log_softmax(-1).topk(workload.ALTERNATIVES).values.cpu()
        return len(replies) * workload.REQUERIES

    return work


def align_simalign(job):
    from simalign import SentenceAligner

    aligner = SentenceAligner("google-bert/bert-base-multilingual-cased", matching_methods="i", device=device().type)
    aligner.get_word_aligns(["one"], ["uno"])
    return lambda: len([aligner.get_word_aligns(a.split(), b.split()) for a, b in job.bitext()])


def align_inseq(job):
    from inseq.utils.alignment_utils import compute_word_aligns

    compute_word_aligns(["one"], ["uno"])
    return lambda: len([compute_word_aligns(a.split(), b.split()) for a, b in job.bitext()])


def attribute_inseq(job):
    import inseq

    model, prompt = inseq.load_model(job.model, "saliency", device=device().type), workload.ATTRIBUTED_PROMPT

    def attributed(target, contrast):
        options = {"attributed_fn": "contrast_prob_diff", "step_scores": ["contrast_prob_diff"], "show_progress": False}
        result = model.attribute(prompt, prompt + target, contrast_targets=prompt + contrast, **options)
        return len(result[0].step_scores["contrast_prob_diff"])

    attributed(" one", " two")
    return lambda: sum(attributed(*texts) for texts in job.contrasts())


def integrate_inseq(job):
    """inseq has no contrastive integrated gradients, so it explains the target alone, with the fewest points that make
    its sums as complete as dlm's were, or as dlm promises them to be if that is less."""
    import inseq

    model, prompt = (
        inseq.load_model(job.model, "integrated_gradients", device=device().type),
        workload.ATTRIBUTED_PROMPT,
    )
    allowed = max(float(job.file("gap.txt").read_text()), 5e-4)

    def gaps(points):
        options = {"n_steps": points, "internal_batch_size": 50, "return_convergence_delta": True}
        result = model.attribute(prompt, prompt + job.short_contrast()[0], show_progress=False, **options)
        return result[0].step_scores["deltas"].abs()

    points = next((count for count in (25, 50, 100, 200, 400) if gaps(count).max() <= allowed), 800)
    print(f"inseq takes {points} points for a gap of {allowed:.2g}")
    return lambda: len(gaps(points))


if __name__ == "__main__":
    workload.serve(globals())
