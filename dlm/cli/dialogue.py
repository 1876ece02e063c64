"""The loop of `dlm chat`. Replies go to stdout, and all else to stderr."""

import sys
from collections.abc import Iterator
from contextlib import suppress

from dlm.cli.escaping import one_line
from dlm.cli.terminal import notice
from dlm.errors import DlmError
from dlm.steering.jobs.chat import Chat

STRONGEST = 1000
HELP = """\
/kappa K    Steer at strength K from now on. 0 is the plain model, and no K is the file's own strength.
/again [K]  Answer the last message again, at strength K if you give one.
/clear      Start a new conversation.
/quit       Leave, as Ctrl-D does. Ctrl-C stops a reply.
Start a message with // to send one that begins with a slash."""


def converse(chat: Chat) -> None:
    notice(f"{chat.bench.model.identity.id}, {_strength(chat)}. Type /help for the commands.")
    for line in _lines():
        if line in ("/quit", "/exit"):
            return
        try:
            _obey(chat, line)
        except DlmError as error:
            if not sys.stdin.isatty():  # A script would go on with a conversation that it did not mean.
                raise
            notice(f"error: {error}")


def _obey(chat: Chat, line: str) -> None:
    if line.encode(errors="ignore").decode() != line:
        raise DlmError("the message is not UTF-8", "Retype it")
    command, _, argument = line.partition(" ")
    if not line.startswith("/") or line.startswith("//"):
        _print(chat.say(line.removeprefix("/")))
    elif command == "/kappa":
        chat.steer(_kappa(argument))
        notice(f"[{_strength(chat)}]")
    elif command == "/again":
        pieces = chat.again(_kappa(argument))
        notice(f"[again, {_strength(chat)}]")
        _print(pieces)
    elif command == "/clear":
        chat.turns = []
        notice("[a new conversation]")
    elif command == "/help":
        print(HELP, file=sys.stderr)
    else:
        raise DlmError(f"there is no command {command}", "Type /help")


def _lines() -> Iterator[str]:
    if interactive := sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  Importing it gives `input` editing and history.
    while True:
        try:
            line = input("> " if interactive and sys.stdout.isatty() else "").strip()
        except EOFError:
            return
        except KeyboardInterrupt:
            if not interactive:
                raise
            notice("  (Ctrl-D leaves)")
            continue
        if line:
            yield line


def _print(pieces: Iterator[str]) -> None:
    try:
        for piece in pieces:
            print("\n".join(map(one_line, piece.replace("\t", "    ").split("\n"))), end="", flush=True)
    except KeyboardInterrupt:
        if not sys.stdin.isatty():
            raise
    print("\n", flush=True)


def _kappa(text: str) -> float | None:
    with suppress(ValueError):
        if not text.strip() or abs(float(text)) <= STRONGEST:
            return float(text) if text.strip() else None
    raise DlmError(f"{text} is no strength", "Give a number such as 0.5")


def _strength(chat: Chat) -> str:
    strengths = ["as exported" if dose.kappa is None else f"at κ = {dose.kappa:.3g}" for dose in chat.doses]
    return f"steered {' and '.join(strengths)}" if strengths else "unsteered"
