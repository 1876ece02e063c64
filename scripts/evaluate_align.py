"""Alignment error rates, tokenizer coverage and agreement with inseq, on data that is not in this repository.

    python scripts/evaluate_align.py --gold DIR --inseq FILE

DIR holds NAME.src-tgt and NAME.gold as awesome-align ships them. FILE holds inseq's output for some pairs.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import dlm
from dlm.alignment.error_rate import Gold, error_rate
from dlm.alignment.jobs.align import gold_for
from dlm.alignment.readers import parse_bitext

DISTANT = Path(__file__).parent / "data" / "distant_links.txt"
DISTANT_PARTS = {"Japanese": slice(20), "Chinese": slice(20, 30), "others": slice(30, None)}
TOKENIZERS = ("openai-community/gpt2", "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct")


def report_gold(bitext):
    pairs, settings = parse_bitext(dlm.Source.read(bitext)), dlm.AlignSettings(already_split=True)
    gold = gold_for(dlm.Source.read(bitext.with_suffix(".gold")), pairs, settings, None, lambda message: None)
    found = dlm.run_align(pairs, settings).linked_words()
    lines = {"all": slice(None), "odd": slice(0, None, 2), "even": slice(1, None, 2)}
    print(bitext.stem, {name: f"{error_rate(found[part], gold[part]):.2%}" for name, part in lines.items()})
    texts = [text for pair in pairs for text in (pair.target, pair.contrast)]
    for name in TOKENIZERS:
        explainer = dlm.Explainer(name, weights=False)
        sides = [explainer.side(dlm.TextPair(text, text, "Say:"), text) for text in texts]
        lost = sum(
            not side.covering((i, i + 1)) for side, text in zip(sides, texts, strict=True) for i in range(len(text))
        )
        print(f"  {name}: {lost} characters lost in {len(texts)} sentences")


def report_distant():
    """On the model-labelled pairs with which the position prior was tuned."""
    lines = [line for line in DISTANT.read_text("utf-8").splitlines() if not line.startswith("#")]
    pairs, gold = [], []
    for line in lines:
        first, second = ([word.partition("/")[::2] for word in side.split()] for side in line.split("|||"))
        pairs.append(dlm.TextPair(*(" ".join(word for word, _ in side) for side in (first, second))))
        links = {
            (i, j) for i, (_, one) in enumerate(first) for j, (_, other) in enumerate(second) if one and one == other
        }
        gold.append(Gold(links, links))
    found = dlm.run_align(pairs, dlm.AlignSettings(already_split=True)).linked_words()
    print({name: f"{error_rate(found[part], gold[part]):.1%}" for name, part in DISTANT_PARTS.items()})


def report_inseq(case):
    explainer, pair = dlm.Explainer(case["model"]), dlm.TextPair(case["target"], case["contrast"], case["input"])
    for run in case["runs"].values():
        settings = {"encoder": "none", "alignments": run["alignments_used"][0]}
        own = dlm.run_align([pair], dlm.AlignSettings(**settings), explainer).steps
        shared = dlm.run_align(
            [pair], dlm.AlignSettings(**settings, prefix="shared", attribute=run["method"]), explainer
        )
        scores = max(
            abs(getattr(s, key) - values[i]) for key, values in run["step_scores"].items() for i, s in enumerate(own)
        )
        worst = 0
        for column, step in enumerate(shared.steps):
            theirs = [row[column] for row in (run["source_l2"] or []) + run["target_l2"] if row[column] is not None]
            worst = max(worst, np.abs(np.subtract(step.attribution, theirs)).max() / (max(theirs) or 1))
        print(
            f"{case['id']} {run['method']}: scores within {scores:.1e}, attributions {worst:.1e} of a column's maximum"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gold", type=Path)
    parser.add_argument("--inseq", type=Path)
    arguments = parser.parse_args()
    report_distant()
    for bitext in sorted(arguments.gold.glob("*.src-tgt")) if arguments.gold else []:
        report_gold(bitext)
    for case in json.loads(arguments.inseq.read_bytes())["cases"] if arguments.inseq else []:
        report_inseq(case)


if __name__ == "__main__":
    main()
