"""Predicts a model from a profile: its statistics, their intervals, and the warnings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import mul
from typing import cast

from latpred.fusion.search import Grouping
from latpred.loading.models import Model
from latpred.predictors.accuracy import factor_for
from latpred.predictors.features import context_of, describe_alone, describe_kernels
from latpred.predictors.load import Load
from latpred.predictors.statistic import (
    STATISTIC_NAMES,
    STATISTICS,
    Interval,
    Statistic,
    parse_statistic,
)
from latpred.profiles.ahead import built_outline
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
from latpred.profiles.grouping import grouping_of
from latpred.profiles.methods import PREDICTORS, check_available, timed_rows
from latpred.profiles.outline import Outline, outline_of, rows_of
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
from latpred.profiles.rows import KernelRows, TimedRows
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
    is_usual = method == "kernel" and load is None
    outline = built_outline(model.graph, profile) if is_usual else None
    is_plain = outline is not None  # its layers are all counted, and in float32
    if outline is None:
        outline = _outline(grouping_of(model, profile), profile, method, load)
    grouping, graph = outline.grouping, outline.grouping.graph
    wanted = record.fit.statistic if record.fit else wanted  # which its caveat says
    rows, times_ms, factor, scaled, unseen = _undisturbed(outline, profile, method, load)
    bounds_ms = bounds_ms_of(rows.alike, times_ms, profile)
    by_kernel = method in ("kernel", "lookup")
    timed = {
        name: _scaled_times(times_ms, bounds_ms, factor, scaling, by_kernel)
        for name, scaling in scaled.items()
    }
    knows_both = "best" in timed and "mean" in timed
    if graph.step and knows_both and timed["best"].total_ms > _NEVER_CALM_MS:
        reach_ms = timed["best"].interval_ms[0], timed["mean"].interval_ms[1]
        timed["best"] = replace(timed["best"], interval_ms=reach_ms)
    for name, times in timed.items() if record.slowdown else ():  # none can be below the best
        if times.interval_ms[0] < (least_ms := timed["best"].interval_ms[0]):
            timed[name] = replace(times, interval_ms=(least_ms, times.interval_ms[1]))
    given = next(x for x in STATISTICS[STATISTICS.index(wanted) :: -1] if x in timed)
    kernels = TimedRows(rows, times_ms if scaled[given].whole == 1 else timed[given].kernels_ms)
    totals_ms = {name: times.total_ms for name, times in timed.items()}
    slowdown = record.slowdown if profile.is_own else None  # no other can be measured again
    uncounted = graph.uncounted if is_plain else uncounted_work(graph, grouping, kernels)
    can_measure, doubts = method == "kernel" and not graph.step, []
    if not is_plain or any(outline.kernels):
        doubts = kernel_warnings(rows.alike, kernels.times_ms, model, profile, can_measure)
    uses_load_model = load is not None and profile.needs_load_model(load)
    memory, memory_doubts = predict_memory(grouping, record.memory, record.target, outline.memory)
    return Prediction(
        model=model.name,
        profile=f"{profile.label}, under load {load}" if load else profile.label,
        measured=record.measured,
        method=method,
        latency_ms=totals_ms[given],
        interval_ms=timed[given].interval_ms,
        kernels=cast("tuple[KernelTime, ...]", kernels),
        eliminated=grouping.eliminated,
        warnings=(
            *lower_bound_warnings(uncounted),
            *graph.cautions,
            *graph.warnings,
            *unseen,
            *doubts,
            *(() if is_plain else type_warnings(graph, profile, by_kernel)),
            *profile.notices,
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
        refreshed_at=slowdown.measured_at_text if slowdown else None,
        memory=memory,
        is_lower_bound=bool(uncounted),
        outputs={x.name: {"shape": list(x.shape), "dtype": x.dtype} for x in model.graph.outputs},
    )


def _needs_kernels(profile: Profile, method: str, load: Load | None) -> bool:
    return method == "kernel" or load is not None or profile.record.slowdown is not None


def _outline(grouping: Grouping, profile: Profile, method: str, load: Load | None) -> Outline:
    graph, model = grouping.graph, profile.kernel_model
    if not _needs_kernels(profile, method, load):
        return Outline(grouping, (), (), None, rows_of((), ()))
    if graph.step or load is not None or profile.record.rules.training:
        described = describe_kernels(grouping, not model.is_format_1, model.types)
        return outline_of(grouping, described, profile)
    described, macs = describe_alone(grouping, not model.is_format_1)
    return outline_of(grouping, described, profile, context_of(graph, macs))


def _undisturbed(
    outline: Outline, profile: Profile, method: str, load: Load | None
) -> tuple[KernelRows, list[float], float, dict[Statistic, Scaling], list[str]]:
    """The rows, their times and interval's factor, what makes each statistic, and warnings."""
    record, fit, warnings = profile.record, profile.record.fit, list[str]()
    grouping, described = outline.grouping, outline.described
    factor = record.accuracy[method].interval_factor
    calibration = profile.current_calibration
    needs_kernels = _needs_kernels(profile, method, load)
    rows, by_kernel_ms, spread = (
        timed_rows(outline, profile, fit is None) if needs_kernels else (outline.rows, [], 1.0)
    )
    if method != "kernel":
        rows, times_ms = KernelRows.of(PREDICTORS[method](grouping, profile))
        if fit is not None and method in fit.scales:
            times_ms = [ms * fit.scales[method] for ms in times_ms]
    elif fit is not None:
        times_ms, unseen, warnings = carried_over(by_kernel_ms, described, fit.rates)
        factor = combined(factor, unseen)
    else:
        times_ms, factor = by_kernel_ms, factor_for(spread, factor, record.drift_factor)
    by_roofline = method == "kernel" and needs_roofline(grouping.graph, profile)
    if not by_roofline and lacks_decoder_kernels(grouping, described, by_kernel_ms):
        factor = combined(factor, UNMEASURED_DECODER_FACTOR)
        warnings.append(unmeasured_decoder_warning(profile))
    if calibration is not None:
        scales, factor = calibration.scales, max(factor, calibration.interval_factor)
        if method == "kernel" and calibration.rates is not None:
            times_ms = rated(times_ms, described, calibration.rates)[0].tolist()
        else:
            pairs = zip(rows.alike, times_ms, strict=True)
            times_ms = [ms * scales[group_of(row.type)] for row, ms in pairs]
    if by_roofline:

        def probe_ms(probe: Grouping) -> float:
            own = _outline(probe, profile, method, None)
            return sum(_undisturbed(own, profile, method, None)[1][:-1])

        kernels = roofline_times(grouping, rows.lasting(times_ms), profile, probe_ms)
        rows, times_ms = KernelRows.of(kernels)
        factor, warnings = ROOFLINE_FACTOR, [roofline_warning(profile)]
    weights_ms = times_ms if needs_kernels and method in ("kernel", "lookup") else by_kernel_ms
    scaled = scalings(profile, described, weights_ms[:-1], load)
    return rows, times_ms, factor, {fit.statistic: scaled["best"]} if fit else scaled, warnings


