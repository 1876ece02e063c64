"""How well `verify --steer` measures a vector at κ = 0.5 in the real llama-server, and whether back ends agree."""

import argparse
import os
import subprocess
import sys
import tempfile
from ctypes.util import find_library
from pathlib import Path

import llama_cpp
import numpy as np
from verify_pools import PROMPTS, SMALL

import dlm
from dlm.verification.readers import Traffic

REPLIES, TOKENS = 2, 64
PEER_PYTHON = Path(__file__).parents[1] / ".peers" / "bin" / "python"


def served(precision, vector, scale, trials, first=0):
    """A sample for each trial, of two replies to prompts of its own."""
    prompts = list(PROMPTS.items())[first * REPLIES : (first + trials) * REPLIES]
    with llama_cpp.serving(SMALL, precision, "--control-vector-scaled", f"{vector}:{scale}", slots=2) as url:
        endpoint, settings = dlm.connect(url, "served"), dlm.SampleSettings(max_tokens=TOKENS, seed=1001)
        return [
            dlm.sample_endpoint(endpoint, dict(prompts[i : i + REPLIES]), settings)
            for i in range(0, len(prompts), REPLIES)
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5, help="on Q4_K_M, for each scale")
    trials = parser.parse_args().trials
    folder = Path(tempfile.mkdtemp())
    vector = dlm.run_extract(dlm.Workbench(dlm.load_model(SMALL)), dlm.PairSet.bundled("tone"))
    doses = [dlm.run_export(dlm.VectorFile.of(vector), folder / "tone.gguf", kappa=0.5)]
    referee = dlm.LocalReferee(SMALL)

    print("| Weights | True fraction | Estimates | Largest error | Intervals that hold it | Verdicts |")
    for precision, expect, count in (("F16", "full", 1), ("Q4_K_M", "4bit", trials)):
        for index, scale in enumerate((1, 0.5, 0, -1)):
            samples = served(precision, folder / "tone.gguf", scale, count, first=index * count)
            traffic = [Traffic(dlm.Source("served", b""), sample.records) for sample in samples]
            verdicts = [dlm.run_verify(each, referee, dlm.VerifySettings(expect=expect), doses) for each in traffic]
            found = np.array([verdict.steering.applied_fraction for verdict in verdicts])
            held = sum(v.steering.interval[0] <= scale <= v.steering.interval[1] for v in verdicts)
            bands = [verdict.verdict for verdict in verdicts]
            print(
                f"| {precision} | {scale} | {found.round(3)} | {np.abs(found - scale).max():.3f} | {held} | {bands} |",
                flush=True,
            )
            if (precision, scale) == ("F16", 1):
                print(f"llama.cpp F16 against PyTorch: {verdicts[0].mean_difference:.4f} nats")
                compare_mlx(folder)

    script = f"import repeng; print(*repeng.ControlVector.import_gguf({str(folder / 'tone.gguf')!r}).directions)"
    print("repeng imports layer", subprocess.check_output([PEER_PYTHON, "-c", script], text=True))


def compare_mlx(folder):
    flags = ["-m", SMALL, "--steer", folder / "tone.gguf", "--dtype", "float32"]
    blas = {"LD_PRELOAD": find_library("openblas")} if sys.platform == "linux" else {}
    command = [sys.executable, "-m", "dlm", "sample", *flags, "--backend", "mlx", "--prompt", "Tell a story."]
    subprocess.run(
        [*command, "--max-tokens", "32", "-o", folder / "mlx.json"],
        env=os.environ | blas,
        check=True,
        capture_output=True,
    )
    traffic, doses = (
        dlm.parse_traffic(dlm.Source.read(folder / "mlx.json")),
        [dlm.VectorFile.read(folder / "tone.gguf").dose()],
    )
    print(
        f"MLX against PyTorch: {dlm.run_verify(traffic, dlm.LocalReferee(SMALL), doses=doses).mean_difference:.1e} nats"
    )


if __name__ == "__main__":
    main()
