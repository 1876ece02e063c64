"""Running a study's models on Dask workers, which send each curve back as it ends."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from dlm.datatypes import Progress
from dlm.errors import DlmError, missing_extra, summarise
from dlm.studies.jobs import Outcome, Task, run_here

CONNECT_SECONDS, POLL_SECONDS = 20, 0.5


def run_on_dask(address: str, tasks: Sequence[Task], progress: Progress) -> Iterator[Outcome]:
    try:
        import distributed
    except ImportError:
        raise missing_extra("--scheduler", "cluster") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise DlmError(f"no Dask scheduler answers at {address} ({summarise(error)})", "Check the address") from error
    with client:
        queue = distributed.Queue(f"dlm-{uuid.uuid4()}")
        # Dask hands a dead worker's model to another, which may send a curve for the second time.
        running = {client.submit(_work, task, queue, pure=False): task for task in tasks}
        while running or queue.qsize():
            progress("Models on the cluster", len(tasks) - len(running), len(tasks))
            with suppress(TimeoutError):
                yield Outcome(**queue.get(timeout=POLL_SECONDS))
            for future in [future for future in running if future.done()]:
                label = running.pop(future).entry.label
                if future.status != "finished":
                    cause = summarise(future.exception()) if future.status == "error" else future.status
                    yield Outcome(label, failure=f"its worker was lost ({cause})")


def _work(task: Task, queue: Any) -> None:
    for outcome in run_here([task]):
        queue.put(asdict(outcome))
