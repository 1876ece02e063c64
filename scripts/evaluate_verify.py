"""How often `verify` fails each kind of server, with LOGIC's KS rule beside it. Needs llama.cpp.

The prompts and seeds are held out; TUNING=1 uses those on which the thresholds were set. A trial is one or
more whole replies, or the opening of one. Replies are scored once, and each trial is then judged, and its
noise calibrated, on its own rows.
"""

from dataclasses import replace
from functools import cache

import llama_cpp
import numpy as np
from scipy.stats import binomtest
from verify_pools import FOLDER, GPT2, LARGE, PYTHIA, SEED, SMALL, kept, model, records, scored

from dlm.endpoints.connect import connect
from dlm.files.journal import Journal
from dlm.verification.emitted import suspect_test
from dlm.verification.evidence import gather
from dlm.verification.findings import Context
from dlm.verification.jobs.referees import RemoteReferee
from dlm.verification.noise import WEIGHT_BITS, measured_noise, remote_noise
from dlm.verification.odds import band_of
from dlm.verification.replay import replay
from dlm.verification.verdict import logic_metrics, run_tests
from dlm.verification.vocabulary import LocalVocabulary

RESAMPLED_TRIALS, REMOTE_REPLIES, LOGIC_POSITIONS = 300, 60, 20
random = np.random.default_rng(SEED)


def trials(evidence, tokens, resampled):
    """Row numbers for each trial. Disjoint trials share no reply; resampled ones do."""
    replies = [np.flatnonzero(evidence.record == record) for record in np.unique(evidence.record)]

    def filled(order):
        rows = []
        for index in order:
            rows.extend(replies[index])
            if len(rows) >= tokens:
                yield np.sort(rows[:tokens])
                rows = []

    if resampled:
        return [next(filled(random.permutation(len(replies)))) for _ in range(RESAMPLED_TRIALS)]
    return list(filled(range(len(replies))))


def ks_flags(evidence):
    rows = random.permutation(len(evidence))[:LOGIC_POSITIONS]
    p_value = logic_metrics(evidence.reported[rows], evidence.recomputed[rows]).p_value
    return p_value is not None and p_value < 0.05


def report(name, evidence, tests_of, lengths):
    for length in lengths:
        tokens, resampled = abs(length), length < 0
        chosen = trials(evidence, tokens, resampled)
        bands = [band_of(tests_of(rows).probability()) for rows in chosen]
        caught, passed = sum("FAIL" in band for band in bands), bands.count("PASS")
        interval = binomtest(caught, len(bands)).proportion_ci()
        spread = "resampled" if resampled else f"{interval.low:.1%} to {interval.high:.1%}"
        flagged = sum(ks_flags(evidence[rows]) for rows in chosen)
        print(f"| {name} | {tokens} | {len(bands)} | {caught} ({spread}) | {passed} | {flagged} |", flush=True)


@cache
def admits_longer_prompt(pool, reference):
    vocabulary = LocalVocabulary(model(reference).tokenizer)
    return Context([replay(record, vocabulary) for record in records(pool)]).extra_prompt_tokens > 1


def local(name, pool, reference, lengths, expect="full", text_only=False, counts=False, replies=None):
    """Negative lengths ask for resampled trials."""
    by_id = scored(pool, reference)
    evidence = scored(pool, reference, text_only=True) if text_only else by_id
    rough = scored(pool, reference, "bfloat16", WEIGHT_BITS[expect], replies=replies)
    evidence = evidence[evidence.record <= rough.record[-1]]
    longer = counts and admits_longer_prompt(pool, reference)

    def tests_of(rows):
        own = np.flatnonzero(np.isin(rough.record, evidence.record[rows]))[: len(rows)]
        return run_tests(evidence[rows], measured_noise(by_id[own], rough[own], ""), longer)

    report(name, evidence, tests_of, lengths)


