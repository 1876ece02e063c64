"""Each shortcut gives what the plain computation gives, and saves what it claims to. Nothing here is timed."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import dlm
from dlm.checkpoints.tokenizer import Passage
from dlm.engine.generation import Request, generate
from dlm.engine.reading import read_logprobs, read_states
from dlm.engine.sampler import Decoding
from dlm.engine.torch.loading import find_blocks
from dlm.engine.torch.prepacking import Joined

PROMPTS = [[0, 5, 9, 40, 41, 7, 7, 90, 13], [0, 5, 9, 40, 66, 3], [0, 77, 12]]
REQUESTS = [Request(ids) for ids in PROMPTS for _ in range(3)]
STEERING = {1: np.outer([0, 0.02, 1] * 3, np.random.default_rng(0).normal(size=32)).astype(np.float32)}


def tuned(model, monkeypatch, stop_ids=(), **capacity):
    monkeypatch.setattr(model.backend, "capacity", replace(model.backend.capacity, **capacity))
    return replace(model, tokenizer=replace(model.tokenizer, stop_ids=frozenset(stop_ids)))


def recorded(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


@pytest.mark.parametrize("backend", ["torch", "mlx"])
@pytest.mark.parametrize("temperature", [0, 0.8])
def test_running_ahead_of_the_host_changes_no_reply(checkpoint, monkeypatch, backend, temperature):
    model = dlm.load_model(checkpoint(), dlm.Runtime(backend=backend))
    decoding = Decoding(21, temperature, clean_nll=True, alternatives=2)
    plain, *others = (
        generate(tuned(model, monkeypatch, range(0, 258, 11), steps_ahead=steps), REQUESTS, decoding, STEERING)
        for steps in (1, 4, 64)
    )
    assert len({len(reply.tokens) for reply in plain}) > 1
    for ahead in others:
        assert [(reply.tokens, reply.stopped) for reply in ahead] == [(reply.tokens, reply.stopped) for reply in plain]
        for ours, theirs in zip(ahead, plain, strict=True):
            np.testing.assert_allclose([ours.clean_nll, ours.logprobs], [theirs.clean_nll, theirs.logprobs], atol=1e-4)


class ValueReads(TorchDispatchMode):
    """Counts the operations that would make the host wait for a GPU."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += operation.__name__.startswith(("_local_scalar_dense", "item", "is_nonzero", "nonzero", "equal"))
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("family", "backend"), [("llama", "mlx"), *((name, "torch") for name in ("llama", "qwen2", "gemma3_text", "gpt2"))]
)
def test_the_host_waits_once_in_sixteen_tokens(checkpoint, monkeypatch, family, backend):
    model = tuned(dlm.load_model(checkpoint(family), dlm.Runtime(backend=backend)), monkeypatch, steps_ahead=16)
    fetches = recorded(monkeypatch, model.backend.ops, "numpy")
    with ValueReads() as reads:
        generate(model, REQUESTS[:3], Decoding(48, 0.7, clean_nll=True), {1: STEERING[1][:3]})
    assert (len(fetches), reads.count) == (3 * len(["token", "logit", "clean_nll"]), 0)


def test_no_batch_of_logits_is_kept_for_a_large_vocabulary(checkpoint, monkeypatch):
    model = tuned(dlm.load_model(checkpoint(vocab_size=150_000)), monkeypatch)
    heads = recorded(monkeypatch, model.backend, "logits")
    requests = [Request([0, row % 250, row // 250]) for row in range(300)]
    replies = generate(model, requests, Decoding(1, 1.0, clean_nll=True, alternatives=5), {1: np.ones((300, 32))})
    scored = read_logprobs(model, [Passage([0, *range(2, 302)], 1), *(Passage([0, 5, row], 1) for row in range(99))])
    assert (len(replies), len(scored[0])) == (300, 300)
    assert 64 < max(len(hidden) for (hidden,) in heads) <= 128


def test_short_passages_share_the_head_and_keep_their_own_values(model, checkpoint, monkeypatch):
    plain = transformers.AutoModelForCausalLM.from_pretrained(checkpoint())
    passages = [Passage([0, *range(start, 3 * start)], start // 2) for start in range(2, 14)]
    found = read_logprobs(tuned(model, monkeypatch, head_rows=7, reduced_logits=3 * 258), passages)
    for passage, logprobs in zip(passages, found, strict=True):
        everywhere = plain(torch.tensor([passage.ids])).logits[0].log_softmax(-1).detach()
        expected = [everywhere[index - 1, passage.ids[index]] for index in range(passage.start, len(passage.ids))]
        np.testing.assert_allclose(logprobs, expected, atol=1e-4)


def test_a_shared_prefix_runs_once_and_no_block_runs_past_the_last_one_read(checkpoint):
    model, tokens = dlm.load_model(checkpoint(), dlm.Runtime(backend="torch")), [0, 0, 0, 0]

    def count(layer):
        return lambda mlp, given: tokens.__setitem__(layer, tokens[layer] + given[0].shape[:2].numel())

    for layer, block in enumerate(find_blocks(model.backend.module)):
        block.mlp.register_forward_pre_hook(count(layer))
    assert len(dict(read_states(model, [Passage([*range(60), 100 + row, 7]) for row in range(40)], [1]))) == 40
    assert tokens == [60 + 2 * 40, 60 + 2 * 40, 0, 0]


def test_joined_layers_never_hand_out_the_product_of_another_input():
    layers, (first, second) = [torch.nn.Linear(8, size) for size in (4, 6)], torch.randn(2, 3, 8)
    with torch.no_grad():
        joined = Joined(layers, torch.float32)
        for index, inputs in [(0, first), (1, second), (0, second), (0, second), (1, first)]:
            torch.testing.assert_close(joined.part(index, inputs), layers[index](inputs))


def test_bfloat16_stays_within_its_own_rounding(checkpoint):
    model = dlm.load_model(checkpoint(), dlm.Runtime(backend="torch", dtype="bfloat16"))
    [reply] = generate(model, [Request(PROMPTS[0])], Decoding(12, 0, alternatives=1))

    def plain(dtype):
        module = transformers.AutoModelForCausalLM.from_pretrained(checkpoint(), dtype=dtype)
        logits = module(torch.tensor([PROMPTS[0] + reply.tokens])).logits[0, len(PROMPTS[0]) - 1 : -1]
        return logits.detach().float().log_softmax(-1)[range(len(reply.tokens)), reply.tokens].numpy()

    exact = plain(torch.float32)
    assert np.abs(reply.logprobs - exact).mean() <= 2 * np.abs(plain(torch.bfloat16) - exact).mean()
