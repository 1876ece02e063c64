"""General ability: whether a reply holds the answer to a question of fact."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from dlm.messages import Prompt

ANSWER_TOKENS = 48


@dataclass(frozen=True)
class Fact:
    question: Prompt
    answers: Sequence[str]
    """Any one will do."""

    def is_answered_by(self, reply: str) -> bool:
        """As whole words, whatever the case and accents: 4 is not found in 42 or 4.5."""
        text = _folded(reply)
        return any(
            re.search(rf"(?<![a-z\d])(?<!\d[.,]){re.escape(_folded(answer))}(?![a-z\d]|[.,]\d)", text)
            for answer in self.answers
        )


def _folded(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.casefold())
    return " ".join("".join(letter for letter in letters if not unicodedata.combining(letter)).split())
