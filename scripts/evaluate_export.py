"""How closely an exported adapter follows its vector, on prompts and text that its fit never saw."""

import argparse
import inspect
import shlex
import tempfile
import time
from pathlib import Path

import numpy as np
from behaviours import BEHAVIOURS
from transformers import pipeline
from verify_pools import PROMPTS

import dlm
from dlm.checkpoints.checkpoint import find_checkpoint
from dlm.checkpoints.merging import write_merged
from dlm.checkpoints.tokenizer import Passage
from dlm.engine.adapted import adapted
from dlm.engine.generation import generate
from dlm.engine.request import Request, Sampling, Steering
from dlm.files.corpora import scale_texts
from dlm.steering.adapting import Faithfulness, Fitted

REPLIES, CHATS_COMPARED, TOKENS, LONGEST = 48, 12, 48, 512
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def rate(behaviour, model, replies):
    texts = [model.tokenizer.decode(reply.tokens) for reply in replies]
    if behaviour == "tone":
        return np.mean([each["label"] == "POSITIVE" for each in pipeline("text-classification", SENTIMENT)(texts)])
    return np.mean([BEHAVIOURS[behaviour].check(text, r.stopped) for text, r in zip(texts, replies, strict=True)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("behaviour", choices=["tone", *BEHAVIOURS], help="`tone` is judged by a classifier")
    parser.add_argument("file", help="a sweep or vector for it")
    parser.add_argument("--kappa", type=float)
    parser.add_argument("--merged", action="store_true", help="also measure the merged 16-bit weights")
    parser.add_argument("--sweep", action="store_true", help="also time a default sweep")
    arguments = parser.parse_args()
    vector, runtime = dlm.VectorFile.read(arguments.file), dlm.Runtime(backend="torch", dtype="float32")
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        exported = dlm.export_adapter(vector, Path(folder, "lora"), model=arguments.model, kappa=arguments.kappa)
        seconds, adapter = time.perf_counter() - started, dlm.read_steering(Path(folder, "lora")).adapter
        print(f"rank {adapter.rank} on {len(adapter.changes)} projections, in {seconds:.0f} s", flush=True)
        print("its own check:", exported.fitted.in_words, flush=True)
        started = time.perf_counter()
        model, steering = dlm.load_model(arguments.model, runtime), Steering(exported.dose.shifts)
        if arguments.sweep:
            dlm.run_sweep(dlm.Workbench(model), dlm.Variant(), vector)
            print(f"a default sweep: {time.perf_counter() - started:.0f} s", flush=True)

        prompts = model.encode_prompts(dict(list(PROMPTS.items())[:REPLIES]), TOKENS)
        exact = generate(model, [Request(ids, Sampling(TOKENS, 0.7), steering) for ids in prompts])
        by_adapter = generate(adapted(model, [adapter]), [Request(ids, Sampling(TOKENS, 0.7)) for ids in prompts])
        rates = (rate(arguments.behaviour, model, each) for each in (exact, by_adapter))
        print("rate with the vector {:.2f}, and with the adapter {:.2f}".format(*rates))
        for one, other in list(zip(exact, by_adapter, strict=True))[:2]:
            print(*(repr(model.tokenizer.decode(each.tokens)) for each in (one, other)), sep="\n")

        chats = [Passage((*ids, *reply.tokens), len(ids)) for ids, reply in zip(prompts, exact, strict=True)]
        documents = {"prose": "\n\n".join(scale_texts()), "code": inspect.getsource(shlex.shlex.read_token)}
        texts = {kind: [Passage(model.tokenizer.encode_text(text)[:LONGEST], 1)] for kind, text in documents.items()}
        check = Faithfulness(model, steering, {"chat": chats[:CHATS_COMPARED], **texts})
        print("left over:", Fitted(adapter, check.left_over(adapted(model, [adapter]))).in_words, flush=True)
        if arguments.merged:
            write_merged(find_checkpoint(arguments.model), adapter, Path(folder))
            print("merged:", Fitted(adapter, check.left_over(dlm.load_model(folder, runtime))).in_words)


if __name__ == "__main__":
    main()