@dataclass(slots=True)
class _ScaledTimes:
    kernels_ms: list[float]
    total_ms: float
    interval_ms: Interval


def _scaled_times(
    times_ms: Sequence[float],
    bounds_ms: tuple[Sequence[float], Sequence[float]] | None,
    factor: float,
    scaling: Scaling,
    by_kernel: bool,
) -> _ScaledTimes:
    """The call, and the rows of a method that knows no kernels, slow as the whole model does."""
    factors = scaling.kernels.tolist() if by_kernel else []
    factors += [scaling.whole] * (len(times_ms) - len(factors))
    low = high = total_ms = sum(kernels_ms := list(map(mul, times_ms, factors)))
    if bounds_ms is not None:
        low, high = (sum(map(mul, bounds, factors)) for bounds in bounds_ms)
    interval_ms = low / combined(factor, scaling.below), high * combined(factor, scaling.above)
    return _ScaledTimes(kernels_ms, total_ms, interval_ms)


def _unknown_statistic(
    profile: Profile, wanted: Statistic, given: Statistic, load: Load | None
) -> str:
    record, target = profile.record, profile.record.target
    text = (
        f"This is the {STATISTIC_NAMES[given]}, because the profile has no "
        f"{STATISTIC_NAMES[wanted]}{' under load' if load else ''}."
    )
    if record.slowdown is None and profile.is_own and not target.trains:
        return f"{text} If the device is yours, run: {target.profile_command} --refresh"
    return text
