"""What every artifact has in common: its header, and how it is written and read."""

import platform
from collections.abc import Iterable, Mapping
from importlib import metadata
from typing import Any, TypeVar

import orjson

from dlm.datatypes import Identity, Value
from dlm.errors import DlmError
from dlm.files.outside_json import too_deep
from dlm.files.source import Source, located

FORMAT_VERSION = 1
LIBRARIES = ("numpy", "torch", "transformers", "sentence-transformers", "mlx", "mlx-lm")


class Provenance(Value):
    dlm: str
    libraries: dict[str, str]
    model: Identity | None
    settings: dict[str, Any]
    inputs: dict[str, str]
    """The SHA-256 of each input."""

    @classmethod
    def of(cls, model: Identity | None, settings: Mapping[str, Any], inputs: Iterable[Source] = ()) -> "Provenance":
        installed = {name: found.version for name in LIBRARIES for found in metadata.distributions(name=name)}
        return cls(
            dlm=metadata.version("dlm-toolchain"),
            libraries={"python": platform.python_version(), **installed},
            model=model,
            settings=dict(settings),
            inputs={source.name: source.sha256 for source in inputs},
        )


class Artifact(Value):
    kind: str
    version: int = FORMAT_VERSION
    tag: str
    provenance: Provenance

    def to_json(self) -> bytes:
        options = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
        return orjson.dumps(self, _as_json, options | orjson.OPT_PASSTHROUGH_DATACLASS)


def _as_json(value: Any) -> Any:
    """One level at a time, so that no second copy of a long artifact is made. A token takes one line."""
    return dict(value) if isinstance(value, Value) else orjson.Fragment(orjson.dumps(value))


Kind = TypeVar("Kind", bound=Artifact)


def parse_artifact(source: Source, *accepted: type[Kind]) -> Kind:
    schemas = {schema.model_fields["kind"].default: schema for schema in accepted}
    wanted = f"Give a {' or '.join(schemas)} file that dlm wrote"
    fields = _parse_json(source, wanted)
    kind = fields.get("kind") if isinstance(fields, dict) else None
    if not isinstance(kind, str):
        raise DlmError(f"{source.name} is not a dlm artifact", wanted)
    if isinstance(fields.get("version"), int) and fields["version"] > FORMAT_VERSION:
        raise DlmError(f"{source.name} was written by a newer dlm (format {fields['version']})", "Upgrade dlm")
    if kind not in schemas:
        raise DlmError(f"{source.name} is an artifact of the kind `{kind}`", wanted)
    with located(source.name):
        return schemas[kind].model_validate(fields)


def _parse_json(source: Source, remedy: str) -> Any:
    text = source.text
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg:
            raise too_deep().at(source.name) from error
        # A file that was cut in a number or a keyword fails a few characters before its end.
        cut = "end of data" in error.msg or len(text.rstrip()) - error.pos < 6
        problem = "is cut short" if cut else f"is not one JSON document (line {error.lineno})"
        raise DlmError(f"{source.name} {problem}", remedy) from error
