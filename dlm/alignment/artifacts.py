"""The artifact that `align` writes."""

from typing import Literal

from dlm.alignment.schema import AlignedPair, ScoredLink, Step
from dlm.files.envelope import Artifact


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
