"""Writing a folder whole or not at all."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dlm.errors import DlmError
from dlm.files.destination import writing

LISTING = ".written-by-dlm"


@dataclass(frozen=True)
class OutputFolder:
    """One that is new, empty, or holds only what dlm wrote there before."""

    path: Path

    @classmethod
    def prepare(cls, path: Path, size: int = 0) -> "OutputFolder":
        """Prove now that it can be written, before any long work."""
        folder = cls(path)
        with writing(path):
            folder._require_ours()
            nearest = next(each for each in path.resolve().parents if each.exists())
            with _scratch(nearest):
                free = shutil.disk_usage(nearest).free
        if size > free:
            raise DlmError(f"{path} needs {size / 1e9:.3g} GB, and its disk has {free / 1e9:.3g} GB", "Free some space")
        return folder

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A folder to fill, which takes this one's place if no error comes."""
        target = self.path.resolve()
        with writing(self.path):
            target.parent.mkdir(parents=True, exist_ok=True)
            with _scratch(target.parent) as scratch:
                (draft := scratch / "new").mkdir()
                yield draft
                (draft / LISTING).write_text("\n".join(sorted(file.name for file in draft.iterdir())), "utf-8")
                self._require_ours()
                try:
                    if target.exists():
                        target.rename(scratch / "old")
                    draft.rename(target)
                finally:
                    if not target.exists() and (scratch / "old").exists():
                        (scratch / "old").rename(target)

    def _require_ours(self) -> None:
        if self.path.is_file():
            raise DlmError(f"{self.path} is a file", "Give -o the name of a folder")
        if self.path.resolve() == Path.cwd():
            raise DlmError("the working folder cannot be replaced", "Give -o the name of a new folder")
        listing = self.path / LISTING
        ours = {LISTING, *listing.read_text("utf-8").split("\n")} if listing.exists() else set()
        if others := sorted({file.name for file in self.path.glob("*")} - ours):
            raise DlmError(f"{self.path} holds other files, such as {others[0]}", "Give -o a new or empty folder")
        if edited := [file.name for file in self.path.glob("*") if file.stat().st_mtime > listing.stat().st_mtime]:
            raise DlmError(f"{edited[0]} in {self.path} was changed after the export", "Give -o a new or empty folder")


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    (folder := parent / f".dlm-{secrets.token_hex(6)}.tmp").mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
