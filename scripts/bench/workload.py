"""The inputs and the stopwatch that both sides share. It runs in both environments."""

import itertools
import json
import random
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
KAPPAS = np.linspace(0, 1.5, 16).round(2)
TYPICAL_SCALE = 60
SWEEP_TOKENS, TEMPERATURE = 32, 0.7
SAMPLE_TOKENS, ALTERNATIVES = 128, 5
REPLY_TOKENS, REQUERIES = 256, 20
SHARED_REQUEST = "Tell me in a sentence how your week has gone so far."
ATTRIBUTED_PROMPT = "The report said that"
# Twenty GPT-2 tokens each, and none the same in the same place.
TARGET = (
    " the old bridge would stay closed until spring because workers had found deep cracks in two of its main towers"
)
CONTRAST = " a new road could open soon after winter since many people now want more ways to reach this small city"


@dataclass(frozen=True)
class Workload:
    model: str
    backend: str
    device: str
    dtype: str
    size: float
    folder: str
    """For inputs that are files, and for what the commands write."""
    bitext_file: str | None

    def count(self, usual):
        return max(1, round(usual * self.size))

    def file(self, name):
        return Path(self.folder, name)

    def prompts(self, usual):
        requests = [probe["request"] for probe in _bundled("en", "probes_alt", "probes")]
        return _varied(requests, self.count(usual))

    def pairs_with_prefix(self):
        """Replies to one request."""
        texts = _varied(_replies("en"), 2 * self.count(256))
        return list(zip(texts[::2], texts[1::2], strict=True))

    def unrelated_pairs(self):
        texts = [_shuffled(text, seed) for seed, text in enumerate(_varied(_replies("en"), 2 * self.count(256)))]
        return list(zip(texts[::2], texts[1::2], strict=True))

    def bitext(self):
        if self.bitext_file:
            lines = Path(self.bitext_file).read_text("utf-8").splitlines()
            sides = zip(*(line.split("|||") for line in lines), strict=True)
        else:
            sides = _replies("en"), _replies("it")
        return list(zip(*(_varied([text.strip() for text in side], self.count(447)) for side in sides), strict=True))

    def contrasts(self):
        """Twenty differing tokens a pair, or the first few of one pair."""
        sides = [" ".join(text.split()[: self.count(20)]) for text in (TARGET, CONTRAST)]
        return list(zip(*([f" {text}" for text in _varied([side], self.count(1))] for side in sides), strict=True))

    def replies(self):
        """The prompt's ids and the reply's, for each record of the sample that `verify` checks."""
        records = json.loads(self.file("replies.json").read_bytes())["records"]
        return [(record["prompt_ids"], [token["id"] for token in record["tokens"]]) for record in records]


def sweep_unit(width):
    direction = np.random.default_rng(0).standard_normal(width)
    return (TYPICAL_SCALE * direction / np.linalg.norm(direction)).astype(np.float32)


def _bundled(language, *names):
    files = [ROOT / "corpora" / language / f"{name}.jsonl" for name in names]
    return [json.loads(line) for file in files for line in file.read_text("utf-8").splitlines()]


def _replies(language):
    pairs = _bundled(language, "negtone", "formal", "polite", "tone")
    return [pair[side] for pair in pairs for side in ("chosen", "rejected")]


def _varied(texts, count):
    """The texts, and then their words in other orders, so that a large input repeats nothing."""
    more = (_shuffled(text, seed) for seed, text in enumerate(itertools.cycle(texts)))
    return list(itertools.islice(itertools.chain(texts, more), count))


def _shuffled(text, seed):
    return " ".join(random.Random(seed).sample(words := text.split(), len(words)))


def serve(sides):
    """A side loads what it needs and returns its work, which returns how many units it did."""
    work = sides[sys.argv[1]](Workload(**json.loads(sys.argv[2])))
    started = time.perf_counter()
    units = work()
    print(json.dumps({"work": time.perf_counter() - started, "units": units}))
