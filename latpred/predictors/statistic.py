"""The three numbers that a latency is."""

from typing import Literal, get_args

from latpred.quantities import one_of

# The undisturbed time, and the mean and 90th percentile of a plain timing loop.
Statistic = Literal["best", "mean", "p90"]
STATISTICS: tuple[Statistic, ...] = get_args(Statistic)
STATISTIC_NAMES = {"best": "best time", "mean": "mean", "p90": "90th percentile"}
BUSY_SLOWDOWN = 1.15  # the mean over the best, from which a device is called busy

Interval = tuple[float, float]


def parse_statistic(given: str | None, under_load: bool = False) -> Statistic:
    """Under load the default is the mean, because waiting for the core is what is asked about."""
    if given is None:
        return "mean" if under_load else "best"
    return one_of(given, STATISTICS, "statistic")


def known_statistics(*times_ms: float | None) -> dict[Statistic, float]:
    """By name, from a time or None for each of `STATISTICS`."""
    return {name: ms for name, ms in zip(STATISTICS, times_ms, strict=True) if ms is not None}
