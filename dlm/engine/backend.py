"""What the engine asks of a framework. Layer N is always the output of zero-based block N."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from dlm.datatypes import Floats, Ints

Array = Any
"""An array on the back end's device. Arithmetic, indexing and `sum` read the same on all of them."""


Taps = Mapping[int, Callable[[Array], Array]]
"""For some layers, a function that sees the block's output `[rows, tokens, width]` and returns its stand-in."""


Steering = Mapping[int, Floats]
"""For some layers, what to add to each row at every position: `[rows, width]`, strength included."""


class Ops(Protocol):
    """The array operations that frameworks spell differently. Reductions run over the last axis."""

    def array(self, values: NDArray[Any]) -> Array: ...
    def numpy(self, array: Array) -> NDArray[Any]:
        """The only operation that waits for the device."""

    def add(self, hidden: Array, shift: Array) -> Array:
        """The sum, in the dtype and on the device of `hidden`."""

    def rows(self, array: Array, indices: Ints) -> Array:
        """`array[indices]`, on whichever device the array lies."""

    def start(self, arrays: Sequence[Array]) -> None:
        """Set the device to work on these, without waiting for it."""

    def concatenate(self, arrays: Sequence[Array]) -> Array: ...
    def dot(self, first: Array, second: Array) -> Array: ...
    def softmax(self, logits: Array) -> Array: ...
    def log_softmax(self, logits: Array) -> Array: ...
    def argmax(self, scores: Array) -> Array: ...
    def top_ids(self, scores: Array, count: int) -> Array:
        """The indices of the highest scores, best first."""

    def take(self, scores: Array, ids: Array) -> Array: ...
    def gumbel(self, seed: int, size: int) -> Array: ...


class Cache(Protocol):
    def reorder(self, layers: range, parents: Ints) -> None:
        """In these layers, make row i a copy of the old row `parents[i]`."""


@dataclass(frozen=True)
class Capacity:
    """How much work fits on the device at once."""

    batch_bytes: int
    pass_tokens: int
    head_rows: int
    """Enough to repay reading the output layer's weights. No more rows of logits than this ever exist."""
    reduced_logits: int
    """How many logits are reduced together: on a CPU, few enough to stay in its cache."""
    steps_ahead: int
    """Decoding steps between two looks at their results. At 1, equal tokens are seen at once and share their work."""


class Backend(Protocol):
    """Forward passes over rows of equal length."""

    @property
    def ops(self) -> Ops: ...
    @property
    def capacity(self) -> Capacity: ...

    def new_cache(self, rows: int, length: int) -> Cache: ...
    def run(self, tokens: Array, cache: Cache | None, taps: Taps, stop: int) -> Array:
        """The output of block `stop`. Later blocks do not run."""

    def logits(self, hidden: Array) -> Array:
        """Float32 `[rows, vocabulary]` from the last block's output `[rows, width]`."""

    def plain_logits(self, tokens: Array, taps: Taps) -> Array:
        """Float32 logits at every position, from one whole pass with no shortcut."""
