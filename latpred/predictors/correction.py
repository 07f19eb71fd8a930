"""From traced kernel times to the times that kernels take in an ordinary, undisturbed run.

Tracing adds a few microseconds to each kernel. It also cools the caches, and a busy machine slows
short kernels most, so the first microseconds of a kernel get a scale of their own.
"""

from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from latpred.graph.structure import Array

_SHORT_MS = 0.04
_LEAST_SHARE = 0.1  # of a traced time that is the kernel's own
_TYPICAL_ERROR = 0.04
# How far the long scale is expected to lie from 1, and the short one from that. Few networks have
# many short kernels, so a looser second figure lets the errors of those few set it.
_EXPECTED_SPREAD = np.array([0.1, 0.04])


@dataclass(frozen=True)
class Correction:
    tracing_ms: NonNegativeFloat
    call_ms: PositiveFloat
    short_scale: PositiveFloat = 1.0
    long_scale: PositiveFloat = 1.0

    def parts(self, traced_ms: Array) -> Array:
        """For each kernel, its first microseconds and the rest."""
        own = np.maximum(traced_ms - self.tracing_ms, traced_ms * _LEAST_SHARE)
        parts = np.empty((len(own), 2))
        parts[:, 0], parts[:, 1] = np.minimum(own, _SHORT_MS), np.maximum(own - _SHORT_MS, 0.0)
        return parts

    def apply(self, traced_ms: Array) -> Array:
        times_ms: Array = self.parts(traced_ms) @ np.array([self.short_scale, self.long_scale])
        return times_ms


def robust_fit(rows: Array, targets: Array, prior: Array, spread: Array) -> Array:
    """Least squares that an outlier cannot pull far, with a Gaussian prior."""
    weights = np.ones(len(rows))
    for _ in range(10):
        weighted = rows * (weights / _TYPICAL_ERROR**2)[:, None]
        solution: Array = np.linalg.solve(
            weighted.T @ rows + np.diag(spread**-2), weighted.T @ targets + prior / spread**2
        )
        weights = 1 / np.maximum(abs(rows @ solution - targets) / _TYPICAL_ERROR, 1)
    return solution


def fit_scales(
    overheads: Correction, parts_ms: Array, measured_ms: Array, spreads: Array
) -> Correction:
    """For each measured network: the sums of its kernels' `parts`, and how unsure those are."""
    rows, targets = parts_ms / measured_ms[:, None], 1 - overheads.call_ms / measured_ms
    rows = np.column_stack([rows.sum(axis=1), rows[:, 0]]) / spreads[:, None]
    fitted = robust_fit(rows, targets / spreads, np.array([1, 0]), _EXPECTED_SPREAD)
    long, short = fitted.cumsum().clip(0.1).tolist()
    return Correction(overheads.tracing_ms, overheads.call_ms, short, long)
