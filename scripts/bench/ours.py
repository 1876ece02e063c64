"""dlm's side of each benchmark through the Python API, with the model already loaded."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import workload

import dlm
from dlm.steering.limits import RESOLUTION, boundary, climb, refine
from dlm.steering.searches import run_alone
from dlm.steering.trials import Trials


def runtime(job, **changes):
    return dlm.Runtime(job.backend, job.device, job.dtype, **changes)


def endless(job, **changes):
    """A model that never ends a reply, so that both sides write the same number of tokens."""
    model = dlm.load_model(job.model, runtime(job, **changes))
    return replace(model, tokenizer=replace(model.tokenizer, stop_ids=frozenset()))


def trials_of(model, prompts):
    sampling = dlm.SweepSettings(max_tokens=workload.SWEEP_TOKENS, temperature=workload.TEMPERATURE).sampling
    encoded = tuple(tuple(model.tokenizer.encode_prompt(text)) for text in prompts)
    return Trials(encoded, {model.shape.layers // 2: workload.sweep_unit(model.shape.width)}, sampling)


def swept(model, prompts, kappas, draws=1):
    trials = trials_of(model, prompts)
    run_alone(model, trials.run(dict.fromkeys(kappas, draws)))
    return int(trials.column("tokens_by_prompt").sum())


def sweep(job):
    model = endless(job)
    return lambda: swept(model, job.prompts(8), workload.KAPPAS)


def sweep_raw(job):
    model = endless(job, raw=True)
    return lambda: swept(model, job.openings(), workload.KAPPAS)


def products(job):
    """Every product with a weight matrix that the case makes, in its order and shapes, and nothing else."""
    import torch

    from dlm.engine.attention import PackedAttention

    work, calls, attend = globals()[job.case](job), [], PackedAttention.attend
    multiplications = {"weights": 0, "attention": 0}

    def note(layer, given, product):
        if type(layer).__name__.endswith(("Linear", "Conv1D")):
            calls.append((layer, given[0].shape, given[0].dtype))
            multiplications["weights"] += given[0].shape[-1] * product.numel()

    def counted(attention, layer, queries, *rest):
        multiplications["attention"] += 2 * int((attention.positions + 1).sum()) * queries[0].numel()
        return attend(attention, layer, queries, *rest)

    with torch.nn.modules.module.register_module_forward_hook(note), patch.object(PackedAttention, "attend", counted):
        units = work()
    numbers = torch.randn(max(shape.numel() for _, shape, _ in calls), device=job.device)
    by_dtype = {dtype: numbers.to(dtype) for dtype in {dtype for _, _, dtype in calls}}

    @torch.inference_mode()
    def replay():
        for layer, shape, dtype in calls:
            product = layer.forward(by_dtype[dtype][: shape.numel()].view(shape))
        product.cpu()
        return units

    replay.notes = {"attention": multiplications["attention"] / multiplications["weights"]}
    return replay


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


def extract_turns(job):
    pairs = [dlm.Pair(**pair) for pair in job.pairs_of_many_turns()]
    bench = dlm.Workbench(dlm.load_model(job.model, runtime(job)))
    return lambda: dlm.run_extract(bench, dlm.PairSet(pairs)).n_pairs


def sampled(model, prompts, tokens, temperature=1.0):
    named = {str(number): prompt for number, prompt in enumerate(prompts)}
    return dlm.sample_locally(model, named, dlm.SampleSettings(max_tokens=tokens, temperature=temperature))


def sample(job):
    model = dlm.load_model(job.model, runtime(job)) if job.case == "sample_ending" else endless(job)
    chats = job.chats()
    return lambda: sum(len(record.tokens) for record in sampled(model, *chats).records)


def write_replies(job):
    asked = (job.long_prompts(), 64) if job.case == "verify_long" else (job.prompts(100), workload.REPLY_TOKENS)
    replies = sampled(endless(job), *asked)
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


def integrate(job):
    explainer = dlm.Explainer(job.model, dlm.Runtime(dtype="float32", raw=True))
    options = dlm.AlignSettings(encoder="none", alignments="position", prefix="shared")
    pairs = [dlm.TextPair(*job.short_contrast(), workload.ATTRIBUTED_PROMPT)]
    dlm.run_align(pairs, options, explainer)

    def work():
        steps = dlm.run_align(pairs, options.model_copy(update={"attribute": "integrated_gradients"}), explainer).steps
        job.file("gap.txt").write_text(str(max(abs(step.integration_gap) for step in steps)))
        return len(steps)

    return work


sample_uneven = sample_system = sample_ending = sample
verify_long = verify

if __name__ == "__main__":
    workload.serve(globals())
