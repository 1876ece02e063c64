"""The inputs and the stopwatch that both sides share. It runs in both environments."""

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
KAPPAS = np.linspace(0, 1.5, 16)
TYPICAL_SCALE = 60
SWEEP_TOKENS = 32
TEMPERATURE = 0.7
REPLY_PROMPT, REPLY_TOKENS, REQUERIES = "Tell me about your week.", 256, 20
ATTRIBUTED_MODEL, ATTRIBUTED_PROMPT = "openai-community/gpt2", "The report said that"
# Twenty GPT-2 tokens each, and none the same in the same place.
TARGET = (
    " the old bridge would stay closed until spring because workers had found deep cracks in two of its main towers"
)
CONTRAST = " a new road could open soon after winter since many people now want more ways to reach this small city"


def count(usual, settings):
    return max(1, round(usual * settings["size"]))


def sweep_prompts(settings):
    files = [ROOT / "corpora" / language / name for language in ("en", "it") for name in ("probes_alt", "probes")]
    lines = [line for file in files for line in file.with_suffix(".jsonl").read_text("utf-8").splitlines()]
    return [json.loads(line)["request"] for line in lines][: count(8, settings)]


def sweep_unit(width):
    direction = np.random.default_rng(0).standard_normal(width)
    return (TYPICAL_SCALE * direction / np.linalg.norm(direction)).astype(np.float32)


def bundled_texts(language):
    files = [ROOT / "corpora" / language / f"{trait}.jsonl" for trait in ("negtone", "formal", "polite", "tone")]
    pairs = [json.loads(line) for file in files for line in file.read_text("utf-8").splitlines()]
    return [pair[side] for pair in pairs for side in ("chosen", "rejected")]


def bitext(settings):
    if settings["bitext"]:
        pairs = [line.split("|||") for line in Path(settings["bitext"]).read_text("utf-8").splitlines()]
    else:
        pairs = list(zip(bundled_texts("en"), bundled_texts("it"), strict=False))
    return [(first.strip(), second.strip()) for first, second in pairs][: count(447, settings)]


def replies(settings):
    """Texts to check, each longer than `REPLY_TOKENS`."""
    texts = bundled_texts("en")
    return [" ".join(texts[start : start + 20]) for start in range(count(2, settings))]


def serve(sides):
    """A side loads what it needs and returns its work, which returns how many units it did."""
    work = sides[sys.argv[1]](json.loads(sys.argv[2]))
    started = time.perf_counter()
    units = work()
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"work": seconds, "units": units, "peak_bytes": peak}))
