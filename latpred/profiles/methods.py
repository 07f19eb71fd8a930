"""Predicts a model from a profile, by each of the methods."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import exp, hypot, log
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
from latpred.predictors.features import describe_kernels
from latpred.predictors.linear import fit_non_negative
from latpred.predictors.load import Load
from latpred.predictors.lookup_table import LookupTable
from latpred.profiles.calibration import group_of
from latpred.profiles.prediction import KernelTime, Prediction
from latpred.profiles.profile import METHODS, FlopsLine, Profile

CALL_OVERHEAD = "Call"
_LEAST_MS = 1e-5  # no layer that runs is free
_ESTIMATE_FACTOR = 5.0  # how far off an estimate from MACs and bytes may be, either way
# A kernel this far beyond those profiled is uncertain by a power of its excess: 26% for tenfold.
_SAFE_EXCESS, _UNCERTAINTY_POWER = 2.0, 0.1
_NOTABLE_SHARE = 0.05


def _by_kernel(grouping: Grouping, profile: Profile) -> tuple[list[KernelTime], float]:
    """Also the spread of their sum."""
    kernels, correction = grouping.kernels, profile.record.correction
    described = describe_kernels(grouping)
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
    "kernel": lambda grouping, profile: _by_kernel(grouping, profile)[0],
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


def _slowed(
    kernels: Sequence[KernelTime], grouping: Grouping, profile: Profile, method: str, load: Load
) -> list[KernelTime]:
    """The call, and the rows of a method that knows no kernels, slow as the whole model does."""
    has_kernels = method in ("kernel", "lookup")
    timed = kernels if has_kernels else _by_kernel(grouping, profile)[0]
    times_ms = [kernel.latency_ms for kernel in timed]
    load_model = profile.required_load_model()
    each, whole = load_model.slowdowns(describe_kernels(grouping), times_ms[:-1], load)
    factors = [*each, whole] if has_kernels else [whole] * len(kernels)
    return [replace(k, latency_ms=k.latency_ms * x) for k, x in zip(kernels, factors, strict=True)]


def predict_graph(
    model: Model, profile: Profile, method: str, load: Load | None = None
) -> Prediction:
    """Predict a model's latency, kernel by kernel."""
    check_available(method, profile)
    record = profile.record
    model = model.in_format(record.target.format)
    grouping = find_kernels(model.graph, record.rules)
    kernels, factor = _kernels_and_factor(grouping, profile, method)
    if (calibration := profile.current_calibration) is not None:
        scales, factor = calibration.scales, max(factor, calibration.interval_factor)
        kernels = [replace(k, latency_ms=k.latency_ms * scales[group_of(k.type)]) for k in kernels]
    if load is not None:
        kernels = _slowed(kernels, grouping, profile, method, load)
        held_out = profile.required_load_model().record.accuracy
        factor = exp(hypot(log(factor), log(held_out.interval_factor)))
    total_ms = sum(kernel.latency_ms for kernel in kernels)
    guessed_ms = sum(kernel.latency_ms for kernel in kernels if kernel.estimated)
    bounded = [(kernel.latency_ms, _uncertainty(kernel)) for kernel in kernels]
    return Prediction(
        model=model.name,
        profile=f"{profile.label}, under load {load}" if load else profile.label,
        measured=record.measured,
        method=method,
        latency_ms=total_ms,
        interval_ms=(
            sum([ms / uncertainty for ms, uncertainty in bounded]) / factor,
            sum([ms * uncertainty for ms, uncertainty in bounded]) * factor,
        ),
        kernels=tuple(kernels),
        eliminated=grouping.eliminated,
        warnings=(
            *model.graph.assumptions,
            *model.graph.warnings,
            *_estimate_warnings(kernels, guessed_ms / total_ms),
            *_excess_warnings(kernels, total_ms),
            *_type_warnings(model, profile),
            *profile.caveats(),
            *(profile.required_load_model().warnings(load) if load else ()),
        ),
        load=load.to_dict() if load else None,
    )


def _kernels_and_factor(
    grouping: Grouping, profile: Profile, method: str
) -> tuple[list[KernelTime], float]:
    factor = profile.record.accuracy[method].interval_factor
    if method != "kernel":
        return PREDICTORS[method](grouping, profile), factor
    kernels, spread = _by_kernel(grouping, profile)
    return kernels, factor_for(spread, factor, profile.record.drift_factor)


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
