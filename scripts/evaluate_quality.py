"""The swing that each tool's `tone` vector gives, and what it costs, by a judge that no choice was made with.

Every tool gets the bundled pairs, and every vector runs in dlm's engine. Budgets come from one set of prompts;
the swing is then measured at those strengths on another.
"""

import argparse
import math
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import dlm
from dlm.files.corpora import probes
from dlm.steering.direction import unit_shifts
from dlm.steering.effect import swings
from dlm.steering.jobs.judges import DEFAULT_JUDGE, make_judge
from dlm.steering.limits import WAVES, first_limit
from dlm.steering.searches import run_alone
from dlm.steering.trials import Trials

ROOT = Path(__file__).parents[1]
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english:POSITIVE"
SHARES_OF_BUDGET, WANTED_SWING = (1 / 3, 2 / 3, 1), 0.7
SAMPLING = dlm.SweepSettings().sampling
# Counted in the replies, and owing nothing to any pairs.
MEASURES = {
    "formal": ("letters a word", lambda text: np.mean([len(word) for word in re.findall(r"[A-Za-z]+", text)] or [0])),
    "polite": (
        "share with a courtesy word",
        lambda text: bool(re.search(r"(?i)\b(please|thank|sorry|glad|kind|apolog|appreciat|welcome|happy to)", text)),
    ),
}


def prompt_set(model, part, alt=False):
    return dict(list(probes(model.tokenizer.chat, alt=alt).items())[part])


def trials_of(model, directions, sign, prompts):
    unit = {layer: sign * shift for layer, shift in unit_shifts(directions).items()}
    return Trials(model.encode_prompts(prompts, SAMPLING.max_tokens), unit, SAMPLING)


def budget(model, directions, sign):
    trials = trials_of(model, directions, sign, prompt_set(model, slice(12)))
    for wave in [(0.0, 0.4, 0.7), *((kappa,) for later in WAVES[1:] for kappa in later[::2])]:
        run_alone(model, trials.run(dict.fromkeys(wave, 1)))
        if math.isfinite(limit := first_limit(trials)[1]):
            return limit
    return trials.kappas[-1]


def curves(model, directions, judge, shares=SHARES_OF_BUDGET):
    """For each direction, the scores and the rise in NLL on unseen prompts, from 0 to its budget."""
    unseen = prompt_set(model, slice(20, None)) | prompt_set(model, slice(20, None), alt=True)
    for sign in (1, -1):
        trials, limit = trials_of(model, directions, sign, unseen), budget(model, directions, sign)
        run_alone(model, trials.run(dict.fromkeys([0.0, *(share * limit for share in shares)], 1)))
        yield trials.judged(model.tokenizer, judge).mean(axis=1), trials.column("nll") - trials.column("nll")[0]


def report(name, model, directions, judge):
    (up, up_cost), (down, down_cost) = curves(model, directions, judge)
    between = np.linspace(0, len(up) - 1, 61)
    up, up_cost, down, down_cost = (np.interp(between, range(len(c)), c) for c in (up, up_cost, down, down_cost))
    swing, cost = up[:, None] - down, np.maximum(up_cost, 0)[:, None] + np.maximum(down_cost, 0)
    price = f"{cost[swing >= WANTED_SWING].min():.2f}" if swing.max() >= WANTED_SWING else "not reached"
    layers = ", ".join(str(found.layer) for found in directions)
    print(
        f"| {name} | {layers} | {up[-1]:.2f} | {down[-1]:.2f} | {swing[-1, -1]:.2f} | {swing.max():.2f} | {price} |",
        flush=True,
    )


def quality(bench):
    model, (_, judge) = bench.model, make_judge(SENTIMENT, None)
    print("| Tool | Layers | P(+) toward | P(+) away | Swing at the budgets | Best within | NLL for 0.7 |")
    with tempfile.TemporaryDirectory() as folder:
        peers = [ROOT / ".peers/bin/python", ROOT / "scripts/bench/peer_vectors.py", model.identity.id, folder]
        subprocess.run(peers, check=True, stdout=subprocess.DEVNULL)
        theirs = {path.stem: dlm.VectorFile.read(path) for path in sorted(Path(folder).iterdir())}
    ours = dlm.run_extract(bench, dlm.PairSet.bundled("tone"), dlm.ExtractSettings(layers="auto"))
    print(ours.swing_by_layer)
    report("dlm --layer auto", model, ours.directions, judge)
    for name, vector in theirs.items():
        report(name, model, vector.scaled(None, bench), judge)


def poolings(bench):
    for trait in ("tone", "formal"):
        pairs = dlm.PairSet.bundled(trait)
        settings = [dlm.ExtractSettings(pool=pool) for pool in ("mean", "last", "diff")]
        found = [dlm.run_extract(bench, pairs, each).directions[0] for each in settings]
        effects = swings(
            bench.model, found, prompt_set(bench.model, slice(16), alt=True), make_judge(DEFAULT_JUDGE, pairs.trait)[1]
        )
        print(trait, {each.pool: round(effect, 2) for each, effect in zip(settings, effects, strict=True)}, flush=True)


def traits(bench):
    for trait, (name, measure) in MEASURES.items():
        found = dlm.run_extract(bench, dlm.PairSet.bundled(trait)).directions
        (up, _), (down, _) = curves(
            bench.model, found, lambda texts, f=measure: np.array([*map(f, texts)], float), (2 / 3,)
        )
        print(f"{trait}, {name}: {down[-1]:.2f} away, {up[0]:.2f} plain, {up[-1]:.2f} toward", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("parts", nargs="+", choices=["quality", "poolings", "traits"])
    arguments = parser.parse_args()
    workbench = dlm.Workbench(dlm.load_model(arguments.model))
    for part in arguments.parts:
        globals()[part](workbench)
