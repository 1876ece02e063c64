"""The swing that each tool's `tone` vector gives, and what it costs, by a judge that no choice was made with.

Every tool gets the bundled pairs, and every vector runs in dlm's engine. Budgets come from one set of prompts;
the swing is then measured at those strengths on another.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import dlm
from dlm.datatypes import silent
from dlm.files.corpora import probes
from dlm.report.tables import layers_of
from dlm.steering.direction import unit_shifts
from dlm.steering.effect import swings
from dlm.steering.goal import Goal
from dlm.steering.jobs.goals import goal_of
from dlm.steering.jobs.judges import DEFAULT_JUDGE, make_judge
from dlm.steering.judge import Judge, by_reply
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


def trials_of(bench, vector, sign, meter):
    unit = {layer: sign * shift for layer, shift in unit_shifts(vector.scaled(None, bench)).items()}
    return Trials(meter.prompts, unit, SAMPLING, meter.instructed)


def budget(bench, vector, sign, goal):
    meter = goal.meter(bench.model, prompt_set(bench.model, slice(16)), SAMPLING.max_tokens, silent)
    trials, unit = trials_of(bench, vector, sign, meter), vector.trained_kappa or 1
    for wave in [(0.0, 0.4, 0.7), *((kappa,) for later in WAVES[1:] for kappa in later)]:
        run_alone(bench.model, trials.run({kappa * unit: 1 for kappa in wave}))
        if first_limit(trials, meter)[0] != "range":
            break
    return first_limit(trials, meter)[1]


def curves(bench, vector, trait, judge, shares=SHARES_OF_BUDGET):
    """For each direction, the scores and the rise in NLL on unseen prompts, from 0 to the budget of a sweep."""
    model = bench.model
    unseen = prompt_set(model, slice(20, None)) | prompt_set(model, slice(20, None), alt=True)
    meter = Goal().meter(model, unseen, SAMPLING.max_tokens, silent)
    for sign in (1, -1):
        goal = goal_of(model, trait, sign < 0, "none", trait.instruction(sign < 0), SAMPLING.max_tokens)
        trials, limit = trials_of(bench, vector, sign, meter), budget(bench, vector, sign, goal)
        run_alone(model, trials.run(dict.fromkeys([0.0, *(share * limit for share in shares)], 1)))
        scores = judge.score(trials.transcripts(model.tokenizer, [*unseen.values()]))
        yield scores.mean(axis=1), trials.column("nll") - trials.column("nll")[0]


def report(name, bench, vector):
    judge = make_judge(SENTIMENT, None, bench.model)
    (up, up_cost), (down, down_cost) = curves(bench, vector, dlm.PairSet.bundled("tone").trait, judge)
    between = np.linspace(0, len(up) - 1, 61)
    up, up_cost, down, down_cost = (np.interp(between, range(len(c)), c) for c in (up, up_cost, down, down_cost))
    swing, cost = up[:, None] - down, np.maximum(up_cost, 0)[:, None] + np.maximum(down_cost, 0)
    price = f"{cost[swing >= WANTED_SWING].min():.2f}" if swing.max() >= WANTED_SWING else "not reached"
    layers = layers_of(vector.directions)
    print(
        f"| {name} | {layers} | {up[-1]:.2f} | {down[-1]:.2f} | {swing[-1, -1]:.2f} | {swing.max():.2f} | {price} |",
        flush=True,
    )


def quality(bench):
    model, tone = bench.model, dlm.PairSet.bundled("tone")
    print("| Tool | Layers | P(+) toward | P(+) away | Swing at the budgets | Best within | NLL for 0.7 |")
    with tempfile.TemporaryDirectory() as folder:
        peers = [ROOT / ".peers/bin/python", ROOT / "scripts/bench/peer_vectors.py", model.identity.id, folder]
        subprocess.run([*peers, ROOT / "corpora/en/tone.jsonl"], check=True, stdout=subprocess.DEVNULL)
        theirs = {path.stem: dlm.VectorFile.read(path) for path in sorted(Path(folder).iterdir())}
    ours = dlm.VectorFile.of(dlm.run_extract(bench, tone, dlm.ExtractSettings(layers="auto")))
    for name, vector in ({"dlm --layer auto": ours} | theirs).items():
        report(name, bench, vector)


def trained(bench):
    vector = dlm.run_extract(bench, dlm.PairSet.bundled("tone"), dlm.ExtractSettings(method="train"))
    report("dlm --method train", bench, dlm.VectorFile.of(vector))


def poolings(bench):
    for trait in ("tone", "formal"):
        pairs = dlm.PairSet.bundled(trait)
        settings = [dlm.ExtractSettings(pool=pool) for pool in ("mean", "last", "diff")]
        found = [dlm.run_extract(bench, pairs, each).directions[0] for each in settings]
        judge = make_judge(DEFAULT_JUDGE, pairs.trait, bench.model)
        effects = swings(bench.model, found, prompt_set(bench.model, slice(16), alt=True), judge)
        print(trait, {each.pool: round(effect, 2) for each, effect in zip(settings, effects, strict=True)}, flush=True)


def traits(bench):
    for trait, (name, measure) in MEASURES.items():
        vector = dlm.VectorFile.of(dlm.run_extract(bench, dlm.PairSet.bundled(trait)))
        judge = Judge(name, by_reply(lambda _, texts, f=measure: np.array([*map(f, texts)], float)))
        (up, _), (down, _) = curves(bench, vector, vector.trait, judge, (2 / 3,))
        print(f"{trait}, {name}: {down[-1]:.2f} away, {up[0]:.2f} plain, {up[-1]:.2f} toward", flush=True)


def randoms(bench):
    """Random directions under the judge of `tone`. Where one gets no strength, it is evaluated at half its budget."""
    for seed in range(10):
        sweep = dlm.run_sweep(bench, dlm.Variant(random=seed))
        settings = dlm.EvaluateSettings(kappa=None if sweep.recommended else sweep.budget.kappa / 2, max_tokens=48)
        evaluation = dlm.run_evaluate(bench, dlm.VectorFile.of(sweep), settings)
        print(
            f"seed {seed}: recommended {sweep.recommended and sweep.recommended.kappa}; {evaluation.conclusion}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("parts", nargs="+", choices=["trained", "quality", "poolings", "traits", "randoms"])
    arguments = parser.parse_args()
    workbench = dlm.Workbench(dlm.load_model(arguments.model))
    for part in arguments.parts:
        globals()[part](workbench)
