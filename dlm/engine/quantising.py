"""Rounding weights as a quantiser would, to measure how much that moves a model."""

from typing import Any

GROUP = 32


def rounded(weight: Any, bits: int, lowest: Any, highest: Any) -> Any:
    """Float32 `[outputs, inputs]` weights on an even grid within each group of inputs."""
    groups = weight.reshape(-1, GROUP if weight.shape[-1] % GROUP == 0 else weight.shape[-1])
    low = lowest(groups, -1)[:, None]
    step = (highest(groups, -1)[:, None] - low) / (2**bits - 1) + 1e-12
    return (((groups - low) / step).round() * step + low).reshape(weight.shape)
