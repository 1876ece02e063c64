"""A server that is asked in its own dialect, and never twice for what has been paid for."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from typing import TYPE_CHECKING, Any, TypeVar

from dlm.datatypes import Memory
from dlm.endpoints.dialects import Dialect, RejectedError

if TYPE_CHECKING:
    from dlm.endpoints.client import Client

Item = TypeVar("Item")
Result = TypeVar("Result")

CONCURRENCY = 4


@dataclass
class Endpoint:
    client: "Client"
    dialect: Dialect
    model: str
    concurrency: int = CONCURRENCY
    memory: Memory | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def ask(
        self,
        route: str,
        wanted: dict[str, Any],
        read: Callable[[dict[str, Any], dict[str, Any]], Result],
        repeat: int = 0,
    ) -> Result:
        """What `read` makes of the request that was really sent and its reply. A reply it refuses is not kept."""
        question = [route, wanted, repeat]
        if self.memory and (known := self.memory.get(question)):
            return read(known["request"], known["response"])
        sent, response = self._negotiate(route, {"model": self.model} | wanted)
        result = read(sent, response)
        if self.memory:
            self.memory.put(question, {"request": sent, "response": response})
        return result

    def each(self, work: Callable[[Item], Result], items: Sequence[Item], done: Callable[[int], None]) -> list[Result]:
        """Concurrently, in order. After a failure nothing new starts, and what is under way may finish."""
        failures: list[BaseException] = []
        results: dict[int, Result] = {}

        def attempt(index: int) -> None:
            try:
                if not failures:
                    results[index] = work(items[index])
            except Exception as error:
                failures.append(error)

        # Unlike an executor's, this pool's threads do not hold the program open after Ctrl-C.
        with ThreadPool(self.concurrency) as pool:
            for _ in pool.imap_unordered(attempt, range(len(items))):
                done(len(results))
        if failures:
            raise failures[0]
        return [results[index] for index in range(len(items))]

    def _negotiate(self, route: str, wanted: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        while True:
            sent = self.dialect.body(route, wanted)
            try:
                if self.dialect.was_neutral(sent, response := self.client.post(route, sent)):
                    return sent, response
            except RejectedError as error:
                complaint = error.cause.removeprefix(self.client.address.base)
                with self._lock:
                    learned_meanwhile = self.dialect.body(route, wanted) != sent
                    if not (learned_meanwhile or self.dialect.give_way(route, sent, complaint)):
                        raise
