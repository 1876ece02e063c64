"""The check, at load, that the engine's shortcuts give what a plain pass of this architecture gives."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from dlm.datatypes import Floats
from dlm.engine.backend import Array, Backend
from dlm.engine.generation import generate
from dlm.engine.model import Model
from dlm.engine.request import Reply, Request, Sampling, Steering
from dlm.errors import DlmError, summarise

# The error allowed in logits, as a share of their spread. The second is loose enough for GPT-2's in bfloat16.
TOLERANCE, TOLERANCE_IN_16_BITS = 0.005, 0.2
COMPARED_LOGITS = 256
WINDOW = 3
WINDOW_SETTINGS = ("sliding_window", "sliding_window_size", "window_size")
# Fastest first. Blocks that share a cache or an input across layers cannot fork, and Mamba forgets its state when it
# is given a second chunk.
PATHS = [
    {"packs": packs, "chunks": chunks, "forks": forks}
    for packs, chunks in ((True, True), (False, True), (False, False))
    for forks in (True, False)
]
FAILURES = (RuntimeError, ValueError, IndexError, KeyError, TypeError, AttributeError)


def self_checked(model: Model) -> Model:
    """The model, on the fastest path that proves right. An architecture that fails on all of them is refused."""
    try:
        with _narrow_windows(model.backend):
            return _fastest(model, _requests(model))
    except FAILURES as error:
        raise DlmError(
            f"the {model.identity.model_type} architecture cannot be hooked on {model.identity.backend} "
            f"({summarise(error)})",
            "Try the other --backend, or another model",
        ) from error


def _fastest(model: Model, requests: Sequence[Request]) -> Model:
    paths = [path for path in PATHS if model.backend.may_pack or not path["packs"]]
    *faster, plainest = (replace(model, **path) for path in paths)  # type: ignore[arg-type]
    for candidate in faster:
        with suppress(*FAILURES):
            return _compared(candidate, requests)
    return _compared(plainest, requests)


@contextmanager
def _narrow_windows(backend: Backend) -> Iterator[None]:
    """So that a few tokens cross a sliding window, where the real one would take thousands."""
    found = [(owner, name, getattr(owner, name, None)) for owner in backend.settings() for name in WINDOW_SETTINGS]
    windows = [(owner, name, size) for owner, name, size in found if type(size) is int and size > WINDOW]
    try:
        for owner, name, _ in windows:
            setattr(owner, name, WINDOW)
        yield
    finally:
        for owner, name, size in windows:
            setattr(owner, name, size)


def _requests(model: Model) -> list[Request]:
    """Uneven prompts that begin alike. The first ends early, so the cache is reordered, and the last is steered."""
    ids = np.resize(model.tokenizer.encode_text("It was late when the last train left.", start_token=False), 7).tolist()
    short, long, layer = tuple(ids[:4]), (*ids[:2], *ids[4:]), max(model.shape.layers - 2, 0)
    shift = np.random.default_rng(0).normal(0, _spread_at(model, layer, long), model.shape.width)
    sampling = Sampling(2, temperature=0, ignore_eos=True, alternatives=min(COMPARED_LOGITS, model.shape.vocabulary))
    return [Request(short, sampling), Request(long, sampling), Request(long, sampling, Steering({layer: shift}))]


def _spread_at(model: Model, layer: int, tokens: Sequence[int]) -> float:
    """The size of that layer's states, from a plain pass in which each block's hook must fire once."""
    calls: list[tuple[int, Array]] = []

    def note(layer: int, hidden: Array) -> Array:
        calls.append((layer, hidden))
        return hidden

    layers, ops = range(model.shape.layers), model.backend.ops
    logits = model.backend.plain_logits(ops.array(np.array([tokens])), {n: partial(note, n) for n in layers})
    if [(n, tuple(hidden.shape)) for n, hidden in calls] != [(n, (1, len(tokens), model.shape.width)) for n in layers]:
        raise ValueError("its blocks do not each run once on one residual stream")
    if not np.isfinite(ops.numpy(logits)).all():
        raise model.non_finite()
    return float(ops.numpy(calls[layer][1])[:, -1].std())


def _compared(model: Model, requests: Sequence[Request]) -> Model:
    replies = generate(model, requests)
    tolerance = TOLERANCE if model.identity.dtype == "float32" else TOLERANCE_IN_16_BITS
    for request, reply, logits in zip(requests, replies, _plain_logits(model, requests, replies), strict=True):
        for best, plain in zip(reply.alternatives, logits[len(request.tokens) - 1 :], strict=False):
            if not np.std(plain[list(best)] - list(best.values())) <= tolerance * plain.std():
                raise ValueError("its cached passes differ from a plain one")
    if replies[-1].alternatives[0] == replies[-2].alternatives[0]:
        raise ValueError("steering does not move its logits")
    return model


def _plain_logits(model: Model, requests: Sequence[Request], replies: Sequence[Reply]) -> Floats:
    ops, texts = model.backend.ops, [[*q.tokens, *r.tokens[:-1]] for q, r in zip(requests, replies, strict=True)]
    tokens = np.array([np.resize(text, max(map(len, texts))) for text in texts])
    [(layer, shift)] = requests[-1].steering.shifts.items()
    shifts = ops.array(np.outer([bool(request.steering.shifts) for request in requests], shift))[:, None]
    return ops.numpy(model.backend.plain_logits(ops.array(tokens), {layer: lambda hidden: ops.add(hidden, shifts)}))
