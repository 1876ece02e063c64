"""Held-out accuracy on A/B questions: evaluate_persona.py MODEL FILE...

The files are the persona sets of Perez et al. (2022), as Tan et al. (2024) prepared them for steering-bench.
"""

import sys

import dlm

bench = dlm.Workbench(dlm.load_model(sys.argv[1]))
print("| Set | Held-out pairs | Plain | Toward | Away |")
for path in sys.argv[2:]:
    pairs = dlm.PairSet.read(path)
    check = dlm.run_extract(bench, pairs, dlm.ExtractSettings(method="train")).held_out
    figures = " | ".join(f"{each:.2f}" for each in (check.plain_accuracy, check.accuracy, check.away_accuracy))
    print(f"| {pairs.name} | {check.pairs} | {figures} |", flush=True)
