"""Each shortcut gives what the plain computation gives, and saves what it claims to. Nothing here is timed."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import dlm
from dlm.engine.generation import generate, stream
from dlm.engine.reading import read_logprobs, read_states
from dlm.engine.request import Request, Sampling, Steering
from dlm.engine.torch.blocks import find_blocks

PROMPTS = [(0, 5, 9, 40, 41, 7, 7, 90, 13), (0, 5, 9, 40, 66, 3), (0, 77, 12)]
UNIT = np.random.default_rng(0).normal(size=32)


def swept(sampling, prompts=PROMPTS):
    return [Request(ids, sampling, Steering({1: kappa * UNIT})) for ids in prompts for kappa in (0, 0.02, 1)]


def recorded(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


@pytest.fixture
def counted(checkpoint):
    """A model, and for each of its blocks the number of tokens in each pass."""
    model, passes = dlm.load_model(checkpoint(), dlm.Runtime(backend="torch")), [[], [], [], []]
    for sizes, block in zip(passes, find_blocks(model.backend.module), strict=True):
        block.mlp.register_forward_pre_hook(lambda mlp, given, sizes=sizes: sizes.append(given[0].shape[:2].numel()))
    return model, passes


@pytest.mark.parametrize(("family", "backend"), [("llama", "torch"), ("llama", "mlx"), ("lfm2", "torch")])
@pytest.mark.parametrize("temperature", [0, 0.8])
def test_running_ahead_of_the_host_changes_no_reply(checkpoint, tuned, family, backend, temperature):
    model = dlm.load_model(checkpoint(family), dlm.Runtime(backend=backend))
    requests = swept(Sampling(21, temperature, clean_nll=True, alternatives=2))
    plain, *others = (generate(tuned(model, range(0, 258, 11), steps_ahead=n, rows=5), requests) for n in (1, 4, 64))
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
def test_the_host_waits_once_in_sixteen_tokens(checkpoint, tuned, monkeypatch, family, backend):
    model = tuned(dlm.load_model(checkpoint(family), dlm.Runtime(backend=backend)), steps_ahead=16)
    fetches = recorded(monkeypatch, model.backend.ops, "numpy")
    with ValueReads() as reads:
        generate(model, swept(Sampling(48, 0.7, top_p=0.9, clean_nll=True)))
    assert (len(fetches), reads.count) == (3 * len(["token", "logit", "clean_nll", "clean_logprob"]), 0)


def test_no_batch_of_logits_is_kept_for_a_large_vocabulary(checkpoint, monkeypatch):
    model = dlm.load_model(checkpoint(vocab_size=150_000))
    heads = recorded(monkeypatch, model.backend, "logits")
    sampling, steering = Sampling(clean_nll=True, alternatives=5), Steering({1: UNIT})
    replies = generate(model, [Request((0, row % 250, row // 250), sampling, steering) for row in range(300)])
    texts = [(0, *range(2, 302)), *((0, 5, row) for row in range(99))]
    scored = read_logprobs(model, [Request(ids, start=1) for ids in texts])
    assert (len(replies), len(scored[0])) == (300, 300)
    assert 64 < max(len(hidden) for (hidden,) in heads) <= 128


def test_short_texts_share_the_head_and_keep_their_own_scores(model, checkpoint, tuned):
    plain = transformers.AutoModelForCausalLM.from_pretrained(checkpoint())
    requests = [Request((0, *range(start, 3 * start)), start=start // 2) for start in range(2, 14)]
    found = read_logprobs(tuned(model, head_rows=7, reduced_logits=3 * 258), requests)
    for request, logprobs in zip(requests, found, strict=True):
        everywhere = plain(torch.tensor([request.tokens])).logits[0].log_softmax(-1).detach()
        expected = [everywhere[index - 1, request.tokens[index]] for index in range(request.start, len(request.tokens))]
        np.testing.assert_allclose(logprobs, expected, atol=1e-4)


@pytest.mark.parametrize("packs", [True, False])
def test_a_shared_prefix_runs_once_and_no_block_runs_past_the_last_one_read(counted, packs):
    model, passes = counted
    requests = [Request((*range(60), 100 + row, 7)) for row in range(40)]
    assert len(dict(read_states(replace(model, packs=packs), requests, [1]))) == 40
    assert list(map(sum, passes)) == [60 + 2 * 40, 60 + 2 * 40, 0, 0]


def test_prefixes_outlive_their_rows_in_whatever_order_they_come(counted, tuned):
    model, passes = counted
    requests = [Request((row % 2, *range(60), 100 + row), Sampling(3)) for row in range(40)]
    generate(tuned(model, rows=1), requests)
    assert sum(passes[0]) == 2 * 61 + 40 * 3


def test_uneven_prompts_are_not_padded_and_decode_together(counted, tuned):
    model, passes = counted
    generate(tuned(model), [Request((length,) * length, Sampling(8)) for length in (3, 20, 90, 250)])
    assert passes[0] == [3 + 20 + 90 + 250] + [4] * 7


def test_a_waiting_request_takes_a_finished_row_s_place_and_results_come_as_they_finish(counted, tuned):
    model, passes = counted
    requests = [Request((row,), Sampling(3 if row else 12)) for row in range(5)]
    seen = [
        (row, len(reply.tokens), reply.finished, len(passes[0]))
        for row, reply in stream(tuned(model, rows=2), requests)
    ]
    assert passes[0] == [2] * 12
    assert [(row, when) for row, _, finished, when in seen if finished] == [(1, 3), (2, 6), (3, 9), (0, 12), (4, 12)]
    assert [(length, when) for row, length, _, when in seen if row == 0] == [(n, n) for n in range(1, 13)]


def test_strengths_and_twins_share_the_blocks_below_the_steering(counted, tuned):
    model, passes = counted
    sampling = Sampling(5, 0, clean_nll=True)
    generate(tuned(model), [Request(PROMPTS[0], sampling, Steering({1: k * UNIT})) for k in (0, 1e-6, 2e-6)])
    assert list(map(sum, passes)) == [13, 13, 3 * 13, 3 * 13]


def test_the_cache_is_as_large_for_many_batches_as_for_one(model, tuned, monkeypatch):
    def slots(count):
        reserved = recorded(monkeypatch, model.backend.ops, "reserve")
        generate(tuned(model, rows=4), [Request((0, row, 5), Sampling(4)) for row in range(count)])
        return [size for size, _ in reserved]

    assert slots(4) == slots(200)


def test_in_lockstep_the_shared_layers_are_reserved_once(model, monkeypatch):
    caches = recorded(monkeypatch, model.backend, "new_cache")
    generate(replace(model, packs=False), swept(Sampling(2, clean_nll=True)))
    assert caches[0][0] == [9, 9, 18, 18]


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_recurrent_state_counts_against_the_memory(checkpoint, tuned, monkeypatch, backend):
    model = tuned(dlm.load_model(checkpoint("qwen3_5"), dlm.Runtime(backend)), batch_bytes=60_000)
    caches, new_cache = [], model.backend.new_cache
    monkeypatch.setattr(model.backend, "new_cache", lambda *size: caches.append(new_cache(*size)) or caches[-1])
    generate(model, [Request((row, 5), Sampling(2)) for row in range(40)])
    assert 20_000 < max(cache.nbytes for cache in caches) <= 60_000


@pytest.mark.parametrize("packs", [True, False])
@pytest.mark.parametrize("steps_ahead", [1, 4])
def test_running_out_of_memory_midway_loses_and_repeats_nothing(model, tuned, monkeypatch, packs, steps_ahead):
    model, requests = replace(tuned(model, steps_ahead=steps_ahead), packs=packs), swept(Sampling(9))
    expected, logits, calls = generate(model, requests), model.backend.logits, []

    def small_device(hidden):
        calls.append(len(hidden))
        if len(calls) > 6 and len(hidden) > 2:
            raise RuntimeError("CUDA out of memory")
        return logits(hidden)

    monkeypatch.setattr(model.backend, "logits", small_device)
    finished = [(row, reply) for row, reply in stream(model, requests) if reply.finished]
    assert max(calls[6:]) > 2
    assert sorted(finished, key=lambda each: each[0]) == list(enumerate(expected))


def test_a_text_that_never_fits_is_an_error(model, monkeypatch):
    def full(*given):
        raise MemoryError

    monkeypatch.setattr(model.backend, "run", full)
    with pytest.raises(dlm.DlmError, match="out of memory on a single text"):
        generate(model, swept(Sampling(2)))


CAPACITIES = st.fixed_dictionaries(
    {
        "batch_bytes": st.sampled_from([1, 3 * 10**4, 10**8]),
        "rows": st.integers(1, 6),
        "pass_tokens": st.integers(1, 40),
        "attention_padding": st.sampled_from([0, 10**6]),
        "head_rows": st.integers(2, 9),
        "steps_ahead": st.integers(1, 5),
    }
)
REQUESTS = st.builds(
    Request,
    st.lists(st.integers(5, 6), min_size=1, max_size=9).map(tuple),
    st.builds(
        Sampling, st.integers(1, 7), st.sampled_from([0, 1.0]), clean_nll=st.booleans(), ignore_eos=st.booleans()
    ),
    st.dictionaries(st.integers(0, 3), st.sampled_from([0.01 * UNIT, UNIT]), max_size=2).map(Steering),
    st.integers(0, 1),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(REQUESTS, min_size=1, max_size=8), CAPACITIES, st.booleans(), st.booleans())
def test_any_mix_of_requests_on_any_device_equals_each_alone(model, requests, capacity, packs, forks):
    model = replace(model, tokenizer=replace(model.tokenizer, stop_ids=frozenset(range(0, 258, 7))))
    alone = [generate(model, [request])[0] for request in requests]
    states = [next(read_states(model, [request], [0, 2]))[1] for request in requests]
    model = replace(model, packs=packs, forks=forks)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model.backend, "capacity", replace(model.backend.capacity, **capacity))
        for reply, expected in zip(generate(model, requests), alone, strict=True):
            assert reply.tokens == expected.tokens
            np.testing.assert_allclose(reply.clean_nll, expected.clean_nll, atol=1e-4)
        for row, found in read_states(model, requests, [0, 2]):
            np.testing.assert_allclose(found, states[row], atol=1e-4)