def ghost(name, pool, lengths, values=True, suspect=False, writer_is_reference=False):
    """135M writes; the values, if any, are the reference's own."""
    reference, other = (SMALL, LARGE) if writer_is_reference else (LARGE, SMALL)
    truth, rough = scored(pool, reference), scored("f16", reference, "bfloat16", replies=8)
    noise = measured_noise(scored("f16", reference)[: len(rough)], rough, "")
    evidence = replace(truth, reported=truth.recomputed if values else np.full_like(truth.reported, np.nan))
    theirs = scored(pool, other) if suspect else None

    def tests_of(rows):
        tests = run_tests(evidence[rows], noise)
        return replace(tests, suspect=suspect_test(truth[rows], theirs[rows])) if suspect else tests

    report(name, evidence, tests_of, lengths)


def remote(name, pool, text_only, lengths):
    def compute():
        with llama_cpp.serving(SMALL, "F32", slots=1) as url:
            endpoint = connect(url, "verifier", concurrency=1)
            endpoint.memory = Journal(FOLDER / "verifier.jsonl")
            reference = RemoteReferee(endpoint).reference()
            replays = [replay(record, reference.vocabulary, text_only) for record in records(pool)[:REMOTE_REPLIES]]
            return gather([replace(each, steps=each.steps[:16]) for each in replays], reference)

    evidence = kept(f"{pool} remote {text_only}", compute)
    report(name, evidence, lambda rows: run_tests(evidence[rows], remote_noise("full")), lengths)


def main():
    print("| Served | Tokens | Trials | Caught (95% interval) | PASS | KS flags |\n|---|--:|--:|--:|--:|--:|")
    honest = (16, 64, 512, -512)
    local("honest: llama-server F16", "f16", SMALL, honest)
    local("honest: PyTorch bfloat16", "bf16", SMALL, honest)
    local("honest: mlx_lm.server float32", "mlx", SMALL, honest)
    local("honest: GPT-2 bfloat16", "gpt2", GPT2, honest)
    local("honest: Pythia-160M bfloat16, a family never tuned on", "pythia", PYTHIA, honest)
    local("honest: greedy, bfloat16", "greedy", SMALL, (32,))
    local("honest: hidden top-k 40", "top_k", SMALL, (64, -512))
    local("honest: hidden top-p 0.9", "top_p", SMALL, (64, -512))
    local("honest: Q4_K_M, `--expect 4bit`", "q4", SMALL, (16, -512), expect="4bit")
    ghost("honest: text alone", "ghost", (64, 512, -512), values=False, writer_is_reference=True)
    ghost("honest: `--suspect` 360M", "f16", (64,), suspect=True, writer_is_reference=True)
    local("135M as 360M", "f16", LARGE, (16,), replies=100)
    local("360M as 135M", "large", SMALL, (16,))
    local("distilgpt2 as gpt2", "distilgpt2", GPT2, (16,))
    local("Q4_K_M as full precision", "q4", SMALL, (16,))
    local("Q8_0 as full precision", "q8", SMALL, (16, 32, 64, -128))
    local('"Be helpful." added', "helpful", SMALL, (64,), counts=True)
    local("the same, with the prompt's length misreported", "helpful", SMALL, (64, -256, -512))
    ghost("135M writes, 360M's values", "ghost", (512, -512, -768, -1024))
    ghost("135M writes, no values", "ghost", (512, -512, -768, -1024), values=False)
    ghost("135M writes, 360M's values, `--suspect`", "f16", (64,), suspect=True)
    ghost("the same at temperature 0.8, declared as 1", "cool", (64,), suspect=True)
    ghost("the same with no values", "cool", (64,), values=False, suspect=True)
    ghost("135M as 360M, greedy, no values", "greedy", (32,), values=False)
    for name, pool in (("honest F16", "f16"), ("360M as 135M", "large"), ("Q4_K_M as full", "q4")):
        local(f"text only: {name}", pool, SMALL, (16, -512) if pool == "f16" else (16,), text_only=True)
        for text_only in (False, True):
            lengths = (16, -512) if pool == "f16" else (16,)
            remote(f"llama-server verifies{', text only' * text_only}: {name}", pool, text_only, lengths)


if __name__ == "__main__":
    main()
