"""Matching tokens by their text, where ids are missing or belong to another vocabulary."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from dlm.endpoints.token_spans import unmarked

_PUNCTUATION = str.maketrans(dict.fromkeys("‘’‚`´", "'") | dict.fromkeys("“”„«»", '"') | dict.fromkeys("‐‑‒–—―−", "-"))


def _punctuation_folded(token: str) -> str:
    return re.sub(r"[^\S\n]", " ", unmarked(token)).translate(_PUNCTUATION).replace("…", "...")


_LOOSER_AND_LOOSER: tuple[Callable[[str], str], ...] = (
    lambda token: token,
    unmarked,
    _punctuation_folded,
    lambda token: re.sub(r"\s+", " ", _punctuation_folded(token)),
    lambda token: _punctuation_folded(token).strip(),
    lambda token: _punctuation_folded(token).strip().casefold(),
    lambda token: "".join(_punctuation_folded(token).split()).casefold(),
)


@lru_cache(maxsize=2**16)
def _forms(token: str) -> tuple[str, ...]:
    return tuple(form(token) for form in _LOOSER_AND_LOOSER)


def match_texts(wanted: Sequence[str | None], offered: Sequence[str | None], strict: bool = True) -> list[int | None]:
    """For each wanted token, the one offered token that it is. Closer matches go first, and ties are no match."""
    matches: list[int | None] = [None] * len(wanted)
    open_wanted, open_offered = (
        {index: _forms(token) for index, token in enumerate(tokens) if token and "\ufffd" not in token}
        for tokens in (wanted, offered)
    )
    for level in range(len(_LOOSER_AND_LOOSER) + (not strict)):
        fits = {
            index: [other for other, theirs in open_offered.items() if _alike(ours, theirs, level)]
            for index, ours in open_wanted.items()
        }
        claimed = [other for others in fits.values() for other in others]
        for index, others in fits.items():
            if others:
                del open_wanted[index]
            if len(others) == 1 and claimed.count(others[0]) == 1:
                matches[index] = others[0]
                del open_offered[others[0]]
    return matches


def _alike(ours: tuple[str, ...], theirs: tuple[str, ...], level: int) -> bool:
    if level < len(ours):
        return bool(ours[level]) and ours[level] == theirs[level]
    return bool(ours[-1] and theirs[-1]) and (ours[-1].startswith(theirs[-1]) or theirs[-1].startswith(ours[-1]))
