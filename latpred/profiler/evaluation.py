"""Predictions set against measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import isnan
from statistics import median
from typing import Any

from latpred.errors import LatpredError
from latpred.predictors.accuracy import error_percent, scores
from latpred.profiler.timing.protocol import Measurement
from latpred.profiles.prediction import Prediction
from latpred.profiles.profile import ProfileRecord

_NOTABLE_DRIFT = 0.04


@dataclass(frozen=True)
class Comparison:
    model: str
    predicted_ms: float
    interval_ms: tuple[float, float]
    measured_ms: float
    error_percent: float


@dataclass(frozen=True)
class Evaluation:
    """`mape`, `within_5` and `within_10` are percentages. `kendall_tau` needs two models."""

    profile: str
    method: str
    models: tuple[Comparison, ...]
    mape: float
    within_5: float
    within_10: float
    kendall_tau: float | None
    warnings: tuple[str, ...]
    errors: tuple[LatpredError, ...]
    methods: dict[str, dict[str, float]] = field(default_factory=dict)  # those three, for each

    def to_dict(self) -> dict[str, Any]:
        return {
            **vars(self),
            "models": [{**vars(row), "interval_ms": list(row.interval_ms)} for row in self.models],
            "warnings": list(self.warnings),
            "errors": [str(error) for error in self.errors],
        }


def evaluation_of(
    pairs: Sequence[tuple[Prediction, Measurement]],
    record: ProfileRecord,
    runtime_version: str | None,
    errors: Sequence[LatpredError],
    by_method: Mapping[str, Sequence[float]],
) -> Evaluation:
    from scipy.stats import kendalltau

    rows = tuple(
        Comparison(p.model, float(p), p.interval_ms, float(m), error_percent(float(p), float(m)))
        for p, m in pairs
    )
    tau = float("nan")
    if len(rows) > 1:
        tau = float(kendalltau([r.predicted_ms for r in rows], [r.measured_ms for r in rows])[0])
    own = [
        f"{p.model}: {text}" for p, m in pairs for text in dict.fromkeys(p.warnings + m.warnings)
    ]
    return Evaluation(
        profile=pairs[0][0].profile,
        method=pairs[0][0].method,
        models=rows,
        kendall_tau=None if isnan(tau) else tau,
        warnings=(*_changes_since(record, runtime_version, [m for _, m in pairs]), *own),
        errors=tuple(errors),
        methods={
            method: scores(list(map(error_percent, times_ms, (row.measured_ms for row in rows))))
            for method, times_ms in by_method.items()
        },
        **scores([row.error_percent for row in rows]),
    )


def _changes_since(
    record: ProfileRecord, runtime_version: str | None, measurements: Sequence[Measurement]
) -> list[str]:
    """What the errors include beside the predictors' own."""
    changes, profiled = [], record.platform.runtime_version
    if record.measured and runtime_version != profiled:
        changes.append(
            f"The profile is for runtime version {profiled}, but {runtime_version} ran. "
            "Profile the device again."
        )
    if record.own_models:
        changes.append(
            f"The profile learned from {record.own_models} model(s) given with --for. Its errors "
            "on those say little about other models."
        )
    readings = [m.reference_ms for m in measurements if m.reference_ms]
    drift = median(readings) / record.reference_ms - 1 if readings and record.reference_ms else 0
    if abs(drift) > _NOTABLE_DRIFT:
        changes.append(
            f"A fixed loop runs {abs(drift):.0%} {'slower' if drift > 0 else 'faster'} than when "
            "the device was profiled, so its clock or load has changed. The errors include that."
        )
    return changes
