"""The bytes that a vocabulary's pieces stand for."""

import re

# Byte-level vocabularies show printable bytes as themselves, and move the others up past U+00FF.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + rank): byte for rank, byte in enumerate(sorted(set(range(0x100)) - set(_PRINTABLE)))
}


def byte_level_bytes(piece: str) -> bytes | None:
    return bytes(_BYTE_OF[character] for character in piece) if set(piece) <= _BYTE_OF.keys() else None


def decoded_piece(piece: str, byte_level: bool) -> bytes:
    if byte_level:
        return byte_level_bytes(piece) or piece.encode()
    if re.fullmatch("<0x[0-9A-F]{2}>", piece):
        return bytes.fromhex(piece[3:5])
    return piece.replace("▁", " ").encode()
