"""The smallest LoRA adapter that steers as a vector does, and how far it falls short on text that it never saw."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from dlm.checkpoints.adapters import Adapter
from dlm.checkpoints.tokenizer import Passage, shared_length
from dlm.datatypes import Floats, Ints, Progress, renamed, silent
from dlm.engine.adapted import adapted
from dlm.engine.generation import generate
from dlm.engine.model import Model
from dlm.engine.reading import read_states
from dlm.engine.request import UNSTEERED, Request, Sampling, Steering
from dlm.engine.sampler import even_slices
from dlm.errors import DlmError
from dlm.messages import Prompt

Texts = Mapping[str, Sequence[Passage]]
"""By kind: chat, prose and code."""

Fit = Callable[[int, bool, int], Adapter]
"""From a rank, whether the projections that read the stream are changed too, and how many later blocks correct."""

ATTEMPTS = ((1, False, 3), (1, True, 6), (8, True, 1000))
# The first leaves room for text that is harder than the held-out text.
GOOD, FAITHFUL = 0.07, 0.1
SCALE_STEP = 0.1
REPLY_TOKENS, ROW_TOKENS, HELD_OUT_EVERY = 64, 320, 5


@dataclass(frozen=True)
class Fitted:
    adapter: Adapter
    left_over: dict[str, float]
    """For each kind of text, its KL divergence from exact steering, as a share of the unsteered model's."""

    @property
    def worst(self) -> float:
        return max(self.left_over.values())

    @property
    def in_words(self) -> str:
        return ", ".join(f"{share:.1%} on {kind}" for kind, share in self.left_over.items())


def steered_chats(
    model: Model, steering: Steering, prompts: Mapping[str, Prompt], progress: Progress = silent
) -> list[Passage]:
    """The adapter will mostly meet the text that it writes itself, which may be in another language."""
    requests = [Request(ids, Sampling(REPLY_TOKENS), steering) for ids in model.encode_prompts(prompts, REPLY_TOKENS)]
    replies = generate(model, requests, renamed(progress, "Writing steered replies"))
    return [Passage((*q.tokens, *r.tokens), len(q.tokens)) for q, r in zip(requests, replies, strict=True)]


def split(texts: Texts, context: int | None) -> tuple[Ints, Texts]:
    """Rows of equal length to fit on, and the held-out texts."""
    length, rows = min(ROW_TOKENS, context or ROW_TOKENS), []
    for passages in texts.values():
        fitted = [each.ids for at, each in enumerate(passages) if at % HELD_OUT_EVERY]
        # A start token or a template's opening comes once, at the start of each row.
        shared = reduce(min, (shared_length(fitted[0], ids) for ids in fitted), length // 2)
        stream, step = [token for ids in fitted for token in ids[shared:]], length - shared
        rows += [[*fitted[0][:shared], *stream[at : at + step]] for at in range(0, len(stream) - step + 1, step)]
    return np.array(rows), {kind: passages[::HELD_OUT_EVERY] for kind, passages in texts.items()}


def smallest_faithful(fit: Fit, check: "Faithfulness") -> Fitted:
    tried: list[Fitted] = []
    for attempt in ATTEMPTS:
        if (adapter := fit(*attempt)).changes:
            tried.append(_at_full_strength(adapter, check))
            if tried[-1].worst <= GOOD:
                return tried[-1]
    if faithful := [each for each in tried if each.worst <= FAITHFUL]:
        return min(faithful, key=lambda each: each.worst)
    best = f": the best leaves {min(tried, key=lambda each: each.worst).in_words}" if tried else ""
    raise DlmError(
        f"no adapter comes within {FAITHFUL:.0%} of what the vector does{best}",
        "Try a lower --kappa or an earlier layer, or serve the vector itself with llama.cpp",
    )


def _at_full_strength(adapter: Adapter, check: "Faithfulness") -> Fitted:
    """Regression shrinks what it predicts on new text, so a fitted adapter steers a few percent too gently."""

    def scaled(scale: float) -> Fitted:
        return Fitted(adapter.times(scale), check.left_over(adapted(check.model, [adapter.times(scale)])))

    if (plain := scaled(1)).worst > 2 * FAITHFUL:
        return plain
    # What is left over is about the square of the error in scale, so two points fix the best one.
    rise = scaled(1 + SCALE_STEP).left_over["chat"] - plain.left_over["chat"]
    best = scaled(float(np.clip(1 + SCALE_STEP / 2 - rise / SCALE_STEP / 2, 1 - SCALE_STEP, 1 + 2 * SCALE_STEP)))
    return best if best.worst <= max(plain.worst, GOOD) else plain


class Faithfulness:
    """Sets other models beside the exactly steered one."""

    def __init__(self, model: Model, steering: Steering, texts: Texts) -> None:
        self.model, self._texts = model, texts
        self._exact = self._states(model, steering)
        self._unsteered = self._divergences(model)

    def left_over(self, other: Model) -> dict[str, float]:
        return {
            kind: max(found, 0) / max(self._unsteered[kind], 1e-9) for kind, found in self._divergences(other).items()
        }

    def _states(self, model: Model, steering: Steering) -> dict[str, Floats]:
        found = {}
        for kind, passages in self._texts.items():
            requests = [Request(tuple(each.ids[:-1]), steering=steering, start=each.start - 1) for each in passages]
            states = dict(read_states(model, requests, [model.shape.layers - 1]))
            found[kind] = np.concatenate([states[index][0] for index in range(len(requests))])
        return found

    def _divergences(self, other: Model) -> dict[str, float]:
        backend, ops, found = self.model.backend, self.model.backend.ops, dict.fromkeys(self._texts, 0.0)
        for kind, states in self._states(other, UNSTEERED).items():
            for part in even_slices(len(states), backend.capacity.head_rows):
                exact, own = (ops.log_softmax(backend.logits(ops.array(s[part]))) for s in (self._exact[kind], states))
                found[kind] += float(ops.numpy(ops.dot(ops.softmax(exact), exact - own)).sum())
        return found
