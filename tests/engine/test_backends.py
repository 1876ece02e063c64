"""One contract, for every family on both back ends."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
import transformers

import dlm
from dlm.checkpoints.checkpoint import find_checkpoint
from dlm.checkpoints.tokenizer import Passage
from dlm.engine.generation import Request, generate
from dlm.engine.hardware import Hardware
from dlm.engine.reading import read_states
from dlm.engine.sampler import Decoding
from dlm.engine.self_check import self_checked
from dlm.engine.torch.loading import find_blocks

TEXTS = [
    [0, 5, 9, 40, 41, 7, 7, 90, 13, 200, 31, 8],
    [0, 5, 9, 40, 66, 3],
    [0, 77, 12],
    [0, 5, 9, 40, 41, 7, 21],
]
SHIFTS = np.random.default_rng(0).normal(size=(len(TEXTS), 32)).astype(np.float32)
CASES = [(family, backend) for family in tiny.FAMILIES for backend in ("torch", "mlx")]
# Blocks that return tuples, attention with a bias of its own, and state in place of a cache.
CASES += [("bloom", "torch"), ("gpt_neox", "torch"), ("gemma2", "torch"), ("mamba", "torch")]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def loaded(request, checkpoint):
    family, backend = request.param
    model = dlm.load_model(checkpoint(family), dlm.Runtime(backend=backend))
    endless = replace(model, tokenizer=replace(model.tokenizer, stop_ids=frozenset()))
    return endless, transformers.AutoModelForCausalLM.from_pretrained(checkpoint(family))


def logits_of(model, texts, steering=None):
    states = dict(read_states(model, [Passage(ids) for ids in texts], [model.shape.layers - 1], steering))
    ops = model.backend.ops
    return [ops.numpy(model.backend.logits(ops.array(states[row][0]))) for row in range(len(texts))]


@torch.no_grad()
def reference_logits(reference, ids, shift=None):
    def add(block, inputs, output):
        return (
            (output[0] + torch.tensor(shift), *output[1:])
            if isinstance(output, tuple)
            else output + torch.tensor(shift)
        )

    hook = None if shift is None else find_blocks(reference)[1].register_forward_hook(add)
    logits = reference(torch.tensor([ids])).logits[0]
    if hook:
        hook.remove()
    return logits


def test_logits_match_an_unhooked_transformers_pass(loaded):
    model, reference = loaded
    for ids, logits in zip(TEXTS, logits_of(model, TEXTS), strict=True):
        expected = reference_logits(reference, ids)
        assert torch.cosine_similarity(torch.tensor(logits), expected, dim=-1).min() >= 0.999
        assert logits.argmax(-1).tolist() == expected.argmax(-1).tolist()


def test_layer_n_is_the_output_of_block_n(loaded):
    model, reference = loaded
    [(_, states)] = read_states(model, [Passage(TEXTS[0])], [1])
    outputs = []
    hook = find_blocks(reference)[1].register_forward_hook(lambda block, inputs, output: outputs.append(output))
    reference_logits(reference, TEXTS[0])
    hook.remove()
    np.testing.assert_allclose(states[0], outputs[0][0].reshape(-1, 32), atol=2e-3)


def test_strength_zero_is_no_steering_and_more_moves_the_logits(loaded):
    model, reference = loaded
    clean, zero, steered = (logits_of(model, TEXTS, s) for s in (None, {1: 0 * SHIFTS}, {1: SHIFTS}))
    for row, ids in enumerate(TEXTS):
        np.testing.assert_allclose(zero[row], clean[row], atol=1e-4)
        np.testing.assert_allclose(steered[row], reference_logits(reference, ids, SHIFTS[row]), atol=2e-3)
        assert np.abs(steered[row] - clean[row]).max() > 0.01


def test_cached_decoding_equals_recomputing_everything(loaded):
    model, reference = loaded
    decoding = Decoding(8, 0.7, clean_nll=True, alternatives=3)
    for ids, shift, reply in zip(
        TEXTS, SHIFTS, generate(model, [Request(ids) for ids in TEXTS], decoding, {1: SHIFTS}), strict=True
    ):
        whole, written = ids + reply.tokens, slice(len(ids) - 1, -1)
        steered = reference_logits(reference, whole, shift)[written].log_softmax(-1)
        clean = reference_logits(reference, whole)[written].log_softmax(-1)
        np.testing.assert_allclose(reply.logprobs, steered[range(8), reply.tokens], atol=2e-3)
        np.testing.assert_allclose([[*a.values()] for a in reply.alternatives], steered.topk(3).values, atol=2e-3)
        np.testing.assert_allclose(reply.clean_nll, -((steered / 0.7).softmax(-1) * clean).sum(-1), atol=2e-3)


def test_a_row_in_a_batch_equals_that_row_alone(loaded):
    model, _ = loaded
    model = replace(model, tokenizer=replace(model.tokenizer, stop_ids=frozenset(range(0, 258, 9))))
    requests = [Request(ids) for ids in TEXTS[:3] for _ in range(3)]
    shifts = np.outer([0, 0.02, 1] * 3, SHIFTS[0]).astype(np.float32)
    decoding = Decoding(7, 1.0, clean_nll=True)
    for row, together in enumerate(generate(model, requests, decoding, {1: shifts})):
        [alone] = generate(model, [requests[row]], decoding, {1: shifts[[row]]})
        assert alone.tokens == together.tokens
        np.testing.assert_allclose(alone.clean_nll, together.clean_nll, atol=1e-3)


def test_sampling_follows_the_tempered_distribution(model):
    replies = generate(model, [Request(TEXTS[2], draw) for draw in range(3000)], Decoding(1, 0.5))
    expected = torch.tensor(logits_of(model, [TEXTS[2]])[0][-1] / 0.5).softmax(-1).numpy()
    observed = np.bincount([reply.tokens[0] for reply in replies], minlength=258) / 3000
    assert np.abs(observed - expected).max() < 0.02


def test_a_batch_that_runs_out_of_memory_is_halved(model, monkeypatch):
    requests, decoding = [Request(ids) for ids in TEXTS], Decoding(4, 1.0)
    expected, new_cache = generate(model, requests, decoding), model.backend.new_cache

    def small_device(rows, length):
        if rows > 1:
            raise MemoryError
        return new_cache(rows, length)

    monkeypatch.setattr(model.backend, "new_cache", small_device)
    assert generate(model, requests, decoding) == expected


def test_a_block_that_never_runs_is_refused_by_name(checkpoint):
    model = dlm.load_model(checkpoint(), dlm.Runtime(backend="torch"))
    find_blocks(model.backend.module)[2].forward = lambda hidden, *args, **kwargs: hidden
    with pytest.raises(dlm.DlmError, match="llama architecture"):
        self_checked(model)


def test_a_chat_prompt_has_one_start_token_and_so_has_a_raw_one(checkpoint):
    chat, raw = (dlm.load_model(checkpoint(), dlm.Runtime(raw=raw)).tokenizer for raw in (False, True))
    assert chat.inner.decode(chat.encode_prompt("Hi")) == "<s>user: Hi</s>assistant:"
    assert raw.inner.decode(raw.encode_prompt("Hi")) == "<s>Hi"


def test_bfloat16_is_chosen_only_where_it_is_native_and_the_checkpoint_s_own(checkpoint):
    narrow, wide = (find_checkpoint(checkpoint(dtype=dtype)) for dtype in (torch.bfloat16, torch.float32))
    native, emulated = (Hardware("cpu", 2**33, frozenset(fast)) for fast in (["bfloat16"], []))
    assert [native.dtype_for(narrow), native.dtype_for(wide)] == ["bfloat16", "float32"]
    assert emulated.dtype_for(narrow) == "float32"
    assert replace(emulated, memory=2**17).dtype_for(narrow) == "bfloat16"


def test_mlx_agrees_with_pytorch_on_a_real_model(smol, mlx_environment):
    script = (
        "import dlm, json, numpy as np; from dlm.engine.generation import *\n"
        f"model = dlm.load_model({smol.model.identity.id!r}, dlm.Runtime(backend='mlx', dtype='float32'))\n"
        "requests = [Request(model.tokenizer.encode_prompt('Describe a quiet street.'))]\n"
        "[reply] = generate(model, requests, Decoding(6, 0, clean_nll=True), {15: np.ones((1, 576))})\n"
        "print(json.dumps([reply.tokens, reply.clean_nll]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], env=mlx_environment)
    tokens, nll = json.loads(printed)
    requests = [Request(smol.model.tokenizer.encode_prompt("Describe a quiet street."))]
    [reply] = generate(smol.model, requests, Decoding(6, 0, clean_nll=True), {15: np.ones((1, 576))})
    assert tokens == reply.tokens
    np.testing.assert_allclose(nll, reply.clean_nll, atol=1e-3)
