"""How far `kappa_tau2` of a default --fine sweep moves between seeds, and `s` between text lengths."""

import argparse

import numpy as np

import dlm
from dlm.files.corpora import scale_texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--random", type=int, help="sweep this random direction, in place of `tone`")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()

    bench = dlm.Workbench(dlm.load_model(arguments.model))
    layer, words = bench.layer_at(None), [text.split() for text in scale_texts()]
    lengths = {
        "8 words": [" ".join(text[:8]) for text in words],
        "bundled": scale_texts(),
        "200 words": [" ".join(scale_texts()[start : start + 4]) for start in range(0, len(words), 4)],
    }
    for name, texts in lengths.items():
        scale = dlm.measure_scales(bench.model, texts, [layer])[layer]
        print(f"{name}: s = {scale.scale_clean:.1f}, with sinks {scale.scale_with_sinks:.1f}", flush=True)

    boundaries = []
    for seed in range(arguments.seeds):
        sweep = dlm.run_sweep(bench, dlm.Variant(fine=True, random=arguments.random, judge="none", seed=seed))
        boundaries.append(sweep.kappa_tau2 or np.inf)
        replies = sum(point.replies for point in sweep.curve)
        print(f"seed {seed}: kappa_tau2 = {boundaries[-1]:.3f} from {replies} replies", flush=True)
    print(f"furthest from the mean: {np.abs(boundaries / np.mean(boundaries) - 1).max():.1%}")


if __name__ == "__main__":
    main()
