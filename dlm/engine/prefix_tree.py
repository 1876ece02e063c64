"""Which slot of the cache holds which token. Texts that begin alike hold the same slots."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence

Edge = tuple[int, int]
"""The slot before, or a negative number that names a root; and a token."""


class PrefixTree:
    """A slot that nobody holds keeps its token until it is needed, so a prefix outlives the rows that used it."""

    def __init__(self, slots: int) -> None:
        self.size = slots
        self._slots: dict[Edge, int] = {}
        self._edges: list[Edge] = []
        self._holders: list[int] = []
        self._idle: OrderedDict[int, None] = OrderedDict()

    @property
    def available(self) -> int:
        return self.size - len(self._edges) + len(self._idle)

    def held_length(self, root: int, tokens: Iterable[int]) -> int:
        """How many of the first tokens some row holds already."""
        length, parent = 0, root
        for token in tokens:
            if (slot := self._slots.get((parent, token))) is None or not self._holders[slot]:
                break
            length, parent = length + 1, slot
        return length

    def hold(self, edge: Edge) -> tuple[int, bool]:
        """The token's slot, and whether it is new and has yet to be computed."""
        slot = self._slots.get(edge)
        is_new = slot is None
        if slot is None:
            slot = self._slots[edge] = self._vacate(edge)
        elif not self._holders[slot]:
            del self._idle[slot]
        self._holders[slot] += 1
        return slot, is_new

    def release(self, path: Sequence[int]) -> None:
        # From the leaf down, so that no slot is reused before those that follow it.
        for slot in reversed(path):
            self._holders[slot] -= 1
            if not self._holders[slot]:
                self._idle[slot] = None

    def _vacate(self, edge: Edge) -> int:
        if len(self._edges) < self.size:
            self._edges.append(edge)
            self._holders.append(0)
            return len(self._edges) - 1
        slot, _ = self._idle.popitem(last=False)
        del self._slots[self._edges[slot]]
        self._edges[slot] = edge
        return slot
