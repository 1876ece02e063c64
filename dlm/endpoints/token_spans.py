"""Finding the tokens that a server lists in the text of its reply."""

import re
import unicodedata
from collections.abc import Sequence

from dlm.checkpoints.token_bytes import byte_level_bytes
from dlm.endpoints.records import Token

# How far placing looks ahead for a token that is not where the last one ended, and how many confirm it.
LOOKAHEAD_BYTES = 48


CONFIRMING_TOKENS = 2


_AFFIXES = re.compile(r"^##(?=\w)|(?<=\w)@@$|(?<=.)</w>$")


def unmarked(token: str) -> str:
    """A token without the marks that vocabularies use for spaces, line breaks and word parts."""
    spaced = _AFFIXES.sub("", token).replace("▁", " ").replace("Ġ", " ").replace("Ċ", "\n").replace("ĉ", "\t")
    return unicodedata.normalize("NFC", spaced)


def spellings(token: Token) -> list[bytes]:
    """The bytes that a reported token may stand for, likeliest first. A damaged character stands for none."""
    options = [bytes(token.bytes)] if token.bytes else []
    if text := token.token:
        plain = unmarked(text)
        forms = (text, plain, unicodedata.normalize("NFD", plain), " " + plain, plain.lstrip(" "))
        options += [text.encode(), byte_level_bytes(text) or b"", *(form.encode() for form in forms)]
    return [option for option in dict.fromkeys(options) if option and "\ufffd".encode() not in option]


def place_tokens(tokens: Sequence[Token], text: bytes) -> list[tuple[int, int] | None]:
    """Each token's span in the text. A repeated or damaged token gets none, and a missing one leaves a gap."""
    options = [spellings(token) for token in tokens]

    def end_of(index: int, start: int) -> int | None:
        return next((start + len(option) for option in options[index] if text.startswith(option, start)), None)

    def confirmed(index: int, start: int | None) -> bool:
        for following in range(index, min(index + 1 + CONFIRMING_TOKENS, len(tokens))):
            if start is None or (following > index and not options[following]):
                break
            start = end_of(following, start)
        return start is not None

    spans: list[tuple[int, int] | None] = []
    cursor = reached = 0
    for index in range(len(tokens)):
        start: int | None = cursor
        if end_of(index, cursor) is None:
            is_extra = index + 1 < len(tokens) and options[index + 1] and confirmed(index + 1, cursor)
            ahead = range(cursor + 1, min(len(text), cursor + LOOKAHEAD_BYTES + 4 * min(index - reached, 256)))
            start = None if is_extra or not options[index] else next((at for at in ahead if confirmed(index, at)), None)
        end = None if start is None else end_of(index, start)
        spans.append(None if start is None or end is None else (start, end))
        if end is not None:
            cursor, reached = end, index
    return spans
