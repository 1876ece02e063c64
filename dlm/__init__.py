"""Steer and audit language models. Each name loads its module on first use, so the import is instant."""

from importlib import import_module
from typing import Any

_MODULES = {
    "alignment.contrast": ["TextPair"],
    "errors": ["DlmError"],
    "formats.control_vectors": ["llama_cpp_buffer"],
    "formats.samples": ["parse_traffic"],
    "formats.source": ["Source"],
    "models.loading": ["Runtime", "load_model"],
    "report.collection": ["collect"],
    "report.render": ["render_image", "render_page"],
    "runs.align": ["AlignSettings", "run_align"],
    "runs.connect": ["connect"],
    "runs.explainer": ["Explainer"],
    "runs.export": ["run_export"],
    "runs.extract": ["ExtractSettings", "PairSet", "extract_from_states", "run_extract"],
    "runs.referees": ["LocalReferee", "RemoteReferee"],
    "runs.sample": ["SampleSettings", "sample_endpoint", "sample_locally"],
    "runs.study": ["run_study"],
    "runs.sweep": ["Variant", "run_sweep"],
    "runs.vectors": ["VectorFile", "steer"],
    "runs.verify": ["VerifySettings", "run_verify"],
    "runs.workbench": ["Workbench"],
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
