"""JSON that files and servers bring, made fit to work on and to write again."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dlm.errors import DlmError

MAX_NESTING = 100
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def too_deep() -> DlmError:
    return DlmError(f"it is nested more than {MAX_NESTING} levels deep", "Simplify it")


@contextmanager
def parsing() -> Iterator[None]:
    """For a parser that recurses."""
    try:
        yield
    except RecursionError:
        raise too_deep() from None


def usable(value: Any, text: str) -> Any:
    """The value that was parsed from `text`, with U+FFFD for any half of a surrogate pair, which UTF-8 cannot hold."""
    level: list[Any] = [[value]]
    for _ in range(MAX_NESTING + 1):
        contents = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [item for items in contents for item in items if isinstance(item, dict | list)]):
            break
    else:
        raise too_deep()
    if not _SURROGATE.search(text):
        return value
    return json.loads(
        json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )
