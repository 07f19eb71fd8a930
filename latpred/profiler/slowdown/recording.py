"""The stored loops of the reference networks, and what they say of other networks' best times."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

from latpred.device.runner import Visit
from latpred.graph.structure import Array
from latpred.predictors.statistic import Statistic
from latpred.profiler.timing.loops import loop_statistics
from latpred.profiler.timing.store import Role, Store

# Unlike the minimum, a quantile is the same after half a minute and after ten. The fastest of
# fifty runs lies near the first one. In a busy spell, only the second is still undisturbed.
_USUAL_QUANTILE, _RARE_QUANTILE, _MOST_ABOVE_RARE = 0.02, 0.005, 1.03
_REPLICATES = 8


@dataclass(frozen=True)
class Loop:
    network: str
    time_s: float
    visit: Visit


def stored_loops(store: Store, role: Role = Role.REFERENCE, since: int = 0) -> list[Loop]:
    """Oldest first, from after the visit `since`."""
    loops = [
        Loop(count.name, time_s, visit)
        for count in store.tallies(role)
        for time_s, visit in store.timed_visits(role, count.name, since)
    ]
    return sorted(loops, key=lambda loop: loop.time_s)


def statistics_of(loops: Iterable[Loop]) -> dict[str, dict[Statistic, float]]:
    """Each network's milliseconds, with no busy neighbour."""
    visits = defaultdict(list)
    for loop in loops:
        if not loop.visit.neighbours:
            visits[loop.network].append(loop.visit)
    return {name: {**loop_statistics(x), "best": _best_ms(x)} for name, x in visits.items()}


def _best_ms(visits: Sequence[Visit]) -> float:
    runs = np.concatenate([visit.whole_ms for visit in visits])
    usual, rare = np.quantile(runs, (_USUAL_QUANTILE, _RARE_QUANTILE))
    return float(usual if usual <= _MOST_ABOVE_RARE * rare else rare)


def longer_runs(visit: Visit, run_ms: float) -> Array:
    """The mean of each stretch of consecutive runs that lasts about `run_ms`.

    A network that takes so long would have met the same disturbances in one run.
    """
    samples = np.array(visit.whole_ms)
    count = min(max(round(run_ms / samples.min()), 1), len(samples))
    means: Array = samples[: len(samples) // count * count].reshape(-1, count).mean(axis=1)
    return means


class MinimumBias:
    """How far the least of a network's timed runs is expected to lie above its best time.

    A long network rarely meets a calm moment, and the short reference networks often do. So
    their loops from the same moments stand in for its visits, cut into runs of its length.
    """

    def __init__(self, loops: Sequence[Loop], best_ms: Mapping[str, float]) -> None:
        self._loops = [x for x in loops if not (x.visit.neighbours or x.visit.summarised)]
        self._best_ms = best_ms

    def factor(self, times_s: Sequence[float], visits: Sequence[Visit]) -> float:
        run_ms = min(min(visit.whole_ms) for visit in visits)
        lengths = sorted(self._best_ms[name] for name in {x.network for x in self._loops})
        if not lengths:
            return 1.0
        longest_ms = max(2 * run_ms, lengths[:3][-1])
        usable = [x for x in self._loops if self._best_ms[x.network] <= longest_ms]
        moments = np.array([loop.time_s for loop in usable])
        least = np.full(min(_REPLICATES, len(usable)), np.inf)
        for time_s, visit in zip(times_s, visits, strict=True):
            for replicate, index in enumerate(np.argsort(abs(moments - time_s))[: len(least)]):
                loop = usable[index]
                runs = longer_runs(loop.visit, run_ms)[: len(visit.whole_ms)]
                least[replicate] = min(least[replicate], runs.min() / self._best_ms[loop.network])
        return geometric_mean(least.tolist())
