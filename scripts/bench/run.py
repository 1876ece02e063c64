"""Times dlm and its peers in turns, each in a process of its own, and prints the ratios."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from dlm.models.checkpoint import find_checkpoint
from dlm.models.torch_backend import TorchBackend

HERE = Path(__file__).parent
PEER_PYTHON = HERE.parents[1] / ".peers" / "bin" / "python"
PEERS = {
    "sweep": ["steering_vectors"],
    "verify": ["requeries"],
    "align": ["simalign", "inseq"],
    "attribute": ["inseq"],
}


def measure(python, script, side, settings):
    started = time.perf_counter()
    command = [python, HERE / script, side, json.dumps(settings)]
    environment = os.environ | {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    printed = subprocess.check_output(command, env=environment, text=True)
    return json.loads(printed.splitlines()[-1]) | {"process": time.perf_counter() - started}


def compare(case, settings, rounds):
    sides = {"dlm": (sys.executable, "ours.py", case)}
    sides |= {peer: (PEER_PYTHON, "theirs.py", f"{case}_{peer}") for peer in PEERS[case]}
    runs = [{name: measure(*side, settings) for name, side in sides.items()} for _ in range(rounds)]
    best = {name: min((run[name] for run in runs), key=lambda result: result["work"]) for name in sides}
    for name, result in best.items():
        work, process = (result[key] / best["dlm"][key] for key in ("work", "process"))
        print(
            f"| {case} | {name} | {result['units']} | {result['work']:.2f} ({work:.1f}×) "
            f"| {result['process']:.1f} ({process:.1f}×) | {result['peak_bytes'] / 1e9:.2f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(PEERS)}; default all")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--size", type=float, default=1, help="the input, as a multiple of the usual one")
    parser.add_argument("--rounds", type=int, default=1, help="the best round of each side counts")
    parser.add_argument("--bitext", help="`a ||| b` lines for align; default: the bundled pairs, across languages")
    arguments = parser.parse_args()

    checkpoint, hardware = find_checkpoint(arguments.model), TorchBackend.hardware(None)
    dtype = hardware.dtype_for(checkpoint)
    settings = {"model": str(checkpoint.folder), "device": hardware.device, "dtype": dtype, "size": arguments.size}
    settings["bitext"] = arguments.bitext
    print(f"{arguments.model} on {hardware.device} in {dtype}, size {arguments.size:g}\n")
    print("| Work | Tool | Units | Work, s | Process, s | Peak, GB |\n|---|---|--:|--:|--:|--:|")
    for case in arguments.cases or PEERS:
        compare(case, settings, arguments.rounds)


if __name__ == "__main__":
    main()
