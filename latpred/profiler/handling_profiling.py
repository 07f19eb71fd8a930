"""Measures what a pipeline's worker would spend on the device, and fits a line to each cost."""

from collections import defaultdict
from contextlib import suppress
from statistics import median

from latpred.device.runner import HandlingRunner, Runner, Visit
from latpred.errors import MeasurementError
from latpred.predictors.handling import Handling, SizedCost
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import Role, Store

_BUDGET_SHARE, _LEAST_S, _MOST_S = 0.015, 0.3, 2.0
_TIMEOUT_S = 30.0


def collect_handling(runner: Runner, store: Store, deadline: Deadline) -> None:
    """Without it, plans use an estimate."""
    seconds = min(_BUDGET_SHARE * deadline.left_s, _MOST_S)
    if not isinstance(runner, HandlingRunner) or runner.target.trains or seconds < _LEAST_S:
        return
    with suppress(MeasurementError):
        for (name, size_bytes), ms in runner.time_handling(seconds, _TIMEOUT_S).items():
            store.record(Role.HANDLING, f"{name} {size_bytes}", Visit((ms,)))


def fit_stored_handling(store: Store) -> Handling | None:
    """It needs no device."""
    points = defaultdict(list)
    for tally in store.tallies(Role.HANDLING):
        name, _, size_bytes = tally.name.rpartition(" ")
        ms = median(visit.whole_ms[0] for visit in store.visits(Role.HANDLING, tally.name))
        points[name].append((int(size_bytes), ms))
    costs = {name: _line(min(own), max(own)) for name, own in points.items() if len(own) > 1}
    return Handling(costs) if costs else None


def _line(small: tuple[int, float], large: tuple[int, float]) -> SizedCost:
    per_byte = max(large[1] - small[1], 0) / (large[0] - small[0])
    return SizedCost(max(small[1] - per_byte * small[0], 0), per_byte * 1e6)
