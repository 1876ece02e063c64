"""Drawing each row's next token from the last block's output, without leaving the device."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from dlm.datatypes import Ints
from dlm.engine.backend import Array, Ops
from dlm.engine.model import Model
from dlm.engine.planning import even_slices

Drawn = dict[str, Array]
"""A value for each row: its `token` and that token's `logit`, and whatever else the decoding asks for."""


@dataclass(frozen=True)
class Decoding:
    """Sampling from the whole distribution: no top-k, top-p or penalty. Temperature 0 is greedy."""

    max_tokens: int
    temperature: float
    seed: int = 0
    clean_nll: bool = False
    alternatives: int | None = None
    """Record each token's log-probability, with this many of the likeliest tokens."""


def draw(model: Model, decoding: Decoding, hidden: Array, slots: Ints, noise_keys: Sequence[str]) -> Drawn:
    """`slots[0]` holds each row's place in `hidden`, and `slots[1]` that of its clean twin, if it has one."""
    backend, ops = model.backend, model.backend.ops
    parts = []
    for many in even_slices(len(noise_keys), backend.capacity.head_rows // len(slots)):
        needed, places = np.unique(slots[:, many], return_inverse=True)
        logits, keys = backend.logits(ops.rows(hidden, needed)), noise_keys[many]
        gumbel = cache(lambda key, size=logits.shape[-1]: ops.gumbel(_seed_of(key), size)[None])
        for few in even_slices(len(keys), model.reduced_rows):
            own, *clean = (ops.rows(logits, copy[few]) for copy in places)
            noise = ops.concatenate([gumbel(key) for key in keys[few]]) if decoding.temperature else None
            parts.append(_reduced(ops, decoding, own, clean[0] if clean else None, noise))
    return {name: ops.concatenate([part[name] for part in parts]) for name in parts[0]}


def _reduced(ops: Ops, decoding: Decoding, logits: Array, clean: Array | None, noise: Array | None) -> Drawn:
    scaled = logits if decoding.temperature in (0, 1) else logits / decoding.temperature
    token = ops.argmax(scaled if noise is None else scaled + noise)

    def of_token(values: Array) -> Array:
        return ops.take(values, token[:, None])[:, 0]

    drawn = {"token": token, "logit": of_token(logits)}
    if clean is not None:
        clean = ops.log_softmax(clean)
        drawn["clean_nll"] = -(of_token(clean) if noise is None else ops.dot(ops.softmax(scaled), clean))
    if decoding.alternatives is not None:
        logprobs = ops.log_softmax(logits)
        best = ops.top_ids(logprobs, decoding.alternatives)
        drawn |= {"logprob": of_token(logprobs), "best": best, "best_logprobs": ops.take(logprobs, best)}
    return drawn


def _seed_of(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=7).digest())
