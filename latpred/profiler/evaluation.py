"""Predictions set against measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isnan
from statistics import fmean, median
from typing import Any

from latpred.errors import LatpredError
from latpred.predictors.accuracy import error_percent, scores
from latpred.predictors.statistic import Statistic
from latpred.profiler.model_warnings import warnings_of
from latpred.profiler.timing.measurement import Measurement
from latpred.profiles.platform import Platform
from latpred.profiles.prediction import Prediction
from latpred.profiles.profile import Profile

_NOTABLE_DRIFT = 0.04


@dataclass(frozen=True)
class Comparison:
    model: str
    predicted_ms: float
    interval_ms: tuple[float, float]
    measured_ms: float
    error_percent: float
    # `predicted_ms`, `interval_ms` and `measured_ms` of each statistic that both have.
    statistics: dict[Statistic, dict[str, Any]] = field(default_factory=dict, hash=False)
    is_lower_bound: bool = False
    # The times above are a language model's prompt's. The rest is None for other models.
    token_step: "Comparison | None" = None
    kv_cache_bytes: int | None = None
    peak_memory_bytes: int | None = None  # as measured
    predicted_peak_memory_bytes: int | None = None
    peak_interval_bytes: tuple[int, int] | None = None

    @property
    def time_to_first_token_ms(self) -> float | None:
        return None if self.token_step is None else self.measured_ms

    @property
    def tokens_per_s(self) -> float | None:
        return None if self.token_step is None else 1000 / self.token_step.measured_ms

    @property
    def predicted_tokens_per_s(self) -> float | None:
        return None if self.token_step is None else 1000 / self.token_step.predicted_ms

    @property
    def tokens_per_s_error_percent(self) -> float | None:
        token = self.token_step
        return None if token is None else error_percent(token.measured_ms, token.predicted_ms)

    def to_dict(self) -> dict[str, Any]:
        token = self.token_step
        return {
            **vars(self),
            "interval_ms": list(self.interval_ms),
            "token_step": token and token.to_dict(),
            "time_to_first_token_ms": self.time_to_first_token_ms,
            "predicted_time_to_first_token_ms": token and self.predicted_ms,
            "tokens_per_s": self.tokens_per_s,
            "predicted_tokens_per_s": self.predicted_tokens_per_s,
            "tokens_per_s_error_percent": self.tokens_per_s_error_percent,
        }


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
    statistic: Statistic = "best"
    # How much slower the reference networks ran than the profile expects, and the mean error had
    # it expected that. None where the profile has no reference networks, and under load.
    drift_percent: float | None = None
    mape_without_drift: float | None = None
    # Those two, `mape` and `in_interval`, for each statistic.
    statistics: dict[Statistic, dict[str, float | None]] = field(default_factory=dict)

    @property
    def tokens_per_s_mape(self) -> float | None:
        """Of the language models among them."""
        errors = [row.tokens_per_s_error_percent for row in self.models]
        known = [abs(error) for error in errors if error is not None]
        return fmean(known) if known else None

    def to_dict(self) -> dict[str, Any]:
        return {
            **vars(self),
            "models": [row.to_dict() for row in self.models],
            "tokens_per_s_mape": self.tokens_per_s_mape,
            "warnings": list(self.warnings),
            "errors": [str(error) for error in self.errors],
        }


def evaluation_of(
    pairs: Sequence[tuple[Prediction, Measurement]],
    profile: Profile,
    platform: Platform | None,
    errors: Sequence[LatpredError],
    by_method: Mapping[str, Sequence[float]],
    drift: Mapping[Statistic, float],
) -> Evaluation:
    from scipy.stats import kendalltau

    rows, statistic = tuple(_compared(*pair) for pair in pairs), pairs[0][0].statistic
    by_statistic = {
        name: _scored([row.statistics[name] for row in rows], drift.get(name))
        for name in rows[0].statistics
    }
    tau = float("nan")
    if len(rows) > 1:
        tau = float(kendalltau([r.predicted_ms for r in rows], [r.measured_ms for r in rows])[0])
    predictions, measurements = [x for x, _ in pairs], [x for _, x in pairs]
    warnings = (
        *_changes_since(profile, platform, measurements, drift.get(statistic)),
        *warnings_of(predictions),
        *warnings_of(measurements),
    )
    return Evaluation(
        profile=pairs[0][0].profile,
        method=pairs[0][0].method,
        models=rows,
        kendall_tau=None if isnan(tau) else tau,
        warnings=tuple(dict.fromkeys(warnings)),
        errors=tuple(errors),
        statistic=statistic,
        drift_percent=by_statistic[statistic]["drift_percent"],
        mape_without_drift=by_statistic[statistic]["mape_without_drift"],
        statistics=by_statistic,
        methods={
            method: scores(list(map(error_percent, times_ms, (row.measured_ms for row in rows))))
            for method, times_ms in by_method.items()
        },
        **scores([row.error_percent for row in rows]),
    )


def _compared(predicted: Prediction, measured: Measurement) -> Comparison:
    """By the prediction's statistic, which falls back on another where the profile lacks one."""
    measured_ms = measured.statistics_ms[predicted.statistic]
    row = Comparison(
        predicted.model,
        predicted.latency_ms,
        predicted.interval_ms,
        measured_ms,
        error_percent(predicted.latency_ms, measured_ms),
        {
            name: {
                "predicted_ms": ms,
                "interval_ms": list(predicted.intervals_ms[name]),
                "measured_ms": measured.statistics_ms[name],
            }
            for name, ms in predicted.statistics_ms.items()
            # Under load, no run need be undisturbed.
            if name in measured.statistics_ms and (name == predicted.statistic or not measured.load)
        },
        predicted.is_lower_bound,
    )
    if predicted.token_step is None or measured.token_step is None:
        return row
    return replace(
        row,
        token_step=_compared(predicted.token_step, measured.token_step),
        kv_cache_bytes=measured.kv_cache_bytes,
        peak_memory_bytes=measured.peak_memory_bytes,
        predicted_peak_memory_bytes=predicted.peak_memory_bytes,
        peak_interval_bytes=fit.interval_bytes if (fit := predicted.memory_fit) else None,
    )


