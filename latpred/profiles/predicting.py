"""Predicts a model from a profile: its statistics, their intervals, and the warnings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from latpred.fusion.search import Grouping, find_kernels
from latpred.graph.precision import EIGHT_BIT
from latpred.loading.models import Model
from latpred.predictors.accuracy import factor_for
from latpred.predictors.features import describe_kernels
from latpred.predictors.load import Load
from latpred.predictors.statistic import (
    STATISTIC_NAMES,
    STATISTICS,
    Interval,
    Statistic,
    parse_statistic,
)
from latpred.profiles.calibration import group_of
from latpred.profiles.methods import PREDICTORS, check_available, times_by_kernel
from latpred.profiles.peak_memory import predict_memory
from latpred.profiles.prediction import KernelTime, Prediction
from latpred.profiles.profile import Profile
from latpred.profiles.statistics import Scaling, combined, scalings

_ESTIMATE_FACTOR = 5.0  # how far off an estimate from MACs and bytes may be, either way
# A kernel this far beyond those profiled is uncertain by a power of its excess: 26% for tenfold.
_SAFE_EXCESS, _UNCERTAINTY_POWER = 2.0, 0.1
_NOTABLE_SHARE = 0.05


def predict_graph(
    model: Model,
    profile: Profile,
    method: str,
    load: Load | None = None,
    statistic: Statistic | None = None,
) -> Prediction:
    """Without a `statistic` it is the best, or under load the mean.

    For one that the profile does not know, it gives the nearest that it does, and warns.
    """
    check_available(method, profile)
    record, wanted = profile.record, parse_statistic(statistic, under_load=load is not None)
    model = model.in_format(record.target.format)
    grouping = find_kernels(model.graph, record.rules)
    kernels, factor, scaled = _undisturbed(grouping, profile, method, load)
    timed = {
        name: _scaled_times(kernels, factor, scaling, by_kernel=method in ("kernel", "lookup"))
        for name, scaling in scaled.items()
    }
    given = next(x for x in STATISTICS[STATISTICS.index(wanted) :: -1] if x in timed)
    if scaled[given].whole != 1:
        kernels = [
            KernelTime(k.type, k.layers, ms, k.estimated, k.excess)
            for k, ms in zip(kernels, timed[given].kernels_ms, strict=True)
        ]
    totals_ms = {name: sum(times.kernels_ms) for name, times in timed.items()}
    guessed_ms = sum(kernel.latency_ms for kernel in kernels if kernel.estimated)
    uses_load_model = load is not None and profile.needs_load_model(load)
    memory, memory_doubts = predict_memory(grouping, record.memory, record.target)
    return Prediction(
        model=model.name,
        profile=f"{profile.label}, under load {load}" if load else profile.label,
        measured=record.measured,
        method=method,
        latency_ms=totals_ms[given],
        interval_ms=timed[given].interval_ms,
        kernels=tuple(kernels),
        eliminated=grouping.eliminated,
        warnings=(
            *model.graph.assumptions,
            *model.graph.warnings,
            *_estimate_warnings(kernels, guessed_ms / totals_ms[given]),
            *_excess_warnings(kernels, totals_ms[given]),
            *_type_warnings(model, profile),
            *memory_doubts,
            *profile.caveats(),
            *record.slowdown_warnings(),
            *([_unknown_statistic(profile, wanted, given, load)] if given != wanted else ()),
            *(profile.required_load_model().warnings(load) if load and uses_load_model else ()),
        ),
        load=load.to_dict() if load else None,
        statistic=given,
        best_ms=totals_ms["best"],
        mean_ms=totals_ms.get("mean"),
        p90_ms=totals_ms.get("p90"),
        intervals_ms={name: times.interval_ms for name, times in timed.items()},
        refreshed_at=record.slowdown.measured_at_text if record.slowdown else None,
        memory=memory,
    )


def _undisturbed(
    grouping: Grouping, profile: Profile, method: str, load: Load | None
) -> tuple[list[KernelTime], float, dict[Statistic, Scaling]]:
    """The rows' times, the factor of their interval, and what makes each statistic of them."""
    record = profile.record
    factor = record.accuracy[method].interval_factor
    needs_kernels = method == "kernel" or load is not None or record.slowdown is not None
    by_neighbours = profile.kernel_model.knows_neighbours
    described = describe_kernels(grouping, by_neighbours) if needs_kernels else []
    by_kernel, spread = (
        times_by_kernel(grouping, described, profile) if needs_kernels else ([], 1.0)
    )
    if method == "kernel":
        kernels, factor = by_kernel, factor_for(spread, factor, record.drift_factor)
    else:
        kernels = PREDICTORS[method](grouping, profile)
    if (calibration := profile.current_calibration) is not None:
        scales, factor = calibration.scales, max(factor, calibration.interval_factor)
        kernels = [replace(k, latency_ms=k.latency_ms * scales[group_of(k.type)]) for k in kernels]
    weighing = kernels if needs_kernels and method in ("kernel", "lookup") else by_kernel
    times_ms = np.array([kernel.latency_ms for kernel in weighing[:-1]])
    return kernels, factor, scalings(profile, described, times_ms, load)


