"""The names of runs, which also name their files."""

import re
from pathlib import Path


def name_of(model_or_file: str) -> str:
    last = Path(model_or_file.partition("@")[0] or model_or_file).absolute().name
    return re.sub(r"[^\w.+-]+", "-", last).strip("-.")[:80] or "run"


def trait_suffix(trait: str | None, italian: bool) -> str:
    return ("" if trait in (None, "tone") else f"_{name_of(str(trait))}") + "_ita" * italian
