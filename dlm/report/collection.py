"""Gathering artifacts from files and folders."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dlm.errors import DlmError
from dlm.files.envelope import Artifact, parse_artifact
from dlm.files.source import Source, located
from dlm.report.kinds import KINDS
from dlm.steering.artifacts import SweepArtifact
from dlm.studies.artifacts import StudyArtifact
from dlm.studies.schema import Curve
from dlm.verification.artifacts import SampleArtifact


@dataclass
class Collection:
    artifacts: list[tuple[str, Artifact]] = field(default_factory=list)
    """Each under its file's name."""
    released: list[Curve] = field(default_factory=list)

    @property
    def curves(self) -> list[Curve]:
        """Every boundary, once: a study's summary repeats the sweeps beside it."""
        curves = list(self.released)
        for _, artifact in self.artifacts:
            if isinstance(artifact, StudyArtifact):
                curves += artifact.curves
            elif isinstance(artifact, SweepArtifact) and artifact.curve:
                curves.append(Curve.of(artifact))
        return list({(curve.tag, curve.kappa_tau2): curve for curve in curves}.values())

    @property
    def replies_by_prompt(self) -> dict[str, dict[str, str]]:
        """For each prompt that several samples answer, each one's first reply, under what sets it apart."""
        replies: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for name, sample in self.artifacts:
            for record in sample.records if isinstance(sample, SampleArtifact) else []:
                is_prompted = (record.request.get("messages") or [{}])[0].get("role") == "system"
                how = ["steered"] * bool(sample.provenance.settings.get("steer")) + ["system prompt"] * is_prompted
                replies[record.question].setdefault(name + (f" ({', '.join(how)})" if how else ""), record.text)
        return {prompt: found for prompt, found in replies.items() if len(found) > 1}


def collect(paths: Iterable[Path], skipped: Callable[[str], None] = lambda message: None) -> Collection:
    """A file that was named must be readable. One that merely lies in a folder is passed over, aloud."""
    found = Collection()
    for path in paths:
        for file in sorted(path.rglob("*.json")) if path.is_dir() else [path]:
            try:
                _add(found, Source.read(file))
            except DlmError as error:
                if file == path:
                    raise
                skipped(f"Left out: {error.cause}.")
    if not (found.artifacts or found.released):
        raise DlmError("there is nothing to report", "Give artifacts, or a folder that holds some")
    found.artifacts.sort(key=lambda named: KINDS.index(type(named[1])))
    return found


def _add(found: Collection, source: Source) -> None:
    if '"kind"' in source.text or '"scale_clean"' not in source.text:
        found.artifacts.append((Path(source.name).name, parse_artifact(source, *KINDS)))
        return
    for place, record in source.records():
        with located(place):
            found.released.append(Curve.model_validate(_without_nan(record)))


def _without_nan(record: Any) -> Any:
    if not isinstance(record, dict):
        return record
    return {name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in record.items()}
