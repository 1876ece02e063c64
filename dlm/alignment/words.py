"""Cutting text into words, in any script."""

import regex

from dlm.alignment.schema import Span
from dlm.checkpoints.spacing import UNSPACED_SCRIPTS
from dlm.datatypes import Value
from dlm.errors import DlmError

MAX_WORDS, MAX_CHARACTERS = 4000, 200_000

# Scripts written without spaces are cut at every character, and so is all that is not a letter or a digit.
_WORD = regex.compile(rf"(?:(?=[[\p{{L}}\p{{N}}_]--[{UNSPACED_SCRIPTS}]])\X)+|(?=\S)\X|\S", regex.V1)


class Word(Value):
    text: str
    span: Span


def words_of(text: str, already_split: bool = False) -> list[Word]:
    if len(text) > MAX_CHARACTERS:
        raise DlmError(f"a text has more than {MAX_CHARACTERS:,} characters", "Align it in parts")
    words: list[Word] = []
    for found in regex.finditer(r"\S+" if already_split else _WORD, text):
        if len(words) == MAX_WORDS:
            raise DlmError(f"a text has more than {MAX_WORDS} words", "Align it in parts")
        words.append(Word(text=found[0], span=found.span()))
    return words
