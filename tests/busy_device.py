"""The simulated device on a busy host, whose slowdown from moment to moment is a recording."""

import csv
import lzma
from dataclasses import replace
from functools import cache

import numpy as np

from latpred.agent.measure.stopwatch import CALM_RATIO
from latpred.device.runner import Visit
from tests.simulated_device import NEIGHBOUR_COST, TRACING_MS, SimulatedDevice, executed

_READING_S, _MOST_RUNS = 0.0005, 200


@cache
def _recording(path):
    """With the recorded runs end to end: the seconds that passed, and those of work done."""
    with lzma.open(path, "rt") as file:
        rows = [(row["network"], float(row["ms"]) / 1000) for row in csv.DictReader(file)]
    best = {}
    for network, seconds in rows:
        best[network] = min(seconds, best.get(network, seconds))
    rows *= 20  # an hour and a half
    return np.cumsum(
        [(0, 0), *((seconds, best[network]) for network, seconds in rows)], axis=0
    ).T.copy()


class BusyDevice(SimulatedDevice):
    """`is_busy` switches the recording on and off, and `clock_factor` slows every run."""

    setup = replace(SimulatedDevice.setup, cores=2)

    def __init__(self, recording):
        super().__init__()
        self._passed_s, self._done_s = _recording(recording)
        self.is_busy, self.clock_factor = True, 1.0

    def run_ms(self, best_ms):
        """The times of pieces of work, one straight after the other."""
        times_ms = np.array(best_ms) * self.clock_factor
        if self.is_busy:
            done_s = np.interp(self.now, self._passed_s, self._done_s) + times_ms.cumsum() / 1000
            ends_s = np.interp(done_s, self._done_s, self._passed_s)
            times_ms = np.diff(ends_s, prepend=self.now) * 1000
        self.now += times_ms.sum() / 1000
        return times_ms

    def time(self, model, effort, timeout_s):
        before = self._wait_for_calm(effort)
        return Visit(
            self._burst(self._alone_ms(model.graph), effort), (), (before, self._reading())
        )

    def time_loop(self, model, setting, effort, timeout_s):
        ms = self._alone_ms(model.graph) * (NEIGHBOUR_COST if setting.neighbours else 1)
        self.run_ms([ms])
        runs = self._burst(ms, effort)
        return Visit(
            runs,
            reference_ms=(self._reading(),),
            mean_ms=float(np.mean(runs)),
            neighbours=len(setting.neighbours) or None,
        )

    def trace(self, model, effort, timeout_s):
        self.now += 0.05
        kernels, times_ms = zip(*executed(model.graph), strict=True)
        before = self._wait_for_calm(effort)
        runs = np.array([self.run_ms(np.add(times_ms, TRACING_MS)) for _ in range(effort.runs)])
        timed = [
            replace(x, samples_ms=tuple(ms)) for x, ms in zip(kernels, runs.T.tolist(), strict=True)
        ]
        after = self._reading()
        whole_ms = self.run_ms([self._alone_ms(model.graph)])
        return Visit(tuple(whole_ms.tolist()), tuple(timed), (before, after))

    def _burst(self, ms, effort):
        count = min(max(effort.runs, round(effort.seconds * 1000 / ms / 1.5)), _MOST_RUNS)
        end = self.now + effort.seconds
        runs = tuple(self.run_ms([ms] * count).tolist())
        self.now = max(self.now, end)
        return runs

    def _reading(self):
        return 0.05 * float(self.run_ms([_READING_S * 1000])[0]) / (_READING_S * 1000)

    def _wait_for_calm(self, effort):
        end = self.now + effort.patience_s
        while (reading := self._reading()) > 0.05 * CALM_RATIO and self.now < end:
            self.now += 0.005
        return reading
