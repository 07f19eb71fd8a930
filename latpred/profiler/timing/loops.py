"""The statistics of plain timing loops, and how far each can be trusted."""

from collections.abc import Sequence

import numpy as np

from latpred.device.runner import Visit
from latpred.predictors.statistic import Interval, Statistic

_RESAMPLES = 200
_MOST_BLOCKS = 20


def loop_statistics(visits: Sequence[Visit]) -> dict[Statistic, float]:
    """As if the visits were one loop. One that waited for calm counts towards the best alone."""
    loops = [visit for visit in visits if visit.mean_ms is not None]
    runs = np.concatenate([visit.whole_ms for visit in visits])
    found: dict[Statistic, float] = {"best": float(runs.min())}
    if loops:
        counts = [len(visit.whole_ms) for visit in loops]
        found["mean"] = float(np.average([visit.loop_mean_ms for visit in loops], weights=counts))
    if loops and not any(visit.summarised for visit in loops):
        found["p90"] = float(np.quantile(np.concatenate([x.whole_ms for x in loops]), 0.9))
    return found


def loop_intervals(rounds: Sequence[Sequence[Visit]]) -> dict[Statistic, Interval]:
    """90% intervals, by a bootstrap of blocks of rounds: runs close in time share their noise."""
    places = np.array_split(np.arange(len(rounds)), min(len(rounds), _MOST_BLOCKS))
    blocks = [[visit for place in block for visit in rounds[place]] for block in places]
    draws = np.random.default_rng(0).integers(len(blocks), size=(_RESAMPLES, len(blocks)))
    resampled = [loop_statistics([x for index in draw for x in blocks[index]]) for draw in draws]
    intervals = {}
    for statistic, ms in loop_statistics([visit for block in blocks for visit in block]).items():
        low, high = np.quantile([x[statistic] for x in resampled], (0.05, 0.95)).tolist()
        # No resample can be faster than the fastest run, so that spread is mirrored.
        low = ms**2 / high if statistic == "best" else low
        intervals[statistic] = min(low, ms), max(high, ms)
    return intervals
