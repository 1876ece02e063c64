"""One contract, for every family on both back ends."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tiny
import torch

import dlm
from dlm.engine.generation import generate
from dlm.engine.reading import read_states
from dlm.engine.request import UNSTEERED, Request, Sampling, Steering
from dlm.engine.torch.attention import SlotAttention
from dlm.engine.torch.blocks import find_blocks

# The longer ones cross the sliding window.
TEXTS = [
    (0, 5, 9, 40, 41, 7, 7, 90, 13, 200, 31, 8, 19, 100, 4, 60, 61),
    (0, 5, 9, 40, 66, 3),
    (0, 77, 12),
    (0, 5, 9, 40, 41, 7, 21),
]
SHIFTS = np.random.default_rng(0).normal(size=(len(TEXTS), 32)).astype(np.float32)
STEERINGS = [Steering({1: shift}) for shift in SHIFTS]
CASES = [(family, backend) for family in [*tiny.FAMILIES, "gemma3", "qwen3_5"] for backend in ("torch", "mlx")]
# Blocks that return tuples, attention with a bias of its own, and state in place of a cache.
CASES += [
    (family, "torch") for family in ("bloom", "gpt_neox", "gemma2", "mamba", "mistral3", "qwen2_5_vl", "qwen3_vl")
]
IN_LOCKSTEP = {"lfm2", "qwen3_5", "bloom", "gemma2", "mamba"}


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def loaded(request, checkpoint):
    family, backend = request.param
    model = dlm.load_model(checkpoint(family), dlm.Runtime(backend=backend))
    return model, tiny.auto_class(family).from_pretrained(checkpoint(family))


def logits_of(model, texts, steerings=None):
    requests = [
        Request(ids, steering=steering)
        for ids, steering in zip(texts, steerings or [UNSTEERED] * len(texts), strict=True)
    ]
    states, ops = dict(read_states(model, requests, [model.shape.layers - 1])), model.backend.ops
    return [ops.numpy(model.backend.logits(ops.array(states[row][0]))) for row in range(len(texts))]


@torch.no_grad()
def reference_logits(reference, ids, shift=None):
    def add(block, inputs, output):
        added = torch.tensor(shift)
        return (output[0] + added, *output[1:]) if isinstance(output, tuple) else output + added

    hook = None if shift is None else find_blocks(reference)[1].register_forward_hook(add)
    logits = reference(torch.tensor([ids])).logits[0]
    if hook:
        hook.remove()
    return logits


def test_each_family_takes_the_fastest_path_that_it_can(loaded):
    model, _ = loaded
    family = model.identity.model_type
    assert (model.packs, model.forks, model.chunks) == (family not in IN_LOCKSTEP, family != "bloom", family != "mamba")


def test_logits_match_an_unhooked_transformers_pass(loaded):
    model, reference = loaded
    for ids, logits in zip(TEXTS, logits_of(model, TEXTS), strict=True):
        expected = reference_logits(reference, ids)
        assert torch.cosine_similarity(torch.tensor(logits), expected, dim=-1).min() >= 0.999
        assert logits.argmax(-1).tolist() == expected.argmax(-1).tolist()


def test_layer_n_is_the_output_of_block_n_below_and_above_the_steering(loaded):
    model, reference = loaded
    [(_, states)] = read_states(model, [Request(TEXTS[0], steering=STEERINGS[0], start=2)], [0, 2])
    outputs, blocks = [], find_blocks(reference)
    hooks = [blocks[n].register_forward_hook(lambda block, inputs, output: outputs.append(output)) for n in (0, 2)]
    reference_logits(reference, TEXTS[0], SHIFTS[0])
    for hook in hooks:
        hook.remove()
    np.testing.assert_allclose(states, [output[0].reshape(-1, 32)[2:] for output in outputs], atol=2e-3)


def test_strength_zero_is_no_steering_and_more_moves_the_logits(loaded):
    model, reference = loaded
    clean, steered = logits_of(model, TEXTS), logits_of(model, TEXTS, STEERINGS)
    assert Steering({1: 0 * SHIFTS[0]}) == UNSTEERED
    for row, ids in enumerate(TEXTS):
        np.testing.assert_allclose(steered[row], reference_logits(reference, ids, SHIFTS[row]), atol=2e-3)
        assert np.abs(steered[row] - clean[row]).max() > 0.01


def test_cached_decoding_equals_recomputing_everything(loaded):
    model, reference = loaded
    sampling = Sampling(8, 0.7, ignore_eos=True, clean_nll=True, alternatives=3)
    replies = generate(model, [Request(ids, sampling, each) for ids, each in zip(TEXTS, STEERINGS, strict=True)])
    for ids, shift, reply in zip(TEXTS, SHIFTS, replies, strict=True):
        whole, written = [*ids, *reply.tokens], slice(len(ids) - 1, -1)
        steered = reference_logits(reference, whole, shift)[written].log_softmax(-1)
        clean = reference_logits(reference, whole)[written].log_softmax(-1)
        np.testing.assert_allclose(reply.logprobs, steered[range(8), reply.tokens], atol=2e-3)
        np.testing.assert_allclose([[*a.values()] for a in reply.alternatives], steered.topk(3).values, atol=2e-3)
        np.testing.assert_allclose(reply.clean_nll, -((steered / 0.7).softmax(-1) * clean).sum(-1), atol=2e-3)


def test_a_row_in_a_batch_equals_that_row_alone(loaded, tuned):
    model = tuned(loaded[0], stop_ids=range(0, 258, 9), rows=5, pass_tokens=7)
    requests = [
        Request(ids, Sampling(tokens, temperature, top_k=top_k, clean_nll=True), Steering({1: kappa * SHIFTS[0]}))
        for ids, tokens in zip(TEXTS, (7, 3, 9), strict=False)
        for kappa, temperature, top_k in ((0, 1.0, 0), (0.02, 1.0, 0), (1, 0.6, 20))
    ]
    for request, together in zip(requests, generate(model, requests), strict=True):
        [alone] = generate(model, [request])
        assert alone.tokens == together.tokens
        np.testing.assert_allclose(alone.clean_nll, together.clean_nll, atol=1e-3)


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_a_text_many_times_the_window_and_the_pass(checkpoint, tuned, backend):
    folder = checkpoint("gemma3_text", sliding_window=150)
    model = tuned(dlm.load_model(folder, dlm.Runtime(backend=backend)), pass_tokens=200)
    ids = tuple(np.random.default_rng(0).integers(2, 258, 500).tolist())
    expected = reference_logits(tiny.auto_class("gemma3_text").from_pretrained(folder), ids)
    np.testing.assert_allclose(logits_of(model, [ids, ids[:160]])[0], expected, atol=5e-3)


@pytest.mark.parametrize(("on_cpu", "dtype"), [(False, "float32"), (False, "bfloat16"), (True, "bfloat16")])
def test_the_attention_of_a_gpu_and_of_native_bfloat16_is_right_when_run_here(checkpoint, monkeypatch, on_cpu, dtype):
    model = dlm.load_model(checkpoint("gemma3_text"), dlm.Runtime("torch", "cpu", dtype))
    requests = [Request(ids, Sampling(4, 0, ignore_eos=True, alternatives=1)) for ids in TEXTS]
    expected = generate(model, requests)
    monkeypatch.setattr("dlm.engine.torch.attention.has_native_bfloat16", lambda: True)
    monkeypatch.setattr(model.backend.ops, "attention", lambda s, seen: SlotAttention(torch.tensor(s), seen, on_cpu))
    for ours, theirs in zip(generate(model, requests), expected, strict=True):
        np.testing.assert_allclose(ours.logprobs, theirs.logprobs, atol=1e-4 if dtype == "float32" else 0.05)


def test_mlx_agrees_with_pytorch_on_a_real_model(smol, mlx_environment):
    script = (
        "import dlm, json, sys, numpy as np\n"
        "from dlm.engine.generation import generate\n"
        "from dlm.engine.request import *\n"
        f"model = dlm.load_model({smol.model.identity.id!r}, dlm.Runtime(backend='mlx', dtype='float32'))\n"
        "sampling, steering = Sampling(6, 0, clean_nll=True), Steering({15: np.ones(576)})\n"
        "replies = generate(model, [Request(tuple(ids), sampling, steering) for ids in json.loads(sys.argv[1])])\n"
        "print(json.dumps([model.packs, [[reply.tokens, reply.clean_nll] for reply in replies]]))"
    )
    prompts = smol.model.encode_prompts({"a": "Describe a quiet street.", "b": "Why?"}, 6)
    printed = subprocess.check_output([sys.executable, "-c", script, json.dumps(prompts)], env=mlx_environment)
    packs, on_mlx = json.loads(printed)
    sampling, steering = Sampling(6, 0, clean_nll=True), Steering({15: np.ones(576)})
    assert packs
    for ids, (tokens, nll) in zip(prompts, on_mlx, strict=True):
        [reply] = generate(smol.model, [Request(ids, sampling, steering)])
        assert tokens == reply.tokens
        np.testing.assert_allclose(nll, reply.clean_nll, atol=1e-3)
