"""A study of twelve variants of one model against twelve calls of `dlm sweep`, as whole processes."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilgpt2"
VARIANTS = {"trait": ["tone", "formal", "polite", "negtone"], "random": [0, 1, 2, 3, 4], "shuffle": [0, 1, 2]}
MANIFEST = f"""
sweep = {{ n_prompts = 8, max_tokens = 24 }}
variants = {{ traits = {VARIANTS["trait"]}, random = {VARIANTS["random"]}, shuffle = {VARIANTS["shuffle"]} }}
models = [{{ id = "{MODEL}" }}]
"""


def seconds(folder, *arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "dlm", *map(str, arguments)], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


with tempfile.TemporaryDirectory() as folder:
    Path(folder, "study.toml").write_text(MANIFEST)
    together = seconds(folder, "study", "study.toml", "-o", "out")
    common = ["sweep", MODEL, "--n-prompts", 8, "--max-tokens", 24]
    apart = sum(seconds(folder, *common, f"--{flag}", value) for flag, values in VARIANTS.items() for value in values)
print(f"{MODEL}: the study took {together:.0f} s and the sweeps {apart:.0f} s, {apart / together:.1f} times as long")
