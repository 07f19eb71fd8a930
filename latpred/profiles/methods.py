"""The undisturbed times of a model's kernels or layers, by each of the methods."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Any, cast

import numpy as np

from latpred.errors import ProfileError, UsageError, suggest
from latpred.fusion.kernel import Kernel
from latpred.fusion.search import Grouping
from latpred.graph.modules import module_of
from latpred.graph.operators import kind_of, macs_of, operator_of
from latpred.graph.structure import Array, Layer
from latpred.graph.traits import Category
from latpred.predictors.features import Description, describe_kernels
from latpred.predictors.linear import fit_non_negative
from latpred.predictors.lookup_table import LookupTable
from latpred.predictors.timed_kernels import estimate_from, key_of
from latpred.profiles.outline import Outline, outline_of, rows_of, untimed
from latpred.profiles.prediction import KernelTime
from latpred.profiles.profile import METHODS, FlopsLine, Profile
from latpred.profiles.rows import KernelRows

CALL_OVERHEAD = "Call"
_CALL = KernelTime(CALL_OVERHEAD, (), 0.0)
_LEAST_MS = 1e-5  # no layer that runs is free
_TIMED_SPREAD = 1.5  # a few seconds of timing are less sure than a typical network's prediction
_UNDOUBTED: dict[str, Any] = {
    "estimated": False,
    "excess": 1.0,
    "is_rough": False,
    "is_measured": True,
    "oddness": 1.0,
}


def times_by_kernel(
    grouping: Grouping, described: Sequence[Description], profile: Profile
) -> tuple[list[KernelTime], float]:
    """Also the spread of their sum."""
    rows, times_ms, spread = timed_rows(outline_of(grouping, described, profile), profile)
    return rows.lasting(times_ms), spread


def timed_rows(
    outline: Outline, profile: Profile, wants_spread: bool = True
) -> tuple[KernelRows, list[float], float]:
    """The kernels and the call, their times, and the spread of their sum."""
    model, record, rows = profile.kernel_model, profile.record, outline.rows
    traced_ms, estimated, spread = outline.traced or model.predict_with_spread(
        outline.described, outline.network, wants_spread
    )
    times_ms = np.maximum(record.correction.apply(traced_ms), _LEAST_MS).tolist()
    if not model.is_format_1 and estimated.any():  # which predicts what it always did
        reviewed = map(partial(_reviewed, profile), rows.lasting(times_ms), outline.kernels)
        rows, times_ms = KernelRows.of(list(reviewed))
    if record.timed_kernels:
        times, spread = _with_timed_kernels(rows.lasting(times_ms), outline, profile)
        rows, times_ms = KernelRows.of(times)
    return rows.followed_by(_CALL), [*times_ms, record.correction.call_ms], spread


def _reviewed(profile: Profile, time: KernelTime, kernel: Kernel | None) -> KernelTime:
    """An unmeasured algorithm is not priced as vector code."""
    if not time.estimated or kernel is None or kernel.main is None or kernel.phase:
        return time
    operator = operator_of(kernel.main.op)
    if operator.is_counted and operator.category in (Category.OTHER, Category.RANDOM):
        ms = max(time.latency_ms, time.macs * profile.scalar_ms_per_mac)
        return replace(time, latency_ms=ms, oddness=ms / time.latency_ms)
    return time


def _layer_time(layer: Layer, ms: float, estimated: bool = False) -> KernelTime:
    shapes = tuple(tensor.shape for tensor in layer.outputs)
    ms = max(ms, _LEAST_MS)
    kind, macs, module = kind_of(layer), macs_of(layer), module_of(layer)
    return KernelTime(kind, layer.stands_for, ms, estimated, 1.0, macs, shapes, module=module)


def _with_timed_kernels(
    times: list[KernelTime], outline: Outline, profile: Profile
) -> tuple[list[KernelTime], float]:
    """Doubtful kernels that were timed by themselves get those times, which narrows the spread."""
    timed, found, others = profile.record.timed_kernels, [], []
    others_ms = timed_ms = 0.0
    for kernel, description, time in zip(outline.kernels, outline.described, times, strict=True):
        if time.is_doubtful and kernel and (own := timed.get(key_of(kernel))):
            found.append(replace(time, latency_ms=max(own.ms, _LEAST_MS), **_UNDOUBTED))
            timed_ms += found[-1].latency_ms
            continue
        near_ms = estimate_from(timed, time.type, time.macs) if time.estimated else None
        found.append(time.lasting(near_ms) if near_ms else time)
        others.append(description)
        others_ms += found[-1].latency_ms
    spread = profile.kernel_model.predict_with_spread(others, outline.network)[2]
    total_ms = others_ms + timed_ms
    return found, (spread * others_ms + _TIMED_SPREAD * timed_ms) / total_ms if timed_ms else spread


def _by_kernel(grouping: Grouping, profile: Profile) -> list[KernelTime]:
    described = describe_kernels(grouping, known=profile.kernel_model.types)
    return times_by_kernel(grouping, described, profile)[0]


def _by_layer(grouping: Grouping, profile: Profile) -> list[KernelTime]:
    layers = [layer for kernel in grouping.kernels for layer in kernel.layers]
    times_ms, estimated = profile.layer_model.predict(layers)
    times = zip(layers, times_ms.tolist(), estimated.tolist(), strict=True)
    return [
        *starmap(_layer_time, times),
        KernelTime(CALL_OVERHEAD, (), profile.record.correction.call_ms),
    ]


def _by_lookup(grouping: Grouping, profile: Profile) -> list[KernelTime]:
    correction, described = profile.record.correction, describe_kernels(grouping)
    traced_ms, missed = cast(LookupTable, profile.lookup_table).predict(described)
    times_ms = np.maximum(correction.apply(traced_ms), _LEAST_MS).tolist()
    alike = list(map(untimed, grouping.kernels, described, missed.tolist()))
    return (
        rows_of(grouping.kernels, alike).followed_by(_CALL).lasting([*times_ms, correction.call_ms])
    )


def _line_terms(layer: Layer) -> tuple[int, int]:
    """Its MACs, and the bytes that it reads and writes."""
    macs = macs_of(layer)
    return macs, sum(t.size_bytes for t in (*layer.inputs, *layer.outputs) if t and macs)


def _by_line(grouping: Grouping, line: FlopsLine | None) -> list[KernelTime]:
    line = cast(FlopsLine, line)

    def time_ms(layer: Layer) -> float:
        macs, size = _line_terms(layer)
        return macs * line.ms_per_multiply_add + size * line.ms_per_byte

    layers = [layer for kernel in grouping.kernels for layer in kernel.layers]
    return [
        *(_layer_time(layer, time_ms(layer)) for layer in layers),
        KernelTime(CALL_OVERHEAD, (), max(line.constant_ms, _LEAST_MS)),
    ]


PREDICTORS: dict[str, Callable[[Grouping, Profile], list[KernelTime]]] = {
    "kernel": _by_kernel,
    "layer": _by_layer,
    "lookup": _by_lookup,
    "flops-bytes": lambda grouping, profile: _by_line(grouping, profile.record.flops_bytes_line),
    "flops": lambda grouping, profile: _by_line(grouping, profile.record.flops_line),
}


def line_terms(grouping: Grouping) -> tuple[float, ...]:
    """A constant, the model's MACs and its bytes."""
    terms = [(0, 0), *(_line_terms(x) for k in grouping.kernels for x in k.layers)]
    return (1.0, *np.sum(terms, axis=0, dtype=float).tolist())


def fit_lines(groupings: Sequence[Grouping], totals_ms: Array) -> tuple[FlopsLine, FlopsLine]:
    """The line in MACs alone, and the one in MACs and bytes."""
    terms = np.array(list(map(line_terms, groupings)))
    first, second = (fit_non_negative(terms[:, :count], totals_ms).tolist() for count in (2, 3))
    return FlopsLine(*first), FlopsLine(*second)


def check_available(method: str, profile: Profile) -> None:
    """Raise `ProfileError` if the profile is older than the method."""
    if method not in profile.methods:
        target = profile.record.target
        remedy = f"Fit it again with: {target.profile_command} --budget 2m"
        if profile.is_shipped and profile.calibration:  # which keeps an earlier profile in use
            remedy = f"Get the present one with: latpred calibrate --reset --device {target.device}"
        raise ProfileError(f"The profile of {target} was made before the {method} method. {remedy}")


def check_method(method: str) -> None:
    """Raise `UsageError` if there is no such method."""
    if method not in METHODS:
        raise UsageError(f"Unknown method '{method}'. {suggest(str(method), METHODS)}")
