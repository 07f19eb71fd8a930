"""Predicts a model from a profile: its statistics, their intervals, and the warnings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from latpred.fusion.search import Grouping, find_kernels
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
from latpred.profiles.doubts import (
    UNMEASURED_DECODER_FACTOR,
    bounds_ms_of,
    kernel_warnings,
    lacks_decoder_kernels,
    lower_bound_warnings,
    type_warnings,
    uncounted_work,
    unmeasured_decoder_warning,
)
from latpred.profiles.methods import PREDICTORS, check_available, times_by_kernel
from latpred.profiles.peak_memory import predict_memory
from latpred.profiles.prediction import KernelTime, Prediction
from latpred.profiles.profile import Profile
from latpred.profiles.rating import carried_over, rated
from latpred.profiles.roofline import (
    ROOFLINE_FACTOR,
    needs_roofline,
    roofline_times,
    roofline_warning,
)
from latpred.profiles.statistics import Scaling, combined, scalings

_NEVER_CALM_MS = 300  # on a shared device, even the fastest of such long runs is disturbed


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
    graph = model.in_format(record.target.format).for_runtime(record.target.runtime).graph
    grouping = find_kernels(graph, record.rules)
    wanted = record.fit.statistic if record.fit else wanted  # which its caveat says
    kernels, factor, scaled, unseen = _undisturbed(grouping, profile, method, load)
    bounds_ms = [bounds_ms_of(kernel, profile) for kernel in kernels]
    by_kernel = method in ("kernel", "lookup")
    timed = {
        name: _scaled_times(kernels, bounds_ms, factor, scaling, by_kernel)
        for name, scaling in scaled.items()
    }
    if graph.step and "mean" in timed and sum(timed["best"].kernels_ms) > _NEVER_CALM_MS:
        reach_ms = timed["best"].interval_ms[0], timed["mean"].interval_ms[1]
        timed["best"] = replace(timed["best"], interval_ms=reach_ms)
    given = next(x for x in STATISTICS[STATISTICS.index(wanted) :: -1] if x in timed)
    if scaled[given].whole != 1:
        kernels = list(map(KernelTime.lasting, kernels, timed[given].kernels_ms))
    totals_ms = {name: sum(times.kernels_ms) for name, times in timed.items()}
    uncounted = uncounted_work(graph, grouping, kernels)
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
            *lower_bound_warnings(uncounted),
            *graph.cautions,
            *graph.warnings,
            *unseen,
            *kernel_warnings(
                kernels, model, profile, can_measure=method == "kernel" and not graph.step
            ),
            *type_warnings(graph, profile, by_kernel),
            *profile.caveats(),
            *record.slowdown_warnings(),
            *([_unknown_statistic(profile, wanted, given, load)] if given != wanted else ()),
            *(profile.required_load_model().warnings(load) if load and uses_load_model else ()),
            *(() if graph.step else memory_doubts),  # a conversation has a peak of its own
            *graph.assumptions,
        ),
        load=load.to_dict() if load else None,
        statistic=given,
        best_ms=totals_ms.get("best"),
        mean_ms=totals_ms.get("mean"),
        p90_ms=totals_ms.get("p90"),
        intervals_ms={name: times.interval_ms for name, times in timed.items()},
        refreshed_at=record.slowdown.measured_at_text if record.slowdown else None,
        memory=memory,
        is_lower_bound=bool(uncounted),
        outputs={x.name: {"shape": list(x.shape), "dtype": x.dtype} for x in model.graph.outputs},
    )


def _undisturbed(
    grouping: Grouping, profile: Profile, method: str, load: Load | None
) -> tuple[list[KernelTime], float, dict[Statistic, Scaling], list[str]]:
    """The rows' times, their interval's factor, what makes each statistic of them, and warnings."""
    record, fit, warnings = profile.record, profile.record.fit, list[str]()
    factor = record.accuracy[method].interval_factor
    calibration = profile.current_calibration
    needs_kernels = method == "kernel" or load is not None or record.slowdown is not None
    by_neighbours = not profile.kernel_model.is_format_1
    known = profile.kernel_model.types
    described = describe_kernels(grouping, by_neighbours, known) if needs_kernels else []
    by_kernel, spread = (
        times_by_kernel(grouping, described, profile) if needs_kernels else ([], 1.0)
    )
    if method != "kernel":
        kernels = PREDICTORS[method](grouping, profile)
        if fit is not None and method in fit.scales:
            kernels = [k.lasting(k.latency_ms * fit.scales[method]) for k in kernels]
    elif fit is not None:
        kernels, unseen, warnings = carried_over(by_kernel, described, fit.rates)
        factor = combined(factor, unseen)
    else:
        kernels, factor = by_kernel, factor_for(spread, factor, record.drift_factor)
    by_roofline = method == "kernel" and needs_roofline(grouping.graph, profile)
    if not by_roofline and lacks_decoder_kernels(grouping, described, by_kernel):
        factor = combined(factor, UNMEASURED_DECODER_FACTOR)
        warnings.append(unmeasured_decoder_warning(profile))
    if calibration is not None:
        scales, factor = calibration.scales, max(factor, calibration.interval_factor)
        if method == "kernel" and calibration.rates is not None:
            kernels = rated(kernels, described, calibration.rates)[0]
        else:
            kernels = [k.lasting(k.latency_ms * scales[group_of(k.type)]) for k in kernels]
    if by_roofline:

        def probe_ms(probe: Grouping) -> float:
            return sum(x.latency_ms for x in _undisturbed(probe, profile, method, None)[0][:-1])

        kernels = roofline_times(grouping, kernels, profile, probe_ms)
        factor, warnings = ROOFLINE_FACTOR, [roofline_warning(profile)]
    weighing = kernels if needs_kernels and method in ("kernel", "lookup") else by_kernel
    times_ms = np.array([kernel.latency_ms for kernel in weighing[:-1]])
    scaled = scalings(profile, described, times_ms, load)
    return kernels, factor, {fit.statistic: scaled["best"]} if fit else scaled, warnings


@dataclass(frozen=True)
class _ScaledTimes:
    kernels_ms: list[float]
    interval_ms: Interval


def _scaled_times(
    kernels: Sequence[KernelTime],
    bounds_ms: Sequence[Interval],
    factor: float,
    scaling: Scaling,
    by_kernel: bool,
) -> _ScaledTimes:
    """The call, and the rows of a method that knows no kernels, slow as the whole model does."""
    own = scaling.kernels.tolist() if by_kernel else []
    factors = own + [scaling.whole] * (len(kernels) - len(own))
    times_ms = [kernel.latency_ms * x for kernel, x in zip(kernels, factors, strict=True)]
    pairs = list(zip(bounds_ms, factors, strict=True))
    low = sum([bounds[0] * x for bounds, x in pairs]) / combined(factor, scaling.below)
    high = sum([bounds[1] * x for bounds, x in pairs]) * combined(factor, scaling.above)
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
