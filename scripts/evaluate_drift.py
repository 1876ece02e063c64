"""How often `verify` is right from two samples, from text alone, and when only some requests are swapped.

Every request is greedy and 16 tokens long, as in a default sample of an endpoint with no log-probabilities.
llama-server answers each once for each pool, and the text rows drop the log-probabilities. No two trials of a row
share a request. TRIALS=25 makes a shorter run, and a later one adds to its pools.
"""

import argparse
import os
from functools import cache
from itertools import product

import llama_cpp
import numpy as np
from pydantic import TypeAdapter
from verify_pools import FOLDER, LARGE, PROMPTS, SMALL, SMOL_SYSTEM_PROMPT, model

import dlm
from dlm.endpoints.records import Record
from dlm.verification.comparison import compare
from dlm.verification.drift import wording_p_value
from dlm.verification.evidence import gather
from dlm.verification.independence import with_independent_draws
from dlm.verification.odds import band_of
from dlm.verification.reference import LocalReference
from dlm.verification.replay import replay
from dlm.verification.twins import Twins
from dlm.verification.verdict import run_tests

TOKENS, TRIALS = 16, int(os.environ.get("TRIALS", "100"))
GREETINGS = ("Hi.", "Hello!", "Listen.", "Well?", "Okay.", "Help!", "Now:")
SIGNATURES = ("", " Thanks.", " Please.", " Go on.", " Briefly.", " Cheers!")
ASKED = [f"{hi} {text}{bye}" for bye, hi, text in product(SIGNATURES, GREETINGS, PROMPTS.values())]
# The model, its weights, the server's flags and slots, and any system prompt that it adds.
POOLS = {
    "F16": (SMALL, "F16", ["-fa", "off"], 64, None),
    "F16, flash attention": (SMALL, "F16", ["-fa", "on"], 48, None),
    "BF16": (SMALL, "BF16", ["-fa", "on"], 40, None),
    "Q8_0": (SMALL, "Q8_0", [], 16, None),
    "Q4_K_M": (SMALL, "Q4_K_M", [], 16, None),
    "360M": (LARGE, "F16", ["-fa", "off"], 64, None),
    "system prompt": (SMALL, "F16", ["-fa", "off"], 64, f"{SMOL_SYSTEM_PROMPT} Be helpful."),
}
RECORDS = TypeAdapter(list[Record])
HONEST = list(POOLS)[:3]
random = np.random.default_rng(0)


@cache
def pool(name, count):
    path = FOLDER / f"drift {name}.json"
    records = RECORDS.validate_json(path.read_bytes()) if path.exists() else []
    if len(records) < count:
        served, precision, flags, slots, system = POOLS[name]
        turns = [{"role": "system", "content": system}] * bool(system)
        prompts = {text: [*turns, {"role": "user", "content": text}] for text in ASKED[len(records) : count]}
        with llama_cpp.serving(served, precision, *flags, slots=slots) as url:
            endpoint = dlm.connect(url, "served", concurrency=slots, timeout=1800)
            sample = dlm.sample_endpoint(endpoint, prompts, dlm.SampleSettings(max_tokens=TOKENS, temperature=0))
        for record in sample.records:
            request = record.request | {"messages": record.request["messages"][-1:]}
            records.append(record.model_copy(update={"request": request, "response": None}))
        FOLDER.mkdir(parents=True, exist_ok=True)
        path.write_bytes(RECORDS.dump_json(records))
    return records[:count]


def as_text(records):
    return [record.model_copy(update={"tokens": []}) for record in records]


def row(evidence, served, tokens, bands, beside=""):
    caught = sum("FAIL" in band for band in bands)
    print(
        f"| {evidence} | {served} | {tokens} | {len(bands)} | {caught} | {bands.count('PASS')} | {beside} |", flush=True
    )


