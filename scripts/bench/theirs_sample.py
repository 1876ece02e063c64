"""The peers of `sample`. They run in dlm's environment, so they have the same transformers as it has."""

import atexit
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import httpx
import torch
import workload
from theirs import load, rendered
from transformers import ContinuousBatchingConfig, GenerationConfig

# Without a paged kernel every query meets every key of its batch, so on a CPU small batches are the fastest.
CONTINUOUS_ON_A_CPU = {"page_size": 32, "num_blocks": 640, "max_batch_tokens": 256}
SERVER_SLOTS = 16


def prepared(job):
    model, tokenizer = load(job.model, job.dtype, ends=job.case == "sample_ending")
    chats, tokens, temperature = job.chats()
    prompts = [tokenizer.encode(rendered(tokenizer, chat), add_special_tokens=False) for chat in chats]
    sampling = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {"do_sample": False}
    return model, tokenizer, prompts, sampling | {"max_new_tokens": tokens}


def generate(rows, job):
    """In batches of that many rows, sorted by length."""
    model, tokenizer, prompts, options = prepared(job)
    prompts.sort(key=len)

    @torch.inference_mode()
    def tokens_for(batch):
        inputs = tokenizer.pad({"input_ids": batch}, return_tensors="pt").to(model.device)
        written = model.generate(**inputs, **options, output_logits=True, return_dict_in_generate=True)
        best = [step.log_softmax(-1).topk(workload.ALTERNATIVES).values.cpu() for step in written.logits]
        stops = written.sequences[:, -len(best) : -1] == (model.generation_config.eos_token_id or -1)
        return int((stops.cumsum(1) == 0).sum()) + len(batch)

    return lambda: sum(tokens_for(prompts[start : start + rows]) for start in range(0, len(prompts), rows))


generate_8, generate_64 = partial(generate, 8), partial(generate, 64)


def continuous_batching(job):
    """It records no alternatives, so it does less than dlm."""
    model, _, prompts, options = prepared(job)
    config = GenerationConfig(**options, eos_token_id=model.generation_config.eos_token_id or -1)
    tuned = CONTINUOUS_ON_A_CPU | {"max_requests_per_batch": 32 if job.case == "sample_ending" else 8}
    batching = ContinuousBatchingConfig(**tuned if job.device == "cpu" else {})
    return lambda: sum(len(each.generated_tokens) for each in model.generate_batch(prompts, config, batching).values())


def llama_server(job):
    sys.path.append(str(workload.ROOT / "scripts"))
    import llama_cpp

    (chats, tokens, temperature), stack = job.chats(), ExitStack()
    longest = 2 * max(len(turn["content"].split()) for chat in chats for turn in chat) + 2 * workload.SYSTEM_WORDS
    precision = {"float32": "F32", "bfloat16": "BF16", "float16": "F16"}[job.dtype]
    flags = ["-c", SERVER_SLOTS * (longest * (job.case != "sample_ending") + 2 * tokens)]
    url = stack.enter_context(llama_cpp.serving(job.model, precision, *flags, slots=SERVER_SLOTS))
    atexit.register(stack.close)
    fields = {"max_tokens": tokens, "temperature": temperature, "top_k": 0, "top_p": 1, "min_p": 0}
    fields |= {"ignore_eos": job.case != "sample_ending", "logprobs": True, "top_logprobs": workload.ALTERNATIVES}

    def tokens_for(chat):
        reply = httpx.post(f"{url}/chat/completions", json=fields | {"messages": chat}, timeout=None)
        return reply.raise_for_status().json()["usage"]["completion_tokens"]

    return lambda: sum(ThreadPoolExecutor(SERVER_SLOTS).map(tokens_for, chats))


if __name__ == "__main__":
    workload.serve(globals())