def _scored(times: Sequence[dict[str, Any]], drift: float | None) -> dict[str, float | None]:
    def mape(factor: float) -> float:
        errors = [error_percent(factor * x["predicted_ms"], x["measured_ms"]) for x in times]
        return scores(errors)["mape"]

    inside = [x["interval_ms"][0] <= x["measured_ms"] <= x["interval_ms"][1] for x in times]
    return {
        "mape": mape(1),
        "in_interval": 100 * fmean(inside),
        "drift_percent": drift and 100 * (drift - 1),
        "mape_without_drift": drift and mape(drift),
    }


def _changes_since(
    profile: Profile,
    platform: Platform | None,
    measurements: Sequence[Measurement],
    drift: float | None,
) -> list[str]:
    """What the errors include beside the predictors' own."""
    record, changes = profile.record, []
    command = record.target.profile_command
    if is_elsewhere := record.measured and platform != record.platform:
        changes.append(
            f"The profile is for {record.platform}, but the models ran with {platform}. The "
            f"errors include that. Run: {command}"
        )
    if record.own_models:
        changes.append(
            f"The profile learned from {record.own_models} model(s) given with --for. Its errors "
            "on those say little about other models."
        )
    readings = [m.reference_ms for m in measurements if m.reference_ms]
    # A shipped profile cannot be refreshed, but one of the user's own takes its place.
    remedy = f" Run: {command}" if profile.is_shipped else f" Run: {command} --refresh"
    what = "The reference networks run"
    if drift is None and readings and record.reference_ms:
        drift, what, remedy = median(readings) / record.reference_ms, "A fixed loop runs", ""
    if drift and abs(drift - 1) > _NOTABLE_DRIFT:
        how = f"{abs(drift - 1):.0%} {'slower' if drift > 1 else 'faster'}"
        cause = f", so the device's clock or load has changed. The errors include that.{remedy}"
        # Another platform is the likelier cause, and a refresh is refused there.
        changes.append(f"{what} {how} than the profile expects{'.' if is_elsewhere else cause}")
    return changes
