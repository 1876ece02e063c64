"""The inputs and the stopwatch that both sides share. It runs in both environments."""

import itertools
import json
import random
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import NormalDist

import numpy as np

ROOT = Path(__file__).parents[2]
KAPPAS = np.linspace(0, 1.5, 16).round(2)
TYPICAL_SCALE = 60
SWEEP_TOKENS, TEMPERATURE = 32, 0.7
SAMPLE_TOKENS, ALTERNATIVES = 128, 5
REPLY_TOKENS, REQUERIES = 256, 20
MEDIAN_WORDS, SIGMA, SYSTEM_WORDS = 150, 0.8, 400
WORDS_A_TOKEN = 0.8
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
    case: str = ""

    def count(self, usual):
        return max(1, round(usual * self.size))

    def file(self, name):
        return Path(self.folder, name)

    def prompts(self, usual):
        requests = [probe["request"] for probe in _bundled("en", "probes_alt", "probes")]
        return _varied(requests, self.count(usual))

    def openings(self):
        """Raw prompts of six words."""
        return [_prose(6, seed) for seed in range(self.count(8))]

    def chats(self):
        """For a case of `sample`: its conversations, the longest reply, and the temperature."""
        if self.case == "sample_ending":
            # Half ask for a fact, and half for whatever length the model likes. Greedy, so both sides write the same.
            facts = [record["question"] for record in _bundled("", "questions")]
            mixed = [text for both in zip(facts[::2], self.prompts(32), strict=False) for text in both]
            return [[_turn("user", text)] for text in _varied(mixed, self.count(64))], REPLY_TOKENS, 0
        if self.case == "sample":
            return [[_turn("user", text)] for text in self.prompts(32)], SAMPLE_TOKENS, 1.0
        system = [_turn("system", _prose(SYSTEM_WORDS, "system"))] * (self.case == "sample_system")
        words = [NormalDist(np.log(MEDIAN_WORDS), SIGMA).inv_cdf(share) for share in _shares(self.count(32))]
        return [[*system, _turn("user", _prose(np.exp(each), seed))] for seed, each in enumerate(words)], 32, 1.0

    def pairs_of_many_turns(self):
        """From 50 to 1,000 tokens, evenly in the logarithm. The last fifth is the reply."""
        pairs = []
        for seed, share in enumerate(_shares(self.count(32))):
            words, turns = 50 * 20**share * WORDS_A_TOKEN, 3 if share < 0.5 else 5
            earlier = [
                _turn(("user", "assistant")[n % 2], _prose(0.8 * words / turns, f"{seed} {n}")) for n in range(turns)
            ]
            replies = {side: _prose(0.2 * words, f"{seed} {side}") for side in ("chosen", "rejected")}
            pairs.append(
                {"prompt": earlier, "chosen": "Gladly! " + replies["chosen"], "rejected": "No. " + replies["rejected"]}
            )
        return pairs

    def long_prompts(self):
        """From 100 to 4,000 tokens, evenly in the logarithm."""
        shares = np.linspace(0, 1, max(self.count(8), 2))
        return [_prose(100 * 40**share * WORDS_A_TOKEN, seed) for seed, share in enumerate(shares)]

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

    def short_contrast(self):
        return [" " + " ".join(text.split()[: self.count(3)]) for text in (TARGET, CONTRAST)]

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


@cache
def _replies(language):
    pairs = _bundled(language, "negtone", "formal", "polite", "tone")
    return [pair[side] for pair in pairs for side in ("chosen", "rejected")]


def _turn(role, content):
    return {"role": role, "content": content}


def _shares(count):
    """Evenly spaced quantiles in a random order, so that a small input has the shape of a large one."""
    return random.Random(0).sample([(rank + 0.5) / count for rank in range(count)], count)


def _prose(words, seed):
    """The bundled sentences, in an order of their own."""
    sentences = random.Random(seed).choices(_replies("en"), k=round(words))
    return " ".join(" ".join(sentences).split()[: round(words)])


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
    print(json.dumps({"work": time.perf_counter() - started, "units": units} | getattr(work, "notes", {})))
