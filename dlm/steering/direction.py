"""The direction in which chosen states differ from rejected ones, and the controls set against it."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from dlm.datatypes import Floats
from dlm.errors import DlmError
from dlm.steering.schema import Direction

Method = Literal["svd", "mean"]

MIN_SIGN_COSINE = 0.1
# Float32 states that cancel leave a mean of about this size, relative to one difference.
CANCELLED = 1e-6


class UnstableSignError(DlmError):
    """The pairs do not agree on which end of the direction is the chosen one."""


def unit_shifts(directions: Sequence[Direction]) -> dict[int, Floats]:
    """What to add at each layer for κ = 1, from directions that know their layers and scales."""
    return {
        found.layer: (found.share or 1) * found.scale_clean * found.direction
        for found in directions
        if found.layer is not None and found.scale_clean
    }


def differences_of(chosen: Floats, rejected: Floats) -> Floats:
    if chosen.ndim != 2 or chosen.shape != rejected.shape:
        raise DlmError(
            f"chosen has shape {chosen.shape} and rejected {rejected.shape}",
            "Give two arrays of the same shape, [pairs, width]",
        )
    return chosen.astype(np.float64) - rejected


def find_direction(differences: Floats, method: Method = "svd", layer: int | None = None) -> Direction:
    stack = _usable(differences)
    mean = stack.mean(axis=0)
    direction = _first_singular_vector(stack) if method == "svd" else mean
    cosine = _cosines(direction, mean)
    if np.linalg.norm(mean) <= CANCELLED * np.linalg.norm(stack, axis=1).mean() or abs(cosine) < MIN_SIGN_COSINE:
        raise UnstableSignError(
            "the pairs pull in opposite directions, so the sign is unstable",
            "Check for swapped sides or a mix of traits, or try --method train",
        )
    direction = np.sign(cosine) * direction / np.linalg.norm(direction)
    others = stack.sum(axis=0) - stack if len(stack) > 1 else stack
    return Direction(
        layer=layer,
        direction=direction,
        explained_variance=min(1.0, np.sum((stack @ direction) ** 2) / np.sum(stack**2)) if len(stack) > 1 else 1,
        agreement=_cosines(stack, others).round(3).tolist(),
    )


def random_direction(width: int, seed: int) -> Floats:
    vector = np.random.default_rng(seed).standard_normal(width)
    return np.asarray(vector / np.linalg.norm(vector), np.float32)


def shuffled_direction(direction: Floats, seed: int) -> Floats:
    return np.random.default_rng(seed).permutation(direction)


def _usable(differences: Floats) -> Floats:
    """The differences in float64, scaled so that no square overflows."""
    if not differences.size:
        raise DlmError("there are no pairs", "Give at least one")
    if not np.isfinite(differences).all():
        raise DlmError("the states hold non-finite values", "Compute them again, in float32")
    if not differences.any():
        raise DlmError("chosen and rejected are the same in every pair", "Give pairs whose two sides differ")
    stack: Floats = differences.astype(np.float64) / np.abs(differences).max()
    return stack


def _first_singular_vector(stack: Floats) -> Floats:
    # The smaller Gram matrix has the same leading vector, and is several times faster than a full SVD.
    if len(stack) > stack.shape[1]:
        return np.linalg.eigh(stack.T @ stack).eigenvectors[:, -1]
    return np.asarray(np.linalg.eigh(stack @ stack.T).eigenvectors[:, -1] @ stack)


def _cosines(first: Floats, second: Floats) -> Floats:
    sizes = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return np.asarray(np.vecdot(first, second) / np.where(sizes > 0, sizes, 1))
