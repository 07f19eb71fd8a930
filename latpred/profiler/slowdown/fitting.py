"""Fits the model of slowdown to the reference networks' loops. It needs no device."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import fmean, median

import numpy as np

from latpred.device.references import reference_models
from latpred.device.runner import Visit
from latpred.fusion.search import Grouping, find_kernels
from latpred.graph.structure import Array
from latpred.predictors.features import describe_kernels
from latpred.predictors.slowdown import (
    BOTTLENECKS,
    MOST_HISTORY,
    TAIL_RUNS_MS,
    Bottleneck,
    ReferenceTimes,
    Slowdown,
    bottleneck_of,
    overall_factor,
)
from latpred.predictors.statistic import STATISTICS, Statistic
from latpred.profiler.slowdown.recording import Loop, longer_runs, statistics_of
from latpred.profiler.timing.loops import loop_statistics
from latpred.profiles.profile import Profile

_PRESENT_S = 180.0  # the mean is that of the latest loops
_LEAST_ROUNDS = 4
_WINDOW_S = 30.0
# Nearly all of a slowdown is one shared factor, so each bottleneck's is pulled towards that.
_PULL = 0.3
_LEAST_NEIGHBOUR_PAIRS, _LEAST_VALIDATED = 3, 8


def fit_slowdown(
    profile: Profile,
    loops: Sequence[Loop],
    profiled_ms: Mapping[str, float],
    seen: Sequence[Loop],
    earlier: Slowdown | None = None,
) -> Slowdown:
    """From the loops of one run. `profiled_ms` has each network's best while it was profiled.

    How far the device's state moves comes from the loops in `seen`, and from `earlier`.
    """
    whole_run = statistics_of(loops)
    recent = sum(loop.time_s >= loops[-1].time_s - _PRESENT_S for loop in loops)
    latest = loops[-max(recent, _LEAST_ROUNDS * len(profiled_ms)) :]
    references = {
        name: ReferenceTimes(profiled_ms[name], {**present, "best": whole_run[name]["best"]})
        for name, present in statistics_of(latest).items()
    }
    best, mean = (overall_factor(references, statistic) for statistic in ("best", "mean"))
    return Slowdown(
        measured_at=datetime.fromtimestamp(round(loops[-1].time_s), UTC),
        references={
            x: references.get(x) or ReferenceTimes(ms, {}) for x, ms in profiled_ms.items()
        },
        best=best,
        mean=_by_bottleneck(profile, references),
        tails=_tails(latest, references),
        history={
            statistic: (*(earlier.history.get(statistic, ()) if earlier else ()), *factors)[
                -MOST_HISTORY:
            ]
            for statistic, factors in _history(seen, profiled_ms).items()
        },
        neighbours=_neighbour_cost(seen) or (earlier.neighbours if earlier else None),
        mean_scale=earlier.mean_scale if earlier else 1.0,
        scaled_slowdown=earlier.scaled_slowdown if earlier else mean / best,
    )


@dataclass(frozen=True)
class ValidatedNetwork:
    grouping: Grouping
    best_ms: float
    visits: Sequence[Visit]


def fit_mean_scale(
    profile: Profile, loops: Sequence[Loop], networks: Sequence[ValidatedNetwork]
) -> float:
    """Sets the validation networks' means against what the reference networks made of them.

    The networks' visits and the loops were spread over the same time.
    """
    references = {name: ReferenceTimes(x["best"], x) for name, x in statistics_of(loops).items()}
    factors = np.array(list(_by_bottleneck(profile, references).values()))
    ratios, weights = [], []
    for network in networks:
        if mean_ms := loop_statistics(network.visits).get("mean"):
            ratios.append(
                mean_ms / network.best_ms / (_shares(profile, network.grouping) @ factors)
            )
            weights.append(network.best_ms**0.5)  # users' networks are like the longer ones
    if len(ratios) < _LEAST_VALIDATED:
        return 1.0
    typical = np.clip(ratios, *np.quantile(ratios, (0.1, 0.9)))
    return float(np.average(typical, weights=weights))


def _by_bottleneck(
    profile: Profile, references: Mapping[str, ReferenceTimes]
) -> dict[Bottleneck, float]:
    shared = overall_factor(references, "mean")
    models = reference_models(references, profile.record.target)
    shares = np.array(
        [_shares(profile, find_kernels(x.graph, profile.record.rules)) for x in models]
    )
    excess = [x.present_ms["mean"] / x.profiled_ms / shared - 1 for x in references.values()]
    normal = shares.T @ shares + _PULL * np.eye(len(BOTTLENECKS))
    own = (1 + np.linalg.solve(normal, shares.T @ excess)).clip(0.5, 2)
    return dict(zip(BOTTLENECKS, (shared * own).tolist(), strict=True))


def _shares(profile: Profile, grouping: Grouping) -> Array:
    """Of a network's time, by bottleneck."""
    kernels = describe_kernels(grouping)
    times_ms = profile.kernel_model.predict(kernels)[0].clip(1e-9)
    places = [BOTTLENECKS.index(bottleneck_of(kernel)) for kernel in kernels]
    shares: Array = np.bincount(places, times_ms, len(BOTTLENECKS)) / times_ms.sum()
    return shares