@dataclass(frozen=True)
class _ScaledTimes:
    kernels_ms: list[float]
    interval_ms: Interval


def _scaled_times(
    kernels: Sequence[KernelTime], factor: float, scaling: Scaling, by_kernel: bool
) -> _ScaledTimes:
    """The call, and the rows of a method that knows no kernels, slow as the whole model does."""
    own = scaling.kernels.tolist() if by_kernel else []
    factors = own + [scaling.whole] * (len(kernels) - len(own))
    times_ms = [kernel.latency_ms * x for kernel, x in zip(kernels, factors, strict=True)]
    pairs = list(zip(times_ms, map(_uncertainty, kernels), strict=True))
    low = sum([ms / uncertainty for ms, uncertainty in pairs]) / combined(factor, scaling.below)
    high = sum([ms * uncertainty for ms, uncertainty in pairs]) * combined(factor, scaling.above)
    return _ScaledTimes(times_ms, (low, high))


def _unknown_statistic(
    profile: Profile, wanted: Statistic, given: Statistic, load: Load | None
) -> str:
    record, target = profile.record, profile.record.target
    text = (
        f"This is the {STATISTIC_NAMES[given]}, because the profile has no "
        f"{STATISTIC_NAMES[wanted]}{' under load' if load else ''}."
    )
    if record.slowdown is None and record.measured and not target.trains:
        return f"{text} If the device is yours, run: {target.profile_command} --refresh"
    return text


def _uncertainty(kernel: KernelTime) -> float:
    if kernel.estimated:
        return _ESTIMATE_FACTOR
    if kernel.excess <= _SAFE_EXCESS:
        return 1.0
    return float((kernel.excess / _SAFE_EXCESS) ** _UNCERTAINTY_POWER)


def _excess_warnings(kernels: Sequence[KernelTime], total_ms: float) -> list[str]:
    large = [kernel for kernel in kernels if kernel.excess > _SAFE_EXCESS]
    share = sum(kernel.latency_ms for kernel in large) / total_ms
    if share < _NOTABLE_SHARE:
        return []
    return [
        f"Kernels of {', '.join(dict.fromkeys(kernel.type for kernel in large))} are up to "
        f"{max(kernel.excess for kernel in large):.0f} times larger than any that was profiled. "
        f"Their time, {share:.0%} of the total, is extrapolated, and the interval is wider."
    ]


def _estimate_warnings(kernels: Sequence[KernelTime], share: float) -> list[str]:
    types = dict.fromkeys(kernel.type for kernel in kernels if kernel.estimated)
    if not types:
        return []
    return [
        f"The profile has no predictor for {', '.join(types)}. Their time, {share:.1%} of the "
        "total, is an estimate from MACs and bytes."
    ]


def _type_warnings(model: Model, profile: Profile) -> list[str]:
    knows_integers = profile.kernel_model.knows_integers
    unprofiled = {"float16", "bfloat16", "float64", *(() if knows_integers else EIGHT_BIT)}
    found = sorted({tensor.dtype for tensor in model.graph.producers} & unprofiled)
    if not found:
        return []
    return [
        f"The model computes in {' and '.join(found)}, which was not profiled. "
        "Its true time may lie outside the interval."
    ]
