"""A study's plan: checkpoints, and the variants to sweep on each."""

import re
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, JsonValue, NonNegativeInt, PositiveInt, field_validator

from dlm.datatypes import Value
from dlm.engine.model import Runtime
from dlm.errors import DlmError, summarise
from dlm.files.outside_json import MAX_NESTING, parsing, too_deep
from dlm.files.source import Source, fields_of, located
from dlm.files.tags import name_of
from dlm.steering.jobs.judges import DEFAULT_JUDGE, is_command
from dlm.steering.jobs.sweep import Variant
from dlm.steering.sweep import SamplingSettings

MAX_MANIFEST_BYTES = 256 * 2**10

Fraction = Annotated[float, Field(ge=0, le=1)]


class _Table(Value):
    model_config = ConfigDict(extra="forbid", strict=True)


class Entry(_Table):
    id: str = Field(min_length=1)
    revision: str | None = None
    name: str | None = None
    """What its files are called, where two ids end alike."""
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    raw: bool = False
    template_args: dict[str, JsonValue] = {}

    @property
    def label(self) -> str:
        return name_of(self.name or self.id)

    @property
    def checkpoint(self) -> str:
        return f"{self.id}@{self.revision}" if self.revision and not Path(self.id).is_absolute() else self.id

    def runtime(self, shared: Runtime) -> Runtime:
        return replace(shared, dtype=shared.dtype or self.dtype, raw=self.raw, template_args=self.template_args)


class Common(_Table, SamplingSettings):
    fine: bool = False
    n_prompts: PositiveInt | None = Field(default=None, le=32)
    judge: str = DEFAULT_JUDGE

    @field_validator("judge")
    @classmethod
    def _runs_no_command(cls, judge: str) -> str:
        if is_command(judge):
            raise ValueError("is a command, and dlm runs none that a file names")
        return judge


class Variants(_Table):
    """Each changes one thing from the first curve, which is `tone` at half depth."""

    traits: list[Literal["tone", "negtone", "formal", "polite"]] = []
    random: list[NonNegativeInt] = []
    shuffle: list[NonNegativeInt] = []
    depths: list[Fraction] = []
    n_prompts: list[Annotated[int, Field(ge=1, le=32)]] = []
    ita: bool = False
    alt: bool = False
    negative: bool = False


class Manifest(_Table):
    models: list[Entry] = Field(min_length=1)
    sweep: Common = Common()
    variants: Variants = Variants()

    def curves(self) -> list[Variant]:
        listed = self.variants
        lists = {
            "trait": listed.traits,
            "random": listed.random,
            "shuffle": listed.shuffle,
            "n_prompts": listed.n_prompts,
        }
        changes = [{name: value} for name, values in lists.items() for value in values]  # type: ignore[attr-defined]
        changes += [{"layerfrac": depth} for depth in listed.depths if depth != 0.5]
        changes += [{name: True} for name in ("ita", "alt", "negative") if getattr(listed, name)]
        variants = [Variant.model_validate(dict(self.sweep) | change) for change in ({}, *changes)]
        return list({variant.tag("", variant.trait): variant for variant in variants}.values())


def parse_manifest(source: Source) -> Manifest:
    tables = _tables(source)
    listed = tables.get("models")
    entries: dict[str, Entry] = {}
    for number, table in enumerate(listed if isinstance(listed, list) else [], 1):
        with located(f"{source.name}, model {number}"):
            entry = Entry.model_validate(fields_of(table) if isinstance(table, dict) else table)
            if entry.label.casefold() in entries:
                raise DlmError(f"an earlier model is also called {entry.label}", "Give one of them a `name`")
        folder = Path(source.name).parent / Path(entry.id).expanduser()
        entries[entry.label.casefold()] = (
            entry.model_copy(update={"id": str(folder.absolute())}) if folder.is_dir() else entry
        )
    with located(source.name):
        return Manifest.model_validate(tables | ({"models": list(entries.values())} if entries else {}))


def _tables(source: Source) -> dict[str, Any]:
    if len(source.data) > MAX_MANIFEST_BYTES:
        raise DlmError(f"{source.name} is larger than {MAX_MANIFEST_BYTES >> 10} KiB", "Split the study in two")
    text = source.text
    try:
        with located(source.name), parsing():
            # tomllib takes time and memory in the square of a dotted key's length.
            if re.search(rf"(?:\.[^.=,\n]+){{{MAX_NESTING}}}", text):
                raise too_deep()
            tables = fields_of(tomllib.loads(text))
            return {name: fields_of(table) if isinstance(table, dict) else table for name, table in tables.items()}
    except ValueError as error:
        raise DlmError(f"{source.name} is not TOML ({summarise(error)})", "Correct it and run again") from error
