"""dlm's side of each benchmark as a user types it. Each function writes the input files and gives the arguments."""

import json

import numpy as np
import workload


def on_model(job):
    return ["-m", job.model, "--backend", job.backend, "--dtype", job.dtype]


def jsonl(job, records):
    (path := job.file("input.jsonl")).write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def swept(job, prompts):
    return ["sweep", *on_model(job), "--random", 0, "--judge", "none", "--prompts", jsonl(job, job.prompts(prompts))]


def sweep(job):
    return [*swept(job, 8), "--kappas", ",".join(map(str, workload.KAPPAS))]


def extract_shared(job):
    pairs = [{"prompt": workload.SHARED_REQUEST, "chosen": a, "rejected": b} for a, b in job.pairs_with_prefix()]
    return ["extract", jsonl(job, pairs), *on_model(job), "--layer", "all", "--pool", "last"]


def extract_unshared(job):
    pairs = [{"chosen": a, "rejected": b} for a, b in job.unrelated_pairs()]
    return ["extract", jsonl(job, pairs), *on_model(job), "--raw", "--pool", "last", "--method", "mean"]


def extract_turns(job):
    return ["extract", jsonl(job, job.pairs_of_many_turns()), *on_model(job)]


def sample(job):
    chats, tokens, temperature = job.chats()
    prompts = jsonl(job, [{"messages": chat} for chat in chats])
    return ["sample", *on_model(job), "--prompts", prompts, "--max-tokens", tokens, "--temp", temperature]


def verify(job):
    return ["verify", job.file("replies.json"), *on_model(job)]


sample_uneven = sample_system = sample_ending = sample
verify_long = verify


def align(job):
    (path := job.file("bitext.txt")).write_text("".join(f"{a} ||| {b}\n" for a, b in job.bitext()), "utf-8")
    return ["align", "--bitext", path, "--pharaoh"]


def attribute(job):
    pairs = [{"prompt": workload.ATTRIBUTED_PROMPT, "target": a, "contrast": b} for a, b in job.contrasts()]
    flags = "--raw --encoder none --alignments position --prefix shared --attribute saliency"
    return ["align", "--pairs", jsonl(job, pairs), "-m", job.model, *flags.split()]


def without_a_model(job):
    chosen, rejected = np.random.default_rng(0).normal(size=(2, job.count(256), 4096)).astype(np.float32)
    np.savez(job.file("states.npz"), chosen=chosen + 1, rejected=rejected)
    return {
        "--help": ["--help"],
        "a usage error": ["sweep", "--fine", "--predict"],
        "extract --states": ["extract", "--states", job.file("states.npz")],
        "export": ["export", workload.ROOT / "tests/examples/sweep.json", "-o", job.file("vector.gguf")],
    }
