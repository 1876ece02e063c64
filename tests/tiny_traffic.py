"""Replies of tiny models, dressed as a server's."""

import numpy as np
from mock_server import chat, entry
from scipy.special import log_softmax

from dlm.engine.generation import generate
from dlm.engine.reading import read_states
from dlm.engine.request import Request, Sampling

PROMPTS = {str(n): f"Tell me thing {n}." for n in range(8)}
PEAKED = {"initializer_range": 0.3, "ascii_only": True}


def logprobs_of(model, ids, start):
    [(_, states)] = read_states(model, [Request(tuple(ids), start=start)], [model.shape.layers - 1])
    ops = model.backend.ops
    return log_softmax(ops.numpy(model.backend.logits(ops.array(states[0]))), axis=-1).astype(float)


def described(model, row, token, top=5):
    texts = model.tokenizer.texts
    return entry(texts[token], row[token], {texts[i]: row[i] for i in np.argsort(-row)[:top]})


def traffic(writer, scorer=None, temperature=1.0, declared=None, scaled=False, system="", tokens=32, top=5):
    """A log in OpenAI's form, with no ids. `scorer` supplies the values, or False for none."""
    log = []
    for prompt in PROMPTS.values():
        ids = writer.tokenizer.encode_prompt(system + prompt)
        [reply] = generate(writer, [Request(tuple(ids), Sampling(tokens, temperature))])
        rows = logprobs_of(scorer or writer, ids + reply.tokens, len(ids) - 1)
        rows = log_softmax(rows / temperature, axis=-1) if scaled else rows
        entries = [described(writer, row, token, top) for row, token in zip(rows, reply.tokens, strict=False)]
        text = writer.tokenizer.decode(reply.tokens)
        request = {"messages": [{"role": "user", "content": prompt}], "temperature": declared or temperature}
        response = chat(text, [] if scorer is False else entries, usage={"prompt_tokens": len(ids)})
        log.append({"request": request, "response": response})
    return log
