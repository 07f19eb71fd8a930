"""Fits a calibration: rates over a profile's own kernel times, as far as the examples support."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from latpred.errors import UsageError
from latpred.graph.structure import Array
from latpred.loading.models import Model
from latpred.predictors.accuracy import error_percent, scores
from latpred.predictors.features import describe_kernels
from latpred.predictors.rates import (
    CLASSES,
    EIGHT_BITS,
    RATE_GROUPS,
    RATE_TERMS,
    KernelSizes,
    Rates,
    as_rows,
    as_table,
)
from latpred.predictors.rates_fit import Prior, evidence, fit_logs
from latpred.profiles.calibration import GROUPS, MOST_SCALE, Calibration, Example, group_of
from latpred.profiles.grouping import grouping_of
from latpred.profiles.prediction import Prediction
from latpred.profiles.profile import Profile

MAX_EXAMPLES = 1000
_WIDTHS = (0.3, 1.0)  # of the prior: a profile may be nearly right, or for another device
_STANDS_FOR = ("pointwise", "depthwise", "element-wise")  # among the rates, for each of `GROUPS`
_SCALES = (1 / MOST_SCALE, MOST_SCALE)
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


def fingerprint_of(model: Model) -> str:
    return f"{model.sha256()} {[tensor.shape for tensor in model.graph.inputs]}"


def example_of(model: Model, uncorrected: Prediction, known_ms: float, profile: Profile) -> Example:
    if not 1 / MOST_SCALE < known_ms / uncorrected.latency_ms < MOST_SCALE:
        raise UsageError(
            f"{model.name}: {known_ms:g} ms is too far from the predicted "
            f"{uncorrected.latency_ms:.4g} ms. Check that the latencies are in milliseconds."
        )
    parts = [0.0] * len(GROUPS)
    for kernel in uncorrected.kernels:
        parts[group_of(kernel.type)] += kernel.latency_ms
    record, times_ms = profile.record, [kernel.latency_ms for kernel in uncorrected.kernels]
    # A prediction applies the device's present speed after the rates, to the sizes' part too.
    speed = record.slowdown.best if record.slowdown else 1.0
    described = describe_kernels(grouping_of(model, profile))
    sums = as_rows(KernelSizes.of(described, times_ms, speed * _ms_per_mac(profile)).sums)
    return Example(
        model.name, fingerprint_of(model), known_ms, (parts[0], parts[1], parts[2]), sums
    )


def _ms_per_mac(profile: Profile) -> float:
    return max(profile.record.flops_line.ms_per_multiply_add, 1e-12)


def _sums_of(example: Example) -> Array:
    """One of format 1 tells only its time in each of three groups."""
    rest = (0.0,) * (len(RATE_TERMS) - 1)
    older = {x: (ms, *rest) for x, ms in zip(_STANDS_FOR, example.predicted_ms, strict=True)}
    return as_table(example.sums or older).ravel()


def _left_out_ms(sums: Array, known_ms: Array, prior: Prior) -> Array:
    folds, predicted = np.arange(len(known_ms)) % _MOST_FOLDS, known_ms.copy()
    for fold in np.unique(folds) if len(known_ms) > 1 else ():
        kept = folds != fold
        predicted[~kept] = sums[~kept] @ np.exp(fit_logs(sums[kept], known_ms[kept], prior))
    return predicted


def _scales(sums: Array, factors: Array) -> tuple[float, float, float]:
    """By how much the rates change each of the three groups, over all examples."""
    before, after = (x.sum(axis=0).reshape(len(RATE_GROUPS), -1) for x in (sums, sums * factors))
    dense = np.array([x.removesuffix(EIGHT_BITS) in CLASSES["products"] for x in RATE_GROUPS])
    depthwise = np.array(["depthwise" in x for x in RATE_GROUPS])
    overall = after.sum() / before[:, 0].sum()
    first, second, third = (
        float(np.clip(after[x].sum() / ms if (ms := before[x, 0].sum()) else overall, *_SCALES))
        for x in (dense, depthwise, ~(dense | depthwise))
    )
    return first, second, third


def fit_calibration(
    examples: Sequence[Example], profile: Profile
) -> tuple[Calibration, list[dict[str, Any]]]:
    """Also a row for each example. Of those for one model, the latest counts."""
    latest = tuple({example.fingerprint: example for example in examples}.values())[-MAX_EXAMPLES:]
    sums, known_ms = np.array(list(map(_sums_of, latest))), np.array([x.known_ms for x in latest])
    priors = map(Prior.of_measured, _WIDTHS)
    prior = max(priors, key=lambda prior: evidence(sums, known_ms, prior))
    factors, left_out = np.exp(fit_logs(sums, known_ms, prior)), _left_out_ms(sums, known_ms, prior)
    factor = float(np.exp(abs(np.log(left_out / known_ms)).max()))
    rows = [
        {
            "model": example.model,
            "known_ms": example.known_ms,
            "before_ms": sum(example.predicted_ms),
            "after_ms": float(own @ factors),
            "left_out_ms": float(blind) if len(latest) > 1 else None,
        }
        for example, own, blind in zip(latest, sums, left_out, strict=True)
    ]
    rates = Rates(_ms_per_mac(profile), as_rows(factors.reshape(len(RATE_GROUPS), -1)), {})
    return Calibration(profile.checksum, latest, _scales(sums, factors), factor, rates), rows


def mean_error(rows: Sequence[dict[str, Any]], key: str) -> float:
    return scores([error_percent(row[key], row["known_ms"]) for row in rows])["mape"]
