"""The artifact that `align` writes."""

from typing import Any, Literal

from dlm.alignment.contrast import Phrase, Scored, Step
from dlm.alignment.links import Link
from dlm.datatypes import Value
from dlm.files.envelope import Artifact


class ScoredLink(Link):
    pair: int
    target_logprob: float | None
    contrast_logprob: float | None


class AlignedPair(Value):
    prompt: Any
    target: str
    contrast: str
    source_tokens: list[str]
    """An encoder's input. In `attribution` these come before the target's tokens."""
    target_tokens: list[str]
    contrast_tokens: list[str]
    target_words: list[Scored]
    contrast_words: list[Scored]
    phrases: list[Phrase]


class AlignmentArtifact(Artifact):
    kind: Literal["alignment"] = "alignment"
    error_rate: float | None = None
    word_links: list[ScoredLink]
    steps: list[Step]
    pairs: list[AlignedPair]

    def linked_words(self) -> list[set[tuple[int, int]]]:
        linked: list[set[tuple[int, int]]] = [set() for _ in self.pairs]
        for link in self.word_links:
            linked[link.pair].add((link.target_word, link.contrast_word))
        return linked
