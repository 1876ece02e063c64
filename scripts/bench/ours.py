"""dlm's side of each benchmark through the Python API, with the model already loaded."""

from dataclasses import replace

import numpy as np
import workload

import dlm
from dlm.steering.limits import RESOLUTION, boundary, climb, refine
from dlm.steering.searches import run_alone
from dlm.steering.trials import Trials


def runtime(job, **changes):
    return dlm.Runtime(job.backend, job.device, job.dtype, **changes)


def endless(job):
    """A model that never ends a reply, so that both sides write the same number of tokens."""
    model = dlm.load_model(job.model, runtime(job))
    return replace(model, tokenizer=replace(model.tokenizer, stop_ids=frozenset()))


def trials_of(model, prompts):
    decoding = dlm.SweepSettings(max_tokens=workload.SWEEP_TOKENS, temperature=workload.TEMPERATURE).decoding
    encoded = tuple(tuple(model.tokenizer.encode_prompt(text)) for text in prompts)
    return Trials(encoded, {model.shape.layers // 2: workload.sweep_unit(model.shape.width)}, decoding)


def swept(model, prompts, kappas, draws=1):
    trials = trials_of(model, prompts)
    run_alone(model, trials.run(dict.fromkeys(kappas, draws)))
    return int(trials.column("tokens_by_prompt").sum())


def sweep(job):
    model = endless(job)
    return lambda: swept(model, job.prompts(8), workload.KAPPAS)


def sweep_products(job):
    """Every product with a weight matrix that the sweep makes, in its order and shapes, and nothing else."""
    import torch

    model, calls = endless(job), []
    layers = [m for m in model.backend.module.modules() if type(m).__name__.endswith(("Linear", "Conv1D"))]
    hooks = [m.register_forward_pre_hook(lambda m, given: calls.append((m, given[0].shape))) for m in layers]
    tokens = swept(model, job.prompts(8), workload.KAPPAS)
    for hook in hooks:
        hook.remove()
    numbers = torch.randn(max(shape.numel() for _, shape in calls)).to(job.device, getattr(torch, job.dtype))

    @torch.inference_mode()
    def work():
        for layer, shape in calls:
            product = layer.forward(numbers[: shape.numel()].view(shape))
        product.cpu()
        return tokens

    return work


def fine(job):
    model = dlm.load_model(job.model, runtime(job))

    def work():
        trials = trials_of(model, job.prompts(16))
        run_alone(model, climb(trials))
        run_alone(model, refine(trials))
        step, last = (RESOLUTION - 1) * min(boundary(trials, 2), trials.kappas[-1]), trials.kappas[-1]
        np.savez(job.file("grid.npz"), kappas=np.arange(0, last + step / 2, step), draws=len(trials.by_kappa[0].draws))
        return int(trials.column("tokens_by_prompt").sum())

    return work


def fine_even_grid(job):
    """The same range in steps of 5% of the boundary, with one reply to each prompt."""
    model, grid = dlm.load_model(job.model, runtime(job)), np.load(job.file("grid.npz"))
    return lambda: swept(model, job.prompts(16), grid["kappas"])


def fine_equally_sure_grid(job):
    """That grid, with as many replies as `--fine` drew at the boundary."""
    model, grid = dlm.load_model(job.model, runtime(job)), np.load(job.file("grid.npz"))
    return lambda: swept(model, job.prompts(16), grid["kappas"], int(grid["draws"]))


def extract_shared(job):
    pairs = [dlm.Pair(prompt=workload.SHARED_REQUEST, chosen=a, rejected=b) for a, b in job.pairs_with_prefix()]
    bench = dlm.Workbench(dlm.load_model(job.model, runtime(job)))
    settings = dlm.ExtractSettings(layers="all", pool="last")
    return lambda: dlm.run_extract(bench, dlm.PairSet(pairs), settings).n_pairs


def extract_unshared(job):
    pairs = [dlm.Pair(chosen=a, rejected=b) for a, b in job.unrelated_pairs()]
    bench = dlm.Workbench(dlm.load_model(job.model, runtime(job, raw=True)))
    return lambda: dlm.run_extract(bench, dlm.PairSet(pairs), dlm.ExtractSettings(pool="last", method="mean")).n_pairs


def sampled(model, prompts, tokens):
    named = {str(number): prompt for number, prompt in enumerate(prompts)}
    return dlm.sample_locally(model, named, dlm.SampleSettings(max_tokens=tokens))


def sample(job):
    model = endless(job)
    return lambda: sum(len(r.tokens) for r in sampled(model, job.prompts(32), workload.SAMPLE_TOKENS).records)


def write_replies(job):
    replies = sampled(endless(job), job.prompts(100), workload.REPLY_TOKENS)
    return lambda: job.file("replies.json").write_bytes(replies.to_json())


def verify(job):
    """From the file to the verdict, with calibration."""
    referee = dlm.LocalReferee(job.model, runtime(job))
    referee.model()
    return lambda: dlm.run_verify(dlm.parse_traffic(dlm.Source.read(job.file("replies.json"))), referee).n_tokens


def align(job):
    pairs = [dlm.TextPair(*pair) for pair in job.bitext()]
    options = dlm.AlignSettings(already_split=True)
    dlm.run_align([dlm.TextPair("one", "uno")], options)
    return lambda: len(dlm.run_align(pairs, options).pairs)


def attribute(job):
    explainer = dlm.Explainer(job.model, dlm.Runtime(dtype="float32", raw=True))
    options = dlm.AlignSettings(encoder="none", alignments="position", prefix="shared", attribute="saliency")
    dlm.run_align([dlm.TextPair("one", "two", "Say")], options, explainer)
    pairs = [dlm.TextPair(*texts, workload.ATTRIBUTED_PROMPT) for texts in job.contrasts()]
    return lambda: len(dlm.run_align(pairs, options, explainer).steps)


if __name__ == "__main__":
    workload.serve(globals())
