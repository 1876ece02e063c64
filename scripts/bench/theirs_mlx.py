"""mlx-lm's own batched generation, as the peer of the MLX back end. It runs in dlm's environment."""

import mlx.core as mx
import mlx_lm
import workload
from mlx_lm.sample_utils import make_sampler

from dlm.engine.steered import steered


def load(job):
    model, tokenizer = mlx_lm.load(job.model)
    model.set_dtype(getattr(mx, job.dtype))
    mx.eval(model.parameters())
    tokenizer.eos_token_ids = []
    return model, tokenizer


def encode(tokenizer, prompt):
    if not tokenizer.has_chat_template:
        return tokenizer.encode(prompt)
    return tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)


def write(model, tokenizer, prompts, tokens, temperature):
    options = {"sampler": make_sampler(temperature), "completion_batch_size": len(prompts)}
    return mlx_lm.batch_generate(
        model, tokenizer, prompts, max_tokens=tokens, return_token_ids=True, **options
    ).token_ids


def sample_mlx_lm(job):
    """It records no alternatives, so it does less than dlm."""
    model, tokenizer = load(job)
    prompts = [encode(tokenizer, prompt) for prompt in job.prompts(32)]
    return lambda: sum(map(len, write(model, tokenizer, prompts, workload.SAMPLE_TOKENS, 1.0)))


def sweep_mlx_lm(job):
    """One batch a strength, with no clean scoring."""
    model, tokenizer = load(job)
    prompts = [encode(tokenizer, prompt) for prompt in job.prompts(8)]
    unit = workload.sweep_unit(getattr(model.args, "hidden_size", None) or model.args.n_embd)

    def tokens_at(kappa):
        with steered(model, {len(model.layers) // 2: kappa * unit}):
            return sum(map(len, write(model, tokenizer, prompts, workload.SWEEP_TOKENS, workload.TEMPERATURE)))

    return lambda: sum(map(tokens_at, workload.KAPPAS))


if __name__ == "__main__":
    workload.serve(globals())
