"""Whether a space belongs between a base model's prompt and the text that continues it."""

import regex

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WIDE_PUNCTUATION = r"\u3000-\u303f\uff00-\uff65"
_ATTACHES = regex.compile(
    rf"""[\s.,;:!?%…/\p{{Pe}}\p{{Pf}}\p{{M}}{UNSPACED_SCRIPTS}{_WIDE_PUNCTUATION}]"""
    r"""|["'](?!\w)|'(?:s|t|d|m|re|ve|ll)\b|n['’]t\b|-\p{L}|$""",
    regex.IGNORECASE,
)
_TAKES_NO_SPACE = regex.compile(
    rf"""(?:^|[\s/\p{{Ps}}\p{{Pi}}{UNSPACED_SCRIPTS}{_WIDE_PUNCTUATION}]|\p{{L}}-|\s["'$#@])\Z"""
)


def needs_a_space(prompt: str, text: str) -> bool:
    return not (_TAKES_NO_SPACE.search(prompt[-2:]) or _ATTACHES.match(text))
