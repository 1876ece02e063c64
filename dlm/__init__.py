"""Steer and audit language models. Each name loads its module on first use, so the import is instant."""

from importlib import import_module
from typing import Any

_MODULES = {
    "alignment.contrast": ["TextPair"],
    "errors": ["DlmError"],
    "steering.readers.control_vectors": ["llama_cpp_buffer"],
    "verification.readers": ["parse_traffic", "read_traffic"],
    "files.source": ["Source"],
    "engine.loading": ["load_model"],
    "engine.model": ["Runtime"],
    "report.collection": ["collect"],
    "report.render": ["render_image", "render_page"],
    "alignment.jobs.align": ["AlignSettings", "run_align"],
    "endpoints.connect": ["connect"],
    "alignment.jobs.explainer": ["Explainer"],
    "steering.jobs.export": ["export_adapter", "run_export"],
    "steering.jobs.adapters": ["read_steering"],
    "steering.jobs.chat": ["Chat"],
    "steering.jobs.extract": ["ExtractSettings", "extract_from_states", "run_extract"],
    "steering.jobs.pair_sets": ["PairSet"],
    "steering.jobs.evaluate": ["EvaluateSettings", "run_evaluate"],
    "verification.jobs.referees": ["LocalReferee", "RemoteReferee"],
    "verification.requests": ["SampleSettings"],
    "verification.jobs.sample_endpoint": ["repeat_at_endpoint", "sample_endpoint"],
    "verification.jobs.sample_locally": ["repeat_locally", "sample_locally"],
    "studies.jobs": ["run_study"],
    "steering.jobs.sweep": ["Variant", "run_sweep"],
    "steering.jobs.vectors": ["VectorFile", "steer"],
    "verification.jobs.verify": ["run_comparison", "run_verify"],
    "verification.audit": ["VerifySettings"],
    "steering.jobs.workbench": ["Workbench"],
    "steering.direction": ["find_direction"],
    "steering.extraction": ["extract"],
    "steering.pairs": ["Pair"],
    "steering.scale": ["measure_scales"],
    "steering.sweep": ["Subject", "SweepSettings", "sweep"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dlm' has no attribute {name!r}")
    return getattr(import_module(f"dlm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
