"""Time and peak memory of reading a file of pairs, against its size."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import dlm
from dlm.files.corpora import scale_texts

WORDS = " ".join(scale_texts()).split()
SHAPES = {
    "TRL": lambda prompt, *replies: [
        {
            side: [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
            for side, reply in zip(("chosen", "rejected"), replies, strict=True)
        }
    ],
    "hh-rlhf": lambda prompt, chosen, rejected: [
        {"chosen": f"Human: {prompt}\n\nAssistant: {chosen}", "rejected": f"Human: {prompt}\n\nAssistant: {rejected}"}
    ],
    "HelpSteer": lambda prompt, *replies: [
        {"prompt": prompt, "response": reply, "helpfulness": score} for score, reply in enumerate(replies)
    ],
}


def measure(path):
    read, before, started = dlm.PairSet.read, peak_megabytes(), time.perf_counter()
    pairs = len(read(path).pairs)
    size, seconds = Path(path).stat().st_size / 1e6, time.perf_counter() - started
    print(f"| {Path(path).stem} | {pairs:,} | {size:.0f} | {seconds:.1f} | {peak_megabytes() - before:.0f} |")


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main():
    print("| Shape | Pairs | File, MB | Seconds | Added memory, MB |", flush=True)
    random = np.random.default_rng(0)
    for name, shape in SHAPES.items():
        for count in (10_000, 100_000):
            with tempfile.TemporaryDirectory() as folder:
                with (path := Path(folder, f"{name}.jsonl")).open("w") as file:
                    for _ in range(count):
                        texts = (" ".join(WORDS[at] for at in row) for row in random.integers(len(WORDS), size=(3, 40)))
                        file.writelines(json.dumps(record) + "\n" for record in shape(*texts))
                subprocess.run([sys.executable, __file__, path], check=True)


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