def _tails(
    loops: Sequence[Loop], references: Mapping[str, ReferenceTimes]
) -> tuple[float, ...] | None:
    plain = [loop for loop in loops if not (loop.visit.neighbours or loop.visit.summarised)]
    if not plain:
        return None

    def tail(run_ms: float) -> float:
        runs = defaultdict(list)
        for loop in plain:
            runs[loop.network].append(longer_runs(loop.visit, run_ms))
        lengths = {name: references[name].present_ms["mean"] for name in runs}
        longest_ms = max(2 * run_ms, min(lengths.values()))
        relative = [np.concatenate(runs[x]) / ms for x, ms in lengths.items() if ms <= longest_ms]
        return float(np.quantile(np.concatenate(relative), 0.9))

    return tuple(map(tail, TAIL_RUNS_MS))


def _history(
    loops: Sequence[Loop], profiled_ms: Mapping[str, float]
) -> dict[Statistic, list[float]]:
    windows: list[list[Loop]] = []
    for loop in loops:
        if not windows or loop.time_s - windows[-1][0].time_s > _WINDOW_S:
            windows.append([])
        windows[-1].append(loop)
    whole = [window for window in windows if len(window) >= len(profiled_ms)] or windows
    seen = [found for window in whole if (found := statistics_of(window))]
    return {
        statistic: [
            round(median(ms[statistic] / profiled_ms[name] for name, ms in x.items()), 4)
            for x in seen
        ]
        for statistic in STATISTICS
        if all(statistic in ms for x in seen for ms in x.values())
    }


def _neighbour_cost(loops: Sequence[Loop]) -> float | None:
    """Each loop beside busy cores is set against the same network's loop just before it."""
    alone_ms, logs = dict[str, float](), []
    for loop in loops:
        if not loop.visit.neighbours:
            alone_ms[loop.network] = loop.visit.loop_mean_ms
        elif loop.network in alone_ms:
            logs.append(np.log(loop.visit.loop_mean_ms / alone_ms[loop.network]))
    return max(float(np.exp(fmean(logs))), 1.0) if len(logs) >= _LEAST_NEIGHBOUR_PAIRS else None


def drift_of(slowdown: Slowdown, loops: Sequence[Loop]) -> dict[Statistic, float]:
    """How much longer the reference networks took in these loops than the profile expects."""
    now = statistics_of(loops)
    ratios = defaultdict(list)
    for name, times in slowdown.references.items():
        for statistic in now.get(name, {}).keys() & times.present_ms.keys():
            ratios[statistic].append(now[name][statistic] / times.present_ms[statistic])
    return {statistic: median(own) for statistic, own in ratios.items()}
