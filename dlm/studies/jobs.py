"""Running a manifest's sweeps, here or on a cluster, and keeping each curve as it ends."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from dlm.checkpoints.checkpoint import find_model
from dlm.datatypes import Progress, silent
from dlm.engine.loading import load_model
from dlm.engine.model import Runtime
from dlm.engine.request import Reply, Request
from dlm.errors import DlmError, summarise
from dlm.files.corpora import fingerprint_of_corpora
from dlm.files.destination import Destination, write_file
from dlm.files.envelope import Provenance, parse_artifact
from dlm.files.journal import digest
from dlm.files.source import Source
from dlm.steering.artifacts import SweepArtifact
from dlm.steering.jobs.sweep import Variant, sweep_job
from dlm.steering.jobs.workbench import Workbench
from dlm.steering.searches import Search, run_together
from dlm.studies.artifacts import StudyArtifact
from dlm.studies.manifest import Entry, parse_manifest
from dlm.studies.summary import summary_of

# Curves that share batches end together, so this is also the most that an interruption loses.
CURVES_AT_ONCE = 6
SUMMARY = "study.json"


@dataclass(frozen=True)
class Task:
    """One model's work. It holds all that a worker needs, since a worker may not see this disk."""

    entry: Entry
    runtime: Runtime
    variants: dict[str, Variant]
    finished: dict[str, str]
    """For each curve that exists already, the hash of its inputs."""


@dataclass(frozen=True)
class Outcome:
    """A curve's new file, or why a curve or a whole model failed. With neither, the old file stands."""

    tag: str
    data: bytes | None = None
    failure: str | None = None


Runner = Callable[[Sequence[Task], Progress], Iterator[Outcome]]


def run_here(tasks: Sequence[Task], progress: Progress = silent) -> Iterator[Outcome]:
    for task in tasks:
        try:
            yield from _curves(task, progress)
        except Exception as error:
            yield Outcome(task.entry.label, failure=str(error) if isinstance(error, DlmError) else summarise(error))
        gc.collect()


def run_study(
    source: Source,
    folder: Path,
    runtime: Runtime | None = None,
    runner: Runner = run_here,
    progress: Progress = silent,
    report: Callable[[Outcome], None] = lambda outcome: None,
) -> StudyArtifact:
    manifest = parse_manifest(source)
    Destination.prepare(folder / SUMMARY)
    tasks = []
    for entry in manifest.models:
        variants = {variant.tag(entry.label, variant.trait): variant for variant in manifest.curves()}
        kept = {tag: sweep for tag in variants if (sweep := _stored(folder, tag))}
        finished = {tag: str(sweep.provenance.settings.get("study_inputs")) for tag, sweep in kept.items()}
        tasks.append(Task(entry, entry.runtime(runtime or Runtime()), variants, finished))

    current, failures = set(), {}
    for outcome in runner(tasks, progress):
        if outcome.data:
            write_file(_path(folder, outcome.tag), outcome.data)
        if outcome.failure:
            failures[outcome.tag] = outcome.failure
        else:
            current.add(outcome.tag)
        report(outcome)
    by_model = [
        [
            (variant, sweep)
            for tag, variant in task.variants.items()
            if tag in current and (sweep := _stored(folder, tag))
        ]
        for task in tasks
    ]
    summary = summary_of(
        by_model, failures, Path(source.name).stem, Provenance.of(None, manifest.model_dump(), [source])
    )
    write_file(folder / SUMMARY, summary.to_json())
    return summary


def _path(folder: Path, tag: str) -> Path:
    return folder / f"{tag}.sweep.json"


def _stored(folder: Path, tag: str) -> SweepArtifact | None:
    with suppress(DlmError):
        return parse_artifact(Source.read(_path(folder, tag)), SweepArtifact)
    return None


def _curves(task: Task, progress: Progress) -> Iterator[Outcome]:
    checkpoint = find_model(task.entry.checkpoint, code=task.runtime.trust_remote_code)
    shared = [
        checkpoint.fingerprint,
        checkpoint.settings_hash,
        task.runtime,
        fingerprint_of_corpora(),
        metadata.version("dlm-toolchain"),
    ]
    inputs = {tag: digest([shared, variant.model_dump()]) for tag, variant in task.variants.items()}
    waiting = [tag for tag in task.variants if task.finished.get(tag) != inputs[tag]]
    yield from (Outcome(tag) for tag in task.variants if tag not in waiting)
    if not waiting:
        return
    bench = Workbench(load_model(task.entry.checkpoint, task.runtime))
    written: dict[Request, Reply] = {}
    for start in range(0, len(waiting), CURVES_AT_ONCE):
        searches = [
            _curve(bench, tag, task.variants[tag], inputs[tag]) for tag in waiting[start : start + CURVES_AT_ONCE]
        ]
        yield from (outcome for _, outcome in run_together(bench.model, searches, progress, written))


def _curve(bench: Workbench, tag: str, variant: Variant, inputs: str) -> Search[Outcome]:
    try:
        sweep = yield from sweep_job(bench, variant)
    except DlmError as error:
        return Outcome(tag, failure=str(error))
    sweep.provenance.settings["study_inputs"] = inputs
    return Outcome(tag, sweep.model_copy(update={"tag": tag}).to_json())
