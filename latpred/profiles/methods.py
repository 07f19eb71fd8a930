"""The undisturbed times of a model's kernels or layers, by each of the methods."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from latpred.errors import ProfileError, UsageError, suggest
from latpred.fusion.search import Grouping
from latpred.graph.operators import kind_of, macs_of
from latpred.graph.structure import Array, Layer
from latpred.lowering.rewriting import origins_of
from latpred.predictors.features import Description, describe_kernels
from latpred.predictors.linear import fit_non_negative
from latpred.predictors.lookup_table import LookupTable
from latpred.profiles.prediction import KernelTime
from latpred.profiles.profile import METHODS, FlopsLine, Profile

CALL_OVERHEAD = "Call"
_LEAST_MS = 1e-5  # no layer that runs is free


def times_by_kernel(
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


def _by_kernel(grouping: Grouping, profile: Profile) -> list[KernelTime]:
    return times_by_kernel(grouping, describe_kernels(grouping), profile)[0]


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
    "kernel": _by_kernel,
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
