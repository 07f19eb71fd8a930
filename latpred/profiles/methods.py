"""Predicts a model from a profile, by each of the methods."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from latpred.errors import ProfileError, UsageError, suggest
from latpred.fusion.search import Grouping, find_kernels
from latpred.graph.operators import kind_of, macs_of
from latpred.graph.precision import EIGHT_BIT
from latpred.graph.structure import Array, Layer
from latpred.loading.models import Model
from latpred.lowering.rewriting import origins_of
from latpred.predictors.accuracy import factor_for
from latpred.predictors.features import Description, describe_kernels
from latpred.predictors.linear import fit_non_negative
from latpred.predictors.load import Load
from latpred.predictors.lookup_table import LookupTable
from latpred.predictors.memory import memory_terms
from latpred.predictors.statistic import (
    STATISTIC_NAMES,
    STATISTICS,
    Interval,
    Statistic,
    parse_statistic,
)
from latpred.profiles.calibration import group_of
from latpred.profiles.prediction import KernelTime, Prediction
from latpred.profiles.profile import METHODS, FlopsLine, Profile
from latpred.profiles.statistics import Scaling, combined, scalings

CALL_OVERHEAD = "Call"
_LEAST_MS = 1e-5  # no layer that runs is free
_ESTIMATE_FACTOR = 5.0  # how far off an estimate from MACs and bytes may be, either way
# A kernel this far beyond those profiled is uncertain by a power of its excess: 26% for tenfold.
_SAFE_EXCESS, _UNCERTAINTY_POWER = 2.0, 0.1
_NOTABLE_SHARE = 0.05


def _by_kernel(
    grouping: Grouping, described: Sequence[Description], profile: Profile
) -> tuple[list[KernelTime], float]:
    """Also the spread of their sum."""
    kernels, correction = grouping.kernels, profile.record.correction
    traced_ms, estimated, spread = profile.kernel_model.predict_with_spread(described)
    columns = correction.apply(traced_ms), estimated, profile.kernel_model.excess(described)
    return [
        *(
            KernelTime(kernel.label, origins_of(kernel.layers), max(ms, _LEAST_MS), guess, excess)
            for kernel, ms, guess, excess in zip(
                kernels, *(x.tolist() for x in columns), strict=True
            )
        ),
        KernelTime(CALL_OVERHEAD, (), correction.call_ms),
    ], spread


def _by_layer(grouping: Grouping, profile: Profile) -> list[KernelTime]:
    layers = [layer for kernel in grouping.kernels for layer in kernel.layers]
    times_ms, estimated = profile.layer_model.predict(layers)
    times = zip(layers, times_ms.tolist(), estimated.tolist(), strict=True)
    return [
        *(
            KernelTime(kind_of(x), x.stands_for, max(ms, _LEAST_MS), guess)
            for x, ms, guess in times
        ),
        KernelTime(CALL_OVERHEAD, (), profile.record.correction.call_ms),
    ]


def _by_lookup(grouping: Grouping, profile: Profile) -> list[KernelTime]:
    correction = profile.record.correction
    traced_ms, missed = cast(LookupTable, profile.lookup_table).predict(describe_kernels(grouping))
    times = zip(
        grouping.kernels, correction.apply(traced_ms).tolist(), missed.tolist(), strict=True
    )
    return [
        *(KernelTime(k.label, origins_of(k.layers), max(ms, _LEAST_MS), x) for k, ms, x in times),
        KernelTime(CALL_OVERHEAD, (), correction.call_ms),
    ]


def _line_terms(layer: Layer) -> tuple[int, int]:
    """Its MACs, and the bytes that it reads and writes."""
    macs = macs_of(layer)
    return macs, sum(t.size_bytes for t in (*layer.inputs, *layer.outputs) if t and macs)


def _by_line(grouping: Grouping, line: FlopsLine | None) -> list[KernelTime]:
    line = cast(FlopsLine, line)

    def time_ms(layer: Layer) -> float:
        macs, size = _line_terms(layer)
        return max(macs * line.ms_per_multiply_add + size * line.ms_per_byte, _LEAST_MS)

    layers = [layer for kernel in grouping.kernels for layer in kernel.layers]
    return [
        *(KernelTime(kind_of(layer), layer.stands_for, time_ms(layer)) for layer in layers),
        KernelTime(CALL_OVERHEAD, (), max(line.constant_ms, _LEAST_MS)),
    ]


PREDICTORS: dict[str, Callable[[Grouping, Profile], list[KernelTime]]] = {
    "kernel": lambda grouping, profile: _by_kernel(grouping, describe_kernels(grouping), profile)[
        0
    ],
    "layer": _by_layer,
    "lookup": _by_lookup,
    "flops-bytes": lambda grouping, profile: _by_line(grouping, profile.record.flops_bytes_line),
    "flops": lambda grouping, profile: _by_line(grouping, profile.record.flops_line),
}


def fit_lines(groupings: Sequence[Grouping], totals_ms: Array) -> tuple[FlopsLine, FlopsLine]:
    """The line in MACs alone, and the one in MACs and bytes."""
    terms = np.array(
        [
            (1.0, *np.sum([_line_terms(x) for k in grouping.kernels for x in k.layers], axis=0))
            for grouping in groupings
        ]
    )
    first, second = (fit_non_negative(terms[:, :count], totals_ms).tolist() for count in (2, 3))
    return FlopsLine(*first), FlopsLine(*second)


def check_available(method: str, profile: Profile) -> None:
    """Raise `ProfileError` if the profile is older than the method."""
    if method not in profile.methods:
        raise ProfileError(
            f"The profile of {profile.record.target} was made before the {method} method. "
            f"Fit it again with: {profile.record.target.profile_command} --budget 2m"
        )


def check_method(method: str) -> None:
    """Raise `UsageError` if there is no such method."""
    if method not in METHODS:
        raise UsageError(f"Unknown method '{method}'. {suggest(str(method), METHODS)}")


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
        memory=record.memory.predict(memory_terms(grouping.kernels)) if record.memory else None,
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
    by_kernel, spread = _by_kernel(grouping, described, profile) if needs_kernels else ([], 1.0)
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
