"""Drawing each row's next token from the last block's output, without leaving the device."""

import hashlib
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dlm.datatypes import Ints
from dlm.engine.backend import Array, Ops
from dlm.engine.model import Model
from dlm.engine.request import Sampling

Drawn = dict[str, Array]
"""For each row: its `token` and that token's `logit`, and whatever else the sampling asks to record."""


def even_slices(length: int, most: int) -> list[slice]:
    count = -(-length // most)
    return [slice(length * part // count, length * (part + 1) // count) for part in range(count)]


def sample(model: Model, sampling: Sampling, hidden: Array, places: Ints, noise_keys: Sequence[str]) -> Drawn:
    """`places[0]` holds each row's place in `hidden`, and `places[1]` that of its clean twin, if it has one."""
    backend, ops = model.backend, model.backend.ops
    gumbel = lru_cache(model.reduced_rows)(lambda key, size: ops.gumbel(_seed_of(key), size)[None])
    parts = []
    for many in even_slices(len(noise_keys), backend.capacity.head_rows // len(places)):
        needed, among = np.unique(places[:, many], return_inverse=True)
        logits, keys = backend.logits(ops.rows(hidden, needed)), noise_keys[many]
        for few in even_slices(len(keys), model.reduced_rows):
            own, *clean = (ops.rows(logits, copy[few]) for copy in among)
            noise = None
            if sampling.temperature:
                distinct = keys[few] if len(set(keys[few])) > 1 else keys[few][:1]
                noise = ops.concatenate([gumbel(key, logits.shape[-1]) for key in distinct])
            parts.append(_reduced(ops, sampling, own, clean[0] if clean else None, noise))
    return {name: ops.concatenate([part[name] for part in parts]) for name in parts[0]}


def _reduced(ops: Ops, sampling: Sampling, logits: Array, clean: Array | None, noise: Array | None) -> Drawn:
    scaled = logits if sampling.temperature in (0, 1) else logits / sampling.temperature
    if noise is not None and (sampling.top_k or sampling.top_p < 1):
        scaled = _truncated(ops, scaled, sampling)
    token = ops.argmax(scaled if noise is None else scaled + noise)

    def of_token(scores: Array) -> Array:
        return ops.take(scores, token[:, None])[:, 0]

    drawn = {"token": token, "logit": of_token(logits)}
    if clean is not None:
        clean = ops.log_softmax(clean)
        drawn["clean_logprob"] = of_token(clean)
        drawn["clean_nll"] = -(drawn["clean_logprob"] if noise is None else ops.dot(ops.softmax(scaled), clean))
    if sampling.alternatives is not None:
        logprobs = ops.log_softmax(logits)
        best = ops.top_ids(logprobs, sampling.alternatives)
        drawn |= {"logprob": of_token(logprobs), "best": best, "best_logprobs": ops.take(logprobs, best)}
    return drawn


def _truncated(ops: Ops, scaled: Array, sampling: Sampling) -> Array:
    """Top-k, then top-p among what is left, both after the temperature, as in vLLM and transformers."""
    size = scaled.shape[-1]
    best = ops.take(scaled, ops.top_ids(scaled, min(sampling.top_k or size, size)))
    floor = best[:, -1:]
    if sampling.top_p < 1:
        floor = ops.take(best, (ops.softmax(best).cumsum(-1)[:, :-1] < sampling.top_p).sum(-1)[:, None])
    return ops.where(scaled < floor, -math.inf, scaled)


def _seed_of(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=7).digest())
