"""Progress on stderr: a bar in a terminal, and elsewhere a plain line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from dlm.cli.escaping import one_line
from dlm.cli.terminal import notice
from dlm.datatypes import Progress

SECONDS_BETWEEN_LINES = 30
SECONDS_BEFORE_ESTIMATE = 2


class Meter:
    """Says how far a stage has come, and how long the rest will take at its pace so far."""

    def __init__(self, show: Callable[[str, float], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._show, self._clock = show, clock
        self._stage: tuple[str, int] | None = None
        self._began = self._first_share = self._last_share = 0.0

    def __call__(self, stage: str, done: int, total: int, share: float | None = None) -> None:
        share, now = done / max(total, 1) if share is None else share, self._clock()
        if (stage, total) != self._stage or share < self._last_share:
            self._stage, self._began, self._first_share = (stage, total), now, share
        self._last_share, line = share, f"{one_line(stage)}: {done:,} of {total:,}, {share:.0%}"
        if now - self._began >= SECONDS_BEFORE_ESTIMATE and share > self._first_share:
            left = (now - self._began) * (1 - share) / (share - self._first_share)
            line += f", {timedelta(seconds=round(left))} left"
        self._show(line, share)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield Meter(_now_and_then())
        return
    columns = bars.SpinnerColumn(), bars.BarColumn(), bars.TextColumn("{task.description}", markup=False)
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Loading", total=None)
        # A full bar would stop the spinner, though another stage may follow.
        yield Meter(lambda line, share: bar.update(task, description=line, completed=share, total=1.001))


def _now_and_then() -> Callable[[str, float], None]:
    last = time.monotonic()

    def show(line: str, share: float) -> None:
        nonlocal last
        if time.monotonic() - last >= SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            notice(line)

    return show
