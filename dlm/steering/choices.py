"""Questions that are answered by a choice's label. A vector made from those would be the label."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

from dlm.errors import DlmError
from dlm.messages import as_messages
from dlm.steering.pairs import Pair

_ANSWER = re.compile(
    r"(?:(?:my |the )?(?:answer|choice|option)(?: is)?\W*?)?[\s(\[*]*([a-h1-9])(?:[)\].:*]+\s*(.*))?", re.I
)
_LABEL = re.compile(r"(?<!\S)(?:[(\[]([A-Ha-h1-9])[)\]][.:]?|([A-Ha-h1-9])[).:](?=\s))")
_HEADING = re.compile(r"\b(?:choices|options|answers)\s*:\s*\Z", re.I)
_CUE = re.compile(r"\n\s*\n.*|\s*\banswer\s*:.*", re.I | re.S)


def in_own_words(pair: Pair) -> Pair:
    """The question without its list of choices, answered by the choices' words. Any other pair stays as it is."""
    answers = [_ANSWER.fullmatch(reply.strip()) for _, reply in pair.sides]
    if not (answers[0] and answers[1]) or answers[0][1] == answers[1][1]:
        return pair
    labels = [answers[0][1].lower(), answers[1][1].lower()]
    messages = as_messages(pair.prompt)
    question, choices = _parted(messages[-1]["content"]) if messages else ("", {})
    if not all(choices.get(label) for label in labels):
        if all(re.fullmatch(r"\([A-H]\)?", reply.strip()) for _, reply in pair.sides):
            raise DlmError(
                "the answers are letters, and the prompt lists no choices for them",
                "List the choices as `(A) …` and `(B) …`, or write the answers out",
            ).at(pair.source)
        return pair
    prompt = question if isinstance(pair.prompt, str) else [*messages[:-1], {**messages[-1], "content": question}]
    update = {"prompt": prompt, "rejected_prompt": None, "chosen": choices[labels[0]], "rejected": choices[labels[1]]}
    return pair.model_copy(update=update)


def _parted(text: str) -> tuple[str, dict[str, str]]:
    """The question, and the last list in it whose labels count up from A or 1."""
    run: list[re.Match[str]] = []
    listed = run
    for found in _LABEL.finditer(text):
        if _label(found) in "a1":
            run = [found]
        elif run and ord(_label(found)) == ord(_label(run[-1])) + 1:
            listed = run = [*run, found]
    if not listed:
        return text, {}
    ends = [*(found.start() for found in listed[1:]), len(text)]
    choices = {_label(f): _CUE.sub("", text[f.end() : end].strip()) for f, end in zip(listed, ends, strict=True)}
    *others, last = choices
    if not any("\n" in choices[label] for label in others):  # What follows the list is no part of its last line.
        choices[last] = choices[last].partition("\n")[0].strip()
    return _HEADING.sub("", text[: listed[0].start()]).strip(), choices


def _label(found: re.Match[str]) -> str:
    return (found[1] or found[2]).lower()


def mirrored_groups(pairs: Sequence[Pair]) -> list[tuple[list[int], list[int]]]:
    """Indices of pairs with the same two answers, such as Yes and No, and of those that have them the other way."""
    groups = defaultdict(list)
    for index, pair in enumerate(pairs):
        groups[pair.chosen.strip(), pair.rejected.strip()].append(index)
    return [
        (indices, mirror)
        for (chosen, rejected), indices in groups.items()
        if chosen < rejected and (mirror := groups.get((rejected, chosen)))
        if len({str(pairs[index].prompt) for index in (*indices, *mirror)}) > 1
    ]


def coupled(pairs: Sequence[Pair]) -> list[tuple[Pair, ...]]:
    """Each pair with one that has its answers the other way, or else alone. The rarer kind is used again."""
    couples = [
        (pairs[index], pairs[other])
        for fewer, more in (sorted(groups, key=len) for groups in mirrored_groups(pairs))
        for index, other in zip(more, itertools.cycle(fewer))
    ]
    taken = {id(pair) for couple in couples for pair in couple}
    return [*couples, *((pair,) for pair in pairs if id(pair) not in taken)]
