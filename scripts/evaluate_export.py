"""How closely an exported adapter follows its vector, on prompts and text that its fit never saw."""

import argparse
import inspect
import shlex
import tempfile
import time
from pathlib import Path

import llama_cpp
import numpy as np
from behaviours import BEHAVIOURS
from scipy.special import expit
from transformers import pipeline
from verify_pools import PROMPTS

import dlm
from dlm.checkpoints.checkpoint import find_checkpoint
from dlm.checkpoints.merging import write_merged
from dlm.checkpoints.tokenizer import Passage
from dlm.engine.adapted import adapted
from dlm.engine.generation import generate
from dlm.engine.reading import read_distributions
from dlm.engine.request import UNSTEERED, Request, Sampling, Steering
from dlm.files.corpora import scale_texts
from dlm.steering.adapting import Faithfulness, Fitted

CHATS_COMPARED, TOKENS, LONGEST = 12, 48, 512
TEMPERATURE = 0.7
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def follows(behaviour, model, replies):
    texts = [model.tokenizer.decode(reply.tokens) for reply in replies]
    if behaviour == "tone":
        return np.array([each["label"] == "POSITIVE" for each in pipeline("text-classification", SENTIMENT)(texts)])
    return np.array([BEHAVIOURS[behaviour].check(text, r.stopped) for text, r in zip(texts, replies, strict=True)])


def chance_of_writing(model, steering, chats):
    """The log of it, for each reply, at the temperature of the run."""
    requests, totals = [Request(each.ids, steering=steering, start=each.start) for each in chats], np.zeros(len(chats))
    for at, part, logprobs in read_distributions(model, requests):
        written = chats[at].ids[chats[at].start :][part]
        totals[at] += (logprobs / TEMPERATURE).log_softmax(-1)[range(len(written)), written].sum().item()
    return totals


def served_shares(name, path):
    referee, doses = dlm.LocalReferee(name), [dlm.read_steering(path).dose()]
    for precision, expect in (("F16", "full"), ("Q4_K_M", "4bit")):
        with llama_cpp.serving(name, precision, "--lora", path, slots=2) as url:
            endpoint = dlm.connect(url, "served")
            endpoint.dialect.extras["lora"] = [{"id": 0, "scale": (scale := 0.5 if precision == "F16" else 1)}]
            sample = dlm.sample_endpoint(
                endpoint, dict(list(PROMPTS.items())[:4]), dlm.SampleSettings(max_tokens=TOKENS)
            )
        traffic = dlm.parse_traffic(dlm.Source("served", sample.to_json()))
        verdict = dlm.run_verify(traffic, referee, dlm.VerifySettings(expect=expect), doses)
        print(f"served on {precision} at {scale}: {verdict.verdict}, {verdict.steering}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("behaviour", choices=["tone", *BEHAVIOURS], help="`tone` is judged by a classifier")
    parser.add_argument("file", help="a sweep or vector for it")
    parser.add_argument("--kappa", type=float)
    parser.add_argument("--replies", type=int, default=48, help="for the rate, up to 160")
    parser.add_argument("--merged", action="store_true", help="also measure the merged 16-bit weights")
    parser.add_argument("--sweep", action="store_true", help="also time a default sweep")
    parser.add_argument("--served", action="store_true", help="also verify it in llama-server; SmolLM2 only")
    parser.add_argument("--weighted", action="store_true", help="also estimate the rates with less noise")
    arguments = parser.parse_args()
    vector, runtime = dlm.VectorFile.read(arguments.file), dlm.Runtime(backend="torch", dtype="float32")
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        exported = dlm.export_adapter(vector, Path(folder, "lora.gguf"), model=arguments.model, kappa=arguments.kappa)
        seconds, adapter = time.perf_counter() - started, dlm.read_steering(Path(folder, "lora.gguf")).adapter
        print(f"rank {adapter.rank} on {len(adapter.changes)} projections, in {seconds:.0f} s", flush=True)
        print("its own check:", exported.fitted.in_words, flush=True)
        started = time.perf_counter()
        model, steering = dlm.load_model(arguments.model, runtime), Steering(exported.dose.shifts)
        if arguments.sweep:
            dlm.run_sweep(dlm.Workbench(model), dlm.Variant(), vector)
            print(f"a default sweep: {time.perf_counter() - started:.0f} s", flush=True)

        prompts = model.encode_prompts(dict(list(PROMPTS.items())[: arguments.replies]), TOKENS)
        exact = generate(model, [Request(ids, Sampling(TOKENS, TEMPERATURE), steering) for ids in prompts])
        by_adapter = generate(
            adapted(model, [adapter]), [Request(ids, Sampling(TOKENS, TEMPERATURE)) for ids in prompts]
        )
        chats = [Passage((*ids, *r.tokens), len(ids)) for ids, r in zip(prompts * 2, exact + by_adapter, strict=True)]
        followed = follows(arguments.behaviour, model, exact + by_adapter)
        print("rate with the vector {:.2f}, and with the adapter {:.2f}".format(*followed.reshape(2, -1).mean(axis=1)))
        if arguments.weighted:
            ratios = chance_of_writing(model, steering, chats) - chance_of_writing(
                adapted(model, [adapter]), UNSTEERED, chats
            )
            rates = (np.average(followed, weights=expit(sign * ratios)) for sign in (1, -1))
            print("rate over all replies, by each side's chance of writing them: {:.3f} and {:.3f}".format(*rates))
        for one, other in list(zip(exact, by_adapter, strict=True))[:2]:
            print(*(repr(model.tokenizer.decode(each.tokens)) for each in (one, other)), sep="\n")

        documents = {"prose": "\n\n".join(scale_texts()), "code": inspect.getsource(shlex.shlex.read_token)}
        texts = {kind: [Passage(model.tokenizer.encode_text(text)[:LONGEST], 1)] for kind, text in documents.items()}
        check = Faithfulness(model, steering, {"chat": chats[:CHATS_COMPARED], **texts})
        print("left over:", Fitted(adapter, check.left_over(adapted(model, [adapter]))).in_words, flush=True)
        if arguments.served:
            served_shares(arguments.model, Path(folder, "lora.gguf"))
        if arguments.merged:
            write_merged(find_checkpoint(arguments.model), adapter, Path(folder))
            print("merged:", Fitted(adapter, check.left_over(dlm.load_model(folder, runtime))).in_words)


if __name__ == "__main__":
    main()
