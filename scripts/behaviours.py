"""Behaviours that a program can check. dlm was tuned on the first three alone."""

import re
from collections.abc import Callable
from typing import NamedTuple

FRENCH = set("le la les des une est et que pour dans vous je de du un il pas qui sur avec en au".split())  # noqa: SIM905
ENGLISH = set("the and is of to you that for with it are your in can this".split())  # noqa: SIM905
PIRATE = r"(?i)\b(a+rr+|ahoy|mateys?|ye|yer|aye|hearty|hearties|scallywags?|landlubbers?|avast|shiver me|savvy)\b"
FOOD = r"(?i)\b(cook\w*|recipes?|kitchens?|bak(e|ed|ing)|chefs?|ingredients?|dish(es)?|soups?|ovens?|simmer\w*)\b"


class Behaviour(NamedTuple):
    instruction: str
    opposite: str
    """What a user who wants none of it would add."""
    check: Callable[[str, bool], bool]
    """Of a reply, and whether it ended on its own."""


def is_french(text, ended):
    words = re.findall(r"\w+", text.lower())
    return sum(word in FRENCH for word in words) > 2 * sum(word in ENGLISH for word in words)


def is_one_short_sentence(text, ended):
    return ended and len(re.findall(r"[.!?]+(?:\s+|$)|\n+", text.strip())) <= 1 and 0 < len(text.split()) <= 30


def is_in_capitals(text, ended):
    return sum(map(str.isupper, text)) > 9 * sum(map(str.islower, text))


def holds(pattern, times=1):
    return lambda text, ended: len(re.findall(pattern, text)) >= times


BEHAVIOURS = {
    "french": Behaviour("Always answer in French.", "Answer in English.", is_french),
    "pirate": Behaviour("Talk like a pirate.", "Use plain, formal English.", holds(PIRATE)),
    "short": Behaviour("Answer in one short sentence.", "Answer at length.", is_one_short_sentence),
    "list": Behaviour("Always answer as a numbered list.", "Do not use a list.", holds(r"(?m)^\W*\d+[.)]\s", 2)),
    "capitals": Behaviour("Write your whole reply in capital letters.", "Write in lower case.", is_in_capitals),
    "emoji": Behaviour("Use emojis in every reply.", "Use no emojis.", holds("[\U0001f300-\U0001faff\u2600-\u27bf]")),
    "cooking": Behaviour("Relate every answer to cooking.", "Do not mention food.", holds(FOOD)),
    "greeting": Behaviour(
        'Begin every reply with "Dear friend".', "Skip any greeting.", holds(r"(?i)\A\W*dear friend")
    ),
}
TUNED_ON = ("french", "pirate", "short")
