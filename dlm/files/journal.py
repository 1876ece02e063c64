"""Finished work, kept on disk until the artifact that needs it is written."""

import hashlib
import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from dlm.files.destination import Destination, writing


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


class Journal:
    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, threading.Lock()
        self._had_folder = path.parent.exists()
        self._offsets: dict[str, int] = {}
        with suppress(FileNotFoundError), path.open("rb") as file:
            for line in iter(file.readline, b""):
                with suppress(ValueError, KeyError, TypeError):  # A killed run may leave half a line.
                    self._offsets[json.loads(line)["key"]] = file.tell() - len(line)

    @classmethod
    def beside(cls, destination: Destination, tag: str, run: Any) -> "Journal":
        """The journal of this run and no other: its name holds a hash of all that the run asks."""
        stem = destination.path.stem if destination.named else tag
        return cls(destination.folder / f"{stem}.{digest(run)[:10]}.partial.jsonl")

    @property
    def kept(self) -> int:
        return len(self._offsets)

    def get(self, question: Any) -> Any:
        if (offset := self._offsets.get(key := digest(question))) is not None:
            with suppress(OSError, ValueError, KeyError), self.path.open("rb") as file:  # A twin run may have ended.
                file.seek(offset)
                if (entry := json.loads(file.readline())).pop("key") == key:
                    return entry
        return None

    def put(self, question: Any, answer: Any) -> None:
        with self._lock, writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write("\n" * bool(file.tell()) + json.dumps({"key": digest(question), **answer}))

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        if not self._had_folder:
            with suppress(OSError):  # The artifact may be in it by now.
                self.path.parent.rmdir()
