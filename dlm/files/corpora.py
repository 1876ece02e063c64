"""The texts that ship with dlm."""

import json
from importlib.resources import files

from dlm.errors import DlmError
from dlm.files.source import Source
from dlm.messages import Prompt

TRAITS = ("tone", "negtone", "formal", "polite")


def trait_source(trait: str, italian: bool = False) -> Source:
    if trait not in TRAITS:
        raise DlmError(f"there is no bundled trait `{trait}`", f"Choose from {', '.join(TRAITS)}")
    return _bundled(f"{_language(italian)}/{trait}.jsonl")


def trait_instructions(trait: str, italian: bool = False) -> tuple[str, str]:
    """System prompts that ask for the trait and for its opposite."""
    toward, away = json.loads(_bundled("instructions.json").data)[_language(italian)][trait]
    return toward, away


def probes(chat: bool, italian: bool = False, alt: bool = False) -> dict[str, Prompt]:
    """Neutral requests for a chat model, or openings for a base model to continue."""
    source = _bundled(f"{_language(italian)}/{'probes_alt' if alt else 'probes'}.jsonl")
    return {place: probe["request" if chat else "opening"] for place, probe in source.records()}


def audit_prompts() -> dict[str, Prompt]:
    return dict(_bundled("audit.txt").lines())


def many_prompts() -> dict[str, Prompt]:
    """Thousands, all different: every bundled request, and then each again with one of a few remarks."""
    requests = [*audit_prompts().values(), *evaluation_prompts().values(), *training_prompts().values()]
    requests += [*probes(chat=True).values(), *probes(chat=True, alt=True).values()]
    remarks = ["", *(f"{line} " for _, line in _bundled("remarks.txt").lines())]
    return {text: text for remark in remarks for request in requests if (text := f"{remark}{request}")}


def training_prompts() -> dict[str, Prompt]:
    return dict(_bundled("training.txt").lines())


def evaluation_prompts() -> dict[str, Prompt]:
    return dict(_bundled("evaluation.txt").lines())


def passages() -> dict[str, list[str]]:
    """Prose and code, by kind."""
    records = [record for _, record in _bundled("passages.jsonl").records()]
    return {kind: [each["text"] for each in records if each["kind"] == kind] for kind in ("prose", "code")}


def question_source() -> Source:
    return _bundled("questions.jsonl")


def scale_texts() -> list[str]:
    return [line for _, line in _bundled("scale.txt").lines()]


def fingerprint_of_corpora() -> str:
    names = [f"{language}/{name}.jsonl" for language in ("en", "it") for name in (*TRAITS, "probes", "probes_alt")]
    return Source("", b"".join(_bundled(name).data for name in (*names, "scale.txt", "instructions.json"))).sha256


def _language(italian: bool) -> str:
    return "it" if italian else "en"


def _bundled(name: str) -> Source:
    return Source(name, files("dlm.corpora").joinpath(name).read_bytes())
