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


def count(usual, settings):
    return max(1, round(usual * settings["size"]))


def sweep_prompts(settings):
    files = [ROOT / "corpora" / language / name for language in ("en", "it") for name in ("probes_alt", "probes")]
    lines = [line for file in files for line in file.with_suffix(".jsonl").read_text("utf-8").splitlines()]
    return [json.loads(line)["request"] for line in lines][: count(8, settings)]


def sweep_unit(width):
    direction = np.random.default_rng(0).standard_normal(width)
    return (TYPICAL_SCALE * direction / np.linalg.norm(direction)).astype(np.float32)


def serve(sides):
    """A side loads what it needs and returns its work, which returns how many units it did."""
    work = sides[sys.argv[1]](json.loads(sys.argv[2]))
    started = time.perf_counter()
    units = work()
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"work": seconds, "units": units, "peak_bytes": peak}))
