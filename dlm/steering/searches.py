"""Running searches side by side, so that they share batches and unsteered baselines.

A search is a generator. It yields requests, is sent their replies, and returns its result.
"""

from collections.abc import Generator, Iterator, Sequence
from typing import TypeVar

from dlm.datatypes import Progress, silent
from dlm.engine.generation import generate
from dlm.engine.model import Model
from dlm.engine.request import Reply, Request

Result = TypeVar("Result")

Search = Generator[list[Request], list[Reply], Result]


def run_together(
    model: Model,
    searches: Sequence[Search[Result]],
    progress: Progress = silent,
    written: dict[Request, Reply] | None = None,
) -> Iterator[tuple[int, Result]]:
    """Each search's index and result, as it ends. No request that is in `written` goes to the model again."""
    written = {} if written is None else written
    waiting: dict[int, list[Request] | None] = dict.fromkeys(range(len(searches)))
    while waiting:
        for index, requests in list(waiting.items()):
            search = searches[index]
            try:
                waiting[index] = next(search) if requests is None else search.send([written[r] for r in requests])
            except StopIteration as end:
                del waiting[index]
                yield index, end.value
        new = list(dict.fromkeys(each for asked in waiting.values() for each in asked or () if each not in written))
        written.update(zip(new, generate(model, new, progress), strict=True))


def run_alone(model: Model, search: Search[Result], progress: Progress = silent) -> Result:
    return next(run_together(model, [search], progress))[1]