def two_samples(served, tokens, text_only):
    """The earlier sample repeats a quarter of its requests, and at least two."""
    size, bands, flagged = tokens // TOKENS, [], 0

    def answers(names, requests):
        records = [pool(random.choice(names), size * TRIALS)[at] for at in requests]
        return as_text(records) if text_only else records

    for trial in range(TRIALS):
        requests = range(trial * size, (trial + 1) * size)
        old = answers(HONEST if len(served) > 1 else HONEST[:1], [*requests, *requests[: max(size // 4, 2)]])
        new = answers(served, requests)
        bands.append(compare(new, old, "earlier").verdict)
        flagged += text_only and wording_p_value([*map(Twins, new, old)], fewest=2) < 0.05
    row("two samples" + ", text" * text_only, " or ".join(served), tokens, bands, flagged if text_only else "")


class Remembering(LocalReference):
    """Scores the same tokens once, whether they come with log-probabilities or without."""

    def __post_init__(self):
        super().__post_init__()
        self.known = {}

    def expect(self, replays, progress):
        fresh = [each for each in replays if each.steps and tuple(each.ids) not in self.known]
        self.known |= {tuple(fresh[at].ids): found for at, found in super().expect(fresh, progress)}
        return ((at, self.known[tuple(each.ids)]) for at, each in enumerate(replays) if each.steps)


@cache
def referee(name):
    """With the noise that `verify` measures on one sample."""
    reference = Remembering(model(name))
    replays = [replay(record, reference.vocabulary) for record in as_text(pool("F16", 32))]
    return reference, dlm.LocalReferee(name).noise("full", replays, gather(replays, reference))


def tested(name, trials):
    reference, noise = referee(name)
    replays = [[replay(record, reference.vocabulary) for record in records] for records in trials]
    reference.expect([each for trial in replays for each in trial], lambda *_: None)
    found = [with_independent_draws(gather(trial, reference), trial) for trial in replays]
    return [run_tests(evidence, noise) for evidence in found]


def with_weights(served, reference, tokens):
    size = tokens // TOKENS
    records = as_text(pool(served, size * TRIALS))
    tests = tested(reference, [records[at : at + size] for at in range(0, len(records), size)])
    label = served if reference == SMALL else "135M as 360M"
    row("weights, text", label, tokens, [band_of(each.probability()) for each in tests])


def diluted(text_only):
    """Each of 64 requests goes to 360M with a chance of one in ten."""
    others, own = iter(pool("360M", 8 * TRIALS)), iter(pool("F16", 66 * TRIALS)[::-1])
    swapped = np.random.default_rng(1).random((TRIALS, 64)) < 0.1
    trials = [[next(others if each else own) for each in trial] for trial in swapped]
    tests = tested(SMALL, [*map(as_text, trials)] if text_only else trials)
    held = sum(each.share.interval[0] <= 0.1 <= each.share.interval[1] for each in tests)
    named = [(swapped[trial][at]) for trial, each in enumerate(tests) for at in each.accused()]
    beside = (
        f"interval holds 0.1 in {held}; names {sum(named)} of {swapped.sum()}, and {len(named) - sum(named)} wrongly"
    )
    bands = [band_of(each.probability()) for each in tests]
    row("weights" + ", text" * text_only, "one in ten from 360M", 64 * TOKENS, bands, beside)


def samples():
    for text_only in (False, True):
        for served in ([HONEST[1]], [HONEST[2]], HONEST):
            two_samples(served, 128, text_only)
    for served in ("360M", "Q4_K_M", "system prompt"):
        two_samples([served], 64, text_only=False)
    for served, tokens in (("360M", 128), ("Q4_K_M", 128), ("Q4_K_M", 256), ("Q8_0", 128)):
        two_samples([served], tokens, text_only=True)


def weights():
    for served, reference, tokens in (
        ("F16", SMALL, 128),
        ("BF16", SMALL, 128),
        ("Q4_K_M", SMALL, 256),
        ("F16", LARGE, 128),
    ):
        with_weights(served, reference, tokens)


def swaps():
    diluted(text_only=False)
    diluted(text_only=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (samples, weights, swaps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; default all")
    print("| Evidence | Served | Tokens | Trials | Caught | PASS | Permutation test |\n|---|---|--:|--:|--:|--:|---|")
    for name in parser.parse_args().parts or parts:
        parts[name]()
