"""Follows a device whose clock speed drifts from one minute to the next, as on a shared host."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latpred.graph.structure import Array
from latpred.predictors.accuracy import COVERAGE

_WINDOW_S = 20.0
_LEAST_VISITS = 20
# A measurement keeps the least of about 20 visits, which lies near this quantile of them.
_FLOOR_QUANTILE = 0.05
_HALF_LIFE_WINDOWS = 5


@dataclass(frozen=True)
class Drift:
    """For each stretch of a run, how much longer models measured than at their best."""

    middles_s: Array
    slowdowns: Array

    def at(self, seconds: float) -> float:
        return float(self.slowdowns[np.abs(self.middles_s - seconds).argmin()])

    @property
    def expected(self) -> float:
        """The slowdown to expect next. A change tends to last, so recent ones count most."""
        weights = 0.5 ** (np.arange(len(self.slowdowns))[::-1] / _HALF_LIFE_WINDOWS)
        return float(np.exp(np.average(np.log(self.slowdowns), weights=weights)))

    @property
    def spread(self) -> float:
        """The factor either side of `expected` that holds nine stretches in ten."""
        return float(np.exp(np.quantile(abs(np.log(self.slowdowns / self.expected)), COVERAGE)))


def follow_drift(histories: Sequence[Sequence[tuple[float, float]]]) -> Drift:
    """Each history is one model's visits: when each was, in seconds, and its least milliseconds."""
    start = min(seconds for history in histories for seconds, _ in history)
    windows = defaultdict(list)
    for history in histories:
        best_ms = min(ms for _, ms in history)
        for seconds, ms in history:
            windows[(seconds - start) // _WINDOW_S].append(ms / best_ms)
    floors = {
        start + (index + 0.5) * _WINDOW_S: float(np.quantile(ratios, _FLOOR_QUANTILE))
        for index, ratios in sorted(windows.items())
        if len(ratios) >= _LEAST_VISITS
    } or {start: 1.0}
    return Drift(np.array(list(floors)), np.array(list(floors.values())))
