"""Pools of served replies and their evidence, made once and kept under .tools for the evaluation."""

import gc
import json
import os
import sys
from contextlib import contextmanager
from ctypes.util import find_library
from dataclasses import fields
from functools import lru_cache
from pathlib import Path

import llama_cpp
import numpy as np

import dlm
from dlm.endpoints.connect import connect
from dlm.files.corpora import audit_prompts
from dlm.files.envelope import parse_artifact
from dlm.files.prompts import parse_prompts
from dlm.verification.artifacts import SampleArtifact
from dlm.verification.evidence import Evidence, gather
from dlm.verification.jobs.sample_endpoint import sample_endpoint
from dlm.verification.jobs.sample_locally import sample_locally
from dlm.verification.reference import LocalReference
from dlm.verification.replay import replay
from dlm.verification.requests import SampleSettings

SMALL, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))
GPT2, DISTILGPT2, PYTHIA = "openai-community/gpt2", "distilbert/distilgpt2", "EleutherAI/pythia-160m"
SMOL_SYSTEM_PROMPT = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"

# With this many requests at once llama.cpp multiplies through BLAS, which is several times faster on a CPU.
# Quantised pools use few, so that they run through its own kernels as they would for a user.
SLOTS = 128

TUNING = os.environ.get("TUNING") == "1"
FOLDER = llama_cpp.TOOLS / ("tuning" if TUNING else "held_out")
HELD_OUT = Path(__file__).parent / "data" / "held_out_prompts.txt"
PROMPTS = audit_prompts() if TUNING else parse_prompts(dlm.Source.read(HELD_OUT))
SEED = 0 if TUNING else 1001


@lru_cache(maxsize=2)
def model(name, dtype="float32", bits=None):
    gc.collect()
    return dlm.load_model(name, dlm.Runtime(backend="torch", dtype=dtype, weight_bits=bits))


def local(name, dtype="float32", temperature=1.0, declared=None):
    def sample(prompts, settings):
        result = sample_locally(model(name, dtype), prompts, settings.model_copy(update={"temperature": temperature}))
        for record in result.records:
            record.request["temperature"] = declared or temperature
        return result

    return sample


def remote(server, name="served", hidden=None, system=None):
    """Replies with sampler values or a system prompt that the recorded requests do not show."""

    def sample(prompts, settings):
        sent = {
            place: [{"role": "system", "content": system}, {"role": "user", "content": text}]
            for place, text in prompts.items()
        }
        with server() as url:
            endpoint = connect(url, name, concurrency=len(prompts), timeout=1800)
            endpoint.dialect.extras |= hidden or {}
            result = sample_endpoint(endpoint, sent if system else prompts, settings)
        for record in result.records:
            record.request.update({"top_k": 0, "top_p": 1, "messages": record.request["messages"][-1:]})
        return result

    return sample


def llama(precision, slots=SLOTS, name=SMALL):
    return lambda: llama_cpp.serving(name, precision, slots=slots)


@contextmanager
def mlx_server():
    """mlx_lm.server on a float32 copy: on Linux, MLX runs bfloat16 too slowly to fill a pool."""
    folder = llama_cpp.TOOLS / "smol-float32"
    if not folder.exists():
        from transformers import AutoModelForCausalLM, AutoTokenizer

        AutoModelForCausalLM.from_pretrained(SMALL, dtype="float32").save_pretrained(folder)
        AutoTokenizer.from_pretrained(SMALL).save_pretrained(folder)
        # mlx-lm reads the RoPE base only under its older name, and would otherwise serve a different model.
        config = json.loads((folder / "config.json").read_bytes())
        (folder / "config.json").write_text(
            json.dumps(config | {"rope_theta": config["rope_parameters"]["rope_theta"]})
        )
    blas = {"LD_PRELOAD": find_library("openblas")} if sys.platform == "linux" else {}
    with llama_cpp.running([sys.executable, "-m", "mlx_lm", "server", "--model", folder], os.environ | blas) as url:
        yield url


# For each pool: how it is served, how many replies, and how long.
POOLS = {
    "f16": (remote(llama("F16")), 128, 64),
    "q4": (remote(llama("Q4_K_M", slots=2)), 100, 16),
    "q8": (remote(llama("Q8_0", slots=2)), 24, 64),
    "top_k": (remote(llama("F16"), hidden={"top_k": 40}), 64, 64),
    "top_p": (remote(llama("F16"), hidden={"top_p": 0.9}), 64, 64),
    "helpful": (remote(llama("F16"), system=f"{SMOL_SYSTEM_PROMPT} Be helpful."), 96, 64),
    "mlx": (remote(mlx_server, "default_model"), 32, 64),
    "bf16": (local(SMALL, "bfloat16"), 96, 64),
    "cool": (local(SMALL, temperature=0.8, declared=1.0), 64, 64),
    "ghost": (local(SMALL), 96, 96),
    "greedy": (local(SMALL, "bfloat16", temperature=0), 32, 32),
    "large": (local(LARGE), 128, 16),
    "gpt2": (local(GPT2, "bfloat16"), 64, 64),
    "distilgpt2": (local(DISTILGPT2), 128, 16),
    "pythia": (local(PYTHIA, "bfloat16"), 64, 64),
}


@lru_cache
def records(pool):
    path = FOLDER / f"{pool}.json"
    if not path.exists():
        serve, replies, tokens = POOLS[pool]
        # The ghostwriter's pool has prompts that no other pool uses, three times over.
        prompts = list(PROMPTS.values())[-32:] * 3 if pool == "ghost" else list(PROMPTS.values())[:replies]
        sample = serve({str(n): text for n, text in enumerate(prompts)}, SampleSettings(max_tokens=tokens, seed=SEED))
        FOLDER.mkdir(parents=True, exist_ok=True)
        path.write_bytes(sample.to_json())
    return parse_artifact(dlm.Source.read(path), SampleArtifact).records


def kept(name, compute):
    path = FOLDER / f"{name.replace('/', '-')}.npz"
    if not path.exists():
        found = compute()
        np.savez(path, **{column.name: getattr(found, column.name) for column in fields(found)})
    return Evidence(**np.load(path))


def scored(pool, name, dtype="float32", bits=None, text_only=False, replies=None):
    """The pool's evidence against local weights."""

    def compute():
        pooled = records(pool)[:replies]
        reference = LocalReference(model(name, dtype, bits))
        return gather([replay(record, reference.vocabulary, text_only) for record in pooled], reference)

    return kept(f"{pool} {name} {dtype} {bits} {text_only} {replies}", compute)
