"""Recorded replies: dlm's own samples, and traffic logs."""

import hashlib
import heapq
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dlm.endpoints.logs import REMEDY, calls_in, records_in
from dlm.endpoints.records import Record
from dlm.errors import DlmError
from dlm.files.envelope import parse_artifact
from dlm.files.source import MAX_INPUT_BYTES, Source, opened
from dlm.verification.artifacts import SampleArtifact

_KIND = re.compile(r'"kind"\s*:\s*"(sample|vector|sweep|verdict|alignment|study)"')
# What the lines of one call have in common, where it takes several.
_BATCH_ID, _REPLY_ID = re.compile(rb'"custom_id"\s*:\s*"[^"]*"'), re.compile(rb'"id"\s*:\s*"chatcmpl[^"]*"')


@dataclass(frozen=True)
class Traffic:
    source: Source
    records: list[Record]
    unread: list[tuple[str, str]] = field(default_factory=list)
    """The place of each entry that holds no completion, and why."""

    def one_model(self) -> str | None:
        """The one that its requests name, if they name any."""
        names = sorted({str(name) for record in self.records if (name := record.request.get("model"))})
        if len(names) > 1:
            raise DlmError(
                f"{self.source.name} has requests for several models, such as {names[0]:.60} and {names[1]:.60}",
                "Keep one model's lines",
            )
        return names[0] if names else None


def parse_traffic(source: Source) -> Traffic:
    if _KIND.search(source.text) and ('"provenance"' in source.text or '"request"' not in source.text):
        sampled = enumerate(parse_artifact(source, SampleArtifact).records, 1)
        return Traffic(source, [record.model_copy(update={"place": f"record {at}"}) for at, record in sampled])
    records, faults = [], []
    for call in calls_in((place.rpartition(", ")[2], entry) for place, entry in _entries(source)):
        try:
            records += records_in(call)
        except DlmError as error:
            faults.append((call.place, error))
    if not records:
        if faults:
            raise faults[0][1].at(f"{source.name} holds no replies; {faults[0][0]}")
        raise DlmError(f"{source.name} holds no replies", REMEDY)
    return Traffic(source, records, [(place, error.cause.partition(" (")[0]) for place, error in faults])


def read_traffic(path: str | Path, limit: int | None = None, seed: int = 0) -> Traffic:
    """With a limit, a seeded random part of the replies. JSON Lines of any size is then read as a stream."""
    if not limit:
        return parse_traffic(Source.read(path, too_large="Audit a random part of it with --limit"))
    with opened(path) as (name, file):
        first = file.readline(MAX_INPUT_BYTES)
        is_lines = first.removeprefix(b"\xef\xbb\xbf").strip() not in (b"{", b"[") and b"\0" not in first
        lines = itertools.chain([first], iter(lambda: file.readline(MAX_INPUT_BYTES), b""))
        source = Source(name, _random_lines(lines, limit, seed) if is_lines else first + file.read(MAX_INPUT_BYTES))
    traffic = parse_traffic(source)
    kept = sorted(np.random.default_rng(seed).permutation(len(traffic.records))[:limit])
    return replace(traffic, records=[traffic.records[index] for index in kept])


def _random_lines(lines: Iterator[bytes], calls: int, seed: int) -> bytes:
    """Those of the calls whose hashes are highest. The others are left empty, so that each line keeps its number."""
    ranks: list[bytes] = []
    kept: dict[bytes, list[tuple[int, bytes]]] = {}
    for number, line in enumerate(lines):
        if not line.strip():
            continue
        shared = _BATCH_ID.search(line) or (b".chunk" in line and _REPLY_ID.search(line))
        rank = hashlib.sha256(b"%d " % seed + (shared[0] if shared else b"%d" % number)).digest()
        if rank not in kept:
            heapq.heappush(ranks, rank)
        kept.setdefault(rank, []).append((number, line))
        if len(ranks) > calls:
            del kept[heapq.heappop(ranks)]
    data, written = io.BytesIO(), 0
    for number, line in sorted(itertools.chain(*kept.values())):
        data.write(b"\n" * (number - written) + line)
        written = number + 1
    return data.getvalue()


def _entries(source: Source) -> Iterator[tuple[str, Any]]:
    """In JSON Lines, a line that cannot be read gives its error and spoils no other."""
    if re.match(r"\s*(?:\[|\{[ \t]*\n)", source.text):
        with suppress(DlmError):
            yield from list(source.records())
            return
    for place, line in source.lines():
        try:
            yield from [(place, entry) for _, entry in Source("", line.encode()).records()]
        except DlmError as error:
            yield place, DlmError(error.cause.partition(": ")[2] or error.cause, error.remedy)
