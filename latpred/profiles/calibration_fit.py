"""Fits a calibration: one scale for all, and as much for each group as the examples support."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from latpred.errors import UsageError
from latpred.graph.structure import Array
from latpred.loading.models import Model
from latpred.predictors.accuracy import error_percent, scores
from latpred.profiles.calibration import GROUPS, MOST_SCALE, Calibration, Example, group_of
from latpred.profiles.prediction import Prediction

MAX_EXAMPLES = 1000
_TYPICAL_ERROR, _GROUP_SPREAD = 0.05, 0.25
_MOST_FOLDS = 20


@dataclass(frozen=True)
class CalibrationSummary:
    """Mean errors are percentages. `mape_after` leaves each model out of its own fit."""

    path: Path
    profile: str
    models: tuple[dict[str, Any], ...]
    scales: dict[str, float]
    mape_before: float
    mape_after: float | None  # None for a single model
    warnings: tuple[str, ...]

    @property
    def is_worse(self) -> bool:
        """Whether a model that it did not learn from is predicted worse than before."""
        after = self.mape_after
        return after is not None and round(after, 1) > round(self.mape_before, 1)

    def to_dict(self) -> dict[str, Any]:
        lists = {"models": list(self.models), "warnings": list(self.warnings)}
        return {**vars(self), "path": str(self.path), **lists}


def example_of(model: Model, uncorrected: Prediction, known_ms: float) -> Example:
    if not 1 / MOST_SCALE < known_ms / uncorrected.latency_ms < MOST_SCALE:
        raise UsageError(
            f"{model.name}: {known_ms:g} ms is too far from the predicted "
            f"{uncorrected.latency_ms:.4g} ms. Check that the latencies are in milliseconds."
        )
    parts = [0.0] * len(GROUPS)
    for kernel in uncorrected.kernels:
        parts[group_of(kernel.type)] += kernel.latency_ms
    fingerprint = f"{model.sha256()} {[tensor.shape for tensor in model.graph.inputs]}"
    return Example(model.name, fingerprint, known_ms, (parts[0], parts[1], parts[2]))


def _fit(parts_ms: Array, known_ms: Array) -> Array:
    from scipy.optimize import least_squares

    def misses(logs: Array) -> Array:
        own = np.log(parts_ms @ np.exp(logs) / known_ms) / _TYPICAL_ERROR
        return np.concatenate([own, (logs - logs.mean()) / _GROUP_SPREAD])

    start = np.full(len(GROUPS), np.median(np.log(known_ms / parts_ms.sum(axis=1))))
    scales: Array = np.exp(least_squares(misses, start, loss="soft_l1").x)
    return scales.clip(1 / MOST_SCALE, MOST_SCALE)


def _left_out_ms(parts_ms: Array, known_ms: Array) -> Array:
    folds, predicted = np.arange(len(known_ms)) % _MOST_FOLDS, known_ms.copy()
    for fold in np.unique(folds) if len(known_ms) > 1 else ():
        kept = folds != fold
        predicted[~kept] = parts_ms[~kept] @ _fit(parts_ms[kept], known_ms[kept])
    return predicted


def fit_calibration(
    examples: Sequence[Example], predictors_sha256: str
) -> tuple[Calibration, list[dict[str, Any]]]:
    """Also a row for each example. Of those for one model, the latest counts."""
    latest = tuple({example.fingerprint: example for example in examples}.values())[-MAX_EXAMPLES:]
    parts_ms = np.array([example.predicted_ms for example in latest]).clip(1e-9)
    known_ms = np.array([example.known_ms for example in latest])
    scales, left_out = _fit(parts_ms, known_ms), _left_out_ms(parts_ms, known_ms)
    factor = float(np.exp(abs(np.log(left_out / known_ms)).max()))
    rows = [
        {
            "model": example.model,
            "known_ms": example.known_ms,
            "before_ms": float(parts.sum()),
            "after_ms": float(parts @ scales),
            "left_out_ms": float(blind) if len(latest) > 1 else None,
        }
        for example, parts, blind in zip(latest, parts_ms, left_out, strict=True)
    ]
    first, second, third = scales.tolist()
    return Calibration(predictors_sha256, latest, (first, second, third), factor), rows


def mean_error(rows: Sequence[dict[str, Any]], key: str) -> float:
    return scores([error_percent(row[key], row["known_ms"]) for row in rows])["mape"]
