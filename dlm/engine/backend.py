"""What the engine asks of a framework. Layer N is always the output of zero-based block N."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from numpy.typing import NDArray

from dlm.datatypes import Ints
from dlm.errors import DlmError

Array = Any
"""An array on the back end's device. Arithmetic, indexing and `sum` read the same on all of them."""


Taps = Mapping[int, Callable[[Array], Array]]
"""For some layers, a function that sees the block's output `[rows, tokens, width]` and returns its stand-in."""


Attend = Callable[[Array, Array, Array, float], Array]
"""From `[runs, queries, heads, size]`, the pool's keys and values, and a scale, to the mixed values."""


MIN_PASS_TOKENS = 64


class Ops(Protocol):
    """The array operations that frameworks spell differently. Reductions run over the last axis."""

    def array(self, values: NDArray[Any]) -> Array: ...
    def numpy(self, array: Array) -> NDArray[Any]:
        """The only operation that waits for the device."""

    def add(self, hidden: Array, shift: Array) -> Array:
        """The sum, in the dtype and on the device of `hidden`."""

    def project(self, inputs: Array, matrix: Array) -> Array:
        """`inputs @ matrix`, in float32."""

    def rows(self, array: Array, indices: Ints | Array) -> Array:
        """`array[indices]`, on whichever device the array lies."""

    def reserve(self, count: int, like: Array) -> Array:
        """Room for that many rows such as those of `like`."""

    def put(self, array: Array, indices: Array, rows: Array) -> None: ...
    def attention(self, slots: Ints, visible: Array) -> Attend:
        """A kernel for the `[runs, keys]` slots of some texts, and `[runs, queries, keys]` flags."""

    def start(self, arrays: Sequence[Array]) -> None:
        """Set the device to work on these, without waiting for it."""

    def concatenate(self, arrays: Sequence[Array]) -> Array: ...
    def where(self, flags: Array, number: float, others: Array) -> Array: ...
    def dot(self, first: Array, second: Array) -> Array: ...
    def softmax(self, logits: Array) -> Array: ...
    def log_softmax(self, logits: Array) -> Array: ...
    def argmax(self, scores: Array) -> Array: ...
    def top_ids(self, scores: Array, count: int) -> Array:
        """The indices of the highest scores, best first."""

    def take(self, scores: Array, ids: Array) -> Array: ...
    def gumbel(self, seed: int, size: int) -> Array: ...


class Cache(Protocol):
    """A framework's own cache, for rows in lockstep."""

    @property
    def nbytes(self) -> int: ...
    def reorder(self, layers: range, parents: Ints) -> None:
        """In these layers, make row i a copy of the old row `parents[i]`."""


@dataclass(frozen=True)
class Capacity:
    """How much work fits on the device at once."""

    batch_bytes: int
    rows: int
    pass_tokens: int
    attention_keys: int
    """The most keys that one call of the attention kernel gathers."""
    attention_padding: int
    """How many wasted products of a query and a key cost as much as another call."""
    head_rows: int
    """Enough to repay reading the output layer's weights. No more rows of logits than this ever exist."""
    reduced_logits: int
    """How many logits are reduced together: on a CPU, few enough to stay in its cache."""
    steps_ahead: int
    """Decoding steps between two looks at their results. At 1, equal tokens are seen at once and share their work."""

    def halved(self) -> "Capacity":
        """What to try after memory ran out."""
        if self.rows == 1 and self.pass_tokens <= MIN_PASS_TOKENS:
            raise DlmError(
                "the device ran out of memory on a single text",
                "Use shorter texts, a narrower --dtype or a smaller model",
            )
        return replace(
            self,
            batch_bytes=self.batch_bytes // 2,
            rows=max(self.rows // 2, 1),
            pass_tokens=max(self.pass_tokens // 2, MIN_PASS_TOKENS),
            attention_keys=self.attention_keys // 2,
        )


class Backend(Protocol):
    """Forward passes."""

    @property
    def ops(self) -> Ops: ...
    @property
    def capacity(self) -> Capacity: ...
    @property
    def may_pack(self) -> bool:
        """False where the architecture is known to need its rows in lockstep."""

    def settings(self) -> Sequence[Any]:
        """The objects whose attributes configure the model."""

    def new_cache(self, rows: Sequence[int], length: int) -> Cache:
        """With room for `rows[N]` in layer N."""

    def release_memory(self) -> None:
        """Give back what a finished job left with the allocator."""

    def run(self, tokens: Array, cache: Any, taps: Taps, stop: int, given: tuple[int, Array] | None = None) -> None:
        """The blocks up to `stop`, with a `Cache`, or with a `PackedAttention` and one token a row.

        If a layer's output is `given`, only the blocks after it run.
        """

    def logits(self, hidden: Array) -> Array:
        """Float32 `[rows, vocabulary]` from the last block's output `[rows, width]`."""

    def plain_logits(self, tokens: Array, taps: Taps) -> Array:
        """Float32 logits at every position, from one whole pass with no shortcut."""
