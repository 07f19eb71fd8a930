"""Times runs, starting them at a moment when the core is undisturbed."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

_MAX_RUNS = 200
# A neighbour on the same physical core slows the reference loop by a third or more.
CALM_RATIO = 1.25


def time_runs(run: Callable[[], object], least_runs: int, least_seconds: float) -> list[float]:
    """Milliseconds for each run."""
    samples: list[float] = []
    end = time.perf_counter() + least_seconds
    while len(samples) < least_runs or (time.perf_counter() < end and len(samples) < _MAX_RUNS):
        start = time.perf_counter_ns()
        run()
        samples.append((time.perf_counter_ns() - start) / 1e6)
    return samples


def time_throughout(
    run: Callable[[], object], least_runs: int, seconds: float
) -> tuple[float, list[float]]:
    """The mean of all runs that fit the time, however many, and an even selection of them."""
    end = time.perf_counter() + seconds
    samples = time_runs(run, least_runs, seconds)
    while (left_s := end - time.perf_counter()) > 0:
        samples += time_runs(run, 1, left_s)
    return sum(samples) / len(samples), samples[:: -(-len(samples) // _MAX_RUNS)]


def _reference_loop() -> None:
    total = 0
    for number in range(2000):
        total ^= number & 127


def _reading_ms() -> float:
    return sorted(time_runs(_reference_loop, 5, 0))[2]


class Stopwatch:
    """Watches a fixed loop, whose time shows when something else is using the core."""

    def __init__(self, threads: int) -> None:
        """Learn the reference loop's undisturbed time."""
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_setaffinity") else []
        self._allowed = cores
        self._cores = itertools.cycle(cores) if cores and threads == 1 else None
        # Where the threads fill the machine, any disturbed core holds up the others.
        self._shared = cores if threads > 1 and threads >= len(cores) else []
        self._best_ms = float("inf")
        for _ in range(40):
            self._change_core()
            self.reference_ms()

    def free_cores(self) -> None:
        """For work that is not timed, which several agents would otherwise do on one core."""
        if self._allowed:
            os.sched_setaffinity(0, self._allowed)

    def reference_ms(self) -> float:
        readings = []
        for core in self._shared:
            os.sched_setaffinity(0, {core})
            readings.append(_reading_ms())
        if self._shared:
            os.sched_setaffinity(0, self._shared)
        reading = max(readings or [_reading_ms()])
        # The best reading fades, so that a lasting slowdown is not waited for again and again.
        self._best_ms = min(self._best_ms * 1.00002, reading)
        return reading

    def time_calmly(
        self,
        run: Callable[[], object],
        runs: int,
        seconds: float,
        patience_s: float,
        around_burst: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> tuple[list[float], list[float]]:
        """Time bursts of runs until one begins and ends calm, or patience runs out.

        Gives every run's time, and the loop's time before and after the last burst.
        """
        end = time.perf_counter() + patience_s
        samples: list[float] = []
        while True:
            before = self.reference_ms()
            if self._is_calm(before) or time.perf_counter() >= end:
                with around_burst():
                    samples += time_runs(run, runs, seconds)
                after = self.reference_ms()
                if self._is_calm(after) or time.perf_counter() >= end:
                    return samples, [before, after]
            self._change_core()

    def _is_calm(self, reference_ms: float) -> bool:
        return reference_ms <= CALM_RATIO * self._best_ms

    def _change_core(self) -> None:
        if self._cores is not None:
            os.sched_setaffinity(0, {next(self._cores)})
