"""Running searches side by side, so that they share batches and unsteered baselines.

A search is a generator. It yields orders for replies, is sent those replies, and returns its result.
"""

from collections import defaultdict
from collections.abc import Generator, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from dlm.datatypes import Floats, Progress, silent
from dlm.engine.generation import Reply, Request, generate
from dlm.engine.model import Model
from dlm.engine.sampler import Decoding

Result = TypeVar("Result")


@dataclass(frozen=True)
class Order:
    """One reply to each prompt, with each of `shifts` added at its layer."""

    prompts: tuple[tuple[int, ...], ...]
    draw: int
    decoding: Decoding
    shifts: Mapping[int, Floats]

    @property
    def key(self) -> Hashable:
        steering = tuple((layer, shift.tobytes()) for layer, shift in self.shifts.items() if shift.any())
        return self.prompts, self.draw, self.decoding, steering


Search = Generator[list[Order], list[list[Reply]], Result]
Written = dict[Hashable, list[Reply]]
"""Replies by the key of their order, for one model."""


def run_together(
    model: Model, searches: Sequence[Search[Result]], progress: Progress = silent, written: Written | None = None
) -> Iterator[tuple[int, Result]]:
    """Each search's index and result, as it ends."""
    written = {} if written is None else written
    waiting: dict[int, list[Order] | None] = dict.fromkeys(range(len(searches)))
    while waiting:
        for index, orders in list(waiting.items()):
            search = searches[index]
            try:
                waiting[index] = next(search) if orders is None else search.send([written[o.key] for o in orders])
            except StopIteration as end:
                del waiting[index]
                yield index, end.value
        batches: dict[Hashable, dict[Hashable, Order]] = defaultdict(dict)
        for order in (order for orders in waiting.values() for order in orders or ()):
            if order.key not in written:
                batches[order.decoding, *order.shifts][order.key] = order
        for batch in batches.values():
            written.update(zip(batch, _write(model, list(batch.values()), progress), strict=True))


def run_alone(model: Model, search: Search[Result], progress: Progress = silent) -> Result:
    return next(run_together(model, [search], progress))[1]


def _write(model: Model, orders: Sequence[Order], progress: Progress) -> list[list[Reply]]:
    requests = [Request(prompt, order.draw) for order in orders for prompt in order.prompts]
    steering = {
        layer: np.array([order.shifts[layer] for order in orders for _ in order.prompts], np.float32)
        for layer in orders[0].shifts
    }
    replies = iter(generate(model, requests, orders[0].decoding, steering, progress))
    return [[next(replies) for _ in order.prompts] for order in orders]
