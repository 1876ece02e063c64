import numpy as np
import pytest
import torch
import transformers

import dlm
from dlm.engine.generation import generate
from dlm.engine.request import Request, Sampling

PROMPT = (0, 77, 12)


@pytest.mark.parametrize("backend", ["torch", "mlx"])
@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1.0), (6, 1.0), (0, 0.3), (6, 0.6), (0, 1e-9), (999, 1.0)])
def test_draws_follow_transformers_own_sampler(checkpoint, backend, top_k, top_p):
    scores = transformers.AutoModelForCausalLM.from_pretrained(checkpoint())(torch.tensor([PROMPT])).logits[:, -1] / 0.5
    for warp in (transformers.TopKLogitsWarper(top_k or 258), transformers.TopPLogitsWarper(top_p)):
        scores = warp(None, scores)
    expected = scores[0].softmax(-1).detach().numpy()
    model, sampling = dlm.load_model(checkpoint(), dlm.Runtime(backend)), Sampling(1, 0.5, top_k=top_k, top_p=top_p)
    replies = generate(model, [Request(PROMPT, sampling, draw=draw) for draw in range(3000)])
    observed = np.bincount([reply.tokens[0] for reply in replies], minlength=258) / 3000
    assert np.abs(observed - expected).max() < 0.03
    assert not observed[expected == 0].any()


def test_a_stop_string_may_span_tokens_and_ends_only_its_own_request(smol):
    [ids] = smol.model.encode_prompts({"": "Count from 1 to 9, with commas."}, 24)
    free, stopped = generate(smol.model, [Request(ids, Sampling(24, 0, stop=stop)) for stop in ((), ("zz", "2, 3"))])
    whole, cut = (smol.model.tokenizer.decode(reply.tokens) for reply in (free, stopped))
    assert (cut, stopped.stopped) == (whole[: whole.index("2, 3") + 4], True)
    assert len(whole) > len(cut)
