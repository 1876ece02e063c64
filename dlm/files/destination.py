"""Writing a file whole or not at all."""

import errno
import itertools
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dlm.errors import DlmError


@dataclass(frozen=True)
class Destination:
    """The file that the user named, or else a folder in which to take a name that is still free."""

    path: Path
    named: bool

    @classmethod
    def prepare(cls, output: Path | None, inputs: Iterable[Path | None] = ()) -> "Destination":
        """Prove now that the result can be written, before any long work."""
        destination = cls(output or Path(os.environ.get("DLM_DATA") or "data"), named=output is not None)
        with writing(destination.path):
            if output and output.is_dir():
                raise DlmError(f"{output} is a folder", "Give -o the name of a file")
            if output and output.is_file() and any(p and p.is_file() and output.samefile(p) for p in inputs):
                raise DlmError(f"{output} is also an input", "Give -o another name")
            if not destination.is_stream():
                nearest = next(each for each in (destination.folder, *destination.folder.parents) if each.exists())
                with _draft(nearest, b"dlm"):
                    pass
        return destination

    @property
    def folder(self) -> Path:
        return self.path.resolve().parent if self.named else self.path.resolve()

    def write(self, data: bytes, stem: str = "", suffix: str = "") -> Path:
        with writing(self.path):
            if self.is_stream():
                self.path.write_bytes(data)
                return self.path
            self.folder.mkdir(parents=True, exist_ok=True)
            with _draft(self.folder, data) as draft:
                if not self.named:
                    return _link_to_free_name(draft, self.path, stem, suffix)
                if self.path.exists():
                    draft.chmod(self.path.stat().st_mode)
                draft.replace(self.path.resolve())
                return self.path

    def is_stream(self) -> bool:
        return self.named and (self.path.is_char_device() or self.path.is_fifo())


def write_file(path: Path, data: bytes) -> Path:
    return Destination(path, named=True).write(data)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Choose another place"
        raise DlmError(f"cannot write {path} ({error.strerror})", remedy) from error


@contextmanager
def _draft(folder: Path, data: bytes) -> Iterator[Path]:
    draft = folder / f".dlm-{secrets.token_hex(6)}.tmp"
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _link_to_free_name(draft: Path, folder: Path, stem: str, suffix: str) -> Path:
    for number in itertools.count(1):
        path = folder / f"{stem}{'' if number == 1 else f'-{number}'}{suffix}"
        try:
            path.hardlink_to(draft)  # Unlike a rename, this fails if another run has taken the name.
        except FileExistsError:
            continue
        except OSError:  # The file system has no hard links.
            if path.exists():
                continue
            draft.replace(path)
        break
    return path
