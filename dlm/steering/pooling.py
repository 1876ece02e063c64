"""Which of a reply's tokens stand for it."""

from collections.abc import Callable
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from dlm.checkpoints.tokenizer import Passage, Tokenizer
from dlm.engine.request import Request
from dlm.errors import DlmError
from dlm.steering.pairs import Pair

Pooling = Literal["mean", "last", "diff"]

DEFAULT_POOLING: Pooling = "diff"
# Past this many tokens the commonest ones start no match, or comparing would take time in the square of the length.
LONG_REPLY = 4096


@dataclass(frozen=True)
class Pooled:
    passage: Passage
    positions: list[int]
    """Counted from the start of the reply."""

    @property
    def request(self) -> Request:
        """From the first pooled token to the last. Nothing after that can change it."""
        start = self.passage.start
        return Request(tuple(self.passage.ids[: start + self.positions[-1] + 1]), start=start + self.positions[0])


def pooled_sides(
    tokenizer: Tokenizer, pair: Pair, pooling: Pooling, require_room: Callable[[int], None] = lambda tokens: None
) -> tuple[Pooled, Pooled]:
    first, second = (tokenizer.encode_example(prompt, reply) for prompt, reply in pair.sides)
    require_room(max(len(first.ids), len(second.ids)))
    replies = [list(passage.ids[passage.start :]) for passage in (first, second)]
    if not all(replies):
        raise DlmError("a reply has no token that the model knows", "Remove the pair")
    positions = [list(range(len(reply))) for reply in replies]
    if pooling == "last":
        positions = [each[-1:] for each in positions]
    elif pooling == "diff" and replies[0] != replies[1]:
        positions = _differing(*replies)
    return Pooled(first, positions[0]), Pooled(second, positions[1])


def _differing(first: list[int], second: list[int]) -> list[list[int]]:
    """Where one side only inserts tokens, the other is read at the token that stands in their place."""
    sides: list[set[int]] = [set(), set()]
    for tag, *bounds in SequenceMatcher(None, first, second, autojunk=len(second) > LONG_REPLY).get_opcodes():
        for side, reply, (start, end) in zip(sides, (first, second), (bounds[:2], bounds[2:]), strict=True):
            if tag != "equal":
                side.update(range(start, end) or [min(start, len(reply) - 1)])
    return [sorted(side) for side in sides]
