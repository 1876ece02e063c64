"""The one error that users see."""

import shlex
import sys
import textwrap


class DlmError(Exception):
    """Something the user can put right: what went wrong, and what to do about it."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}."

    def at(self, place: str) -> "DlmError":
        return type(self)(f"{place}: {self.cause}" if place else self.cause, self.remedy)


def missing_extra(what: str, extra: str) -> DlmError:
    # With this interpreter pip finds dlm installed, and fetches only what the extra adds.
    command = shlex.join([sys.executable, "-m", "pip", "install", f"dlm-toolchain[{extra}]"])
    return DlmError(f"{what} needs the extra `{extra}`", f"Run `{command}`")


def summarise(error: BaseException) -> str:
    """A library's error, cut to fit in one of ours."""
    lines = str(error).strip().splitlines()
    return textwrap.shorten(lines[0][:999], 200, placeholder="…").rstrip(". ") if lines else type(error).__name__
