"""The rounds in which timing probes are run, and when their times count as evidence."""

from collections.abc import Callable, Sequence

from latpred.graph.structure import Graph
from latpred.profiler.probes.graphs import declared

Rounds = Sequence[Sequence[float]]
# For each group of graphs, their milliseconds in each round. A round times a group's graphs back
# to back, so that they share its noise. A group that could not be timed has no rounds.
TimeGroups = Callable[[Sequence[Sequence[Graph]]], Sequence[Rounds]]


def passing_times(rounds: Rounds, test: Callable[[Sequence[float]], bool]) -> list[float] | None:
    """The microseconds that one copy adds to the group's first graph, for each other graph.

    None unless the least times over all rounds pass the test, and so do most rounds alone.
    """
    if 2 * sum(test(_added_us(times)) for times in rounds) <= len(rounds):
        return None
    least = _added_us([min(times) for times in zip(*rounds, strict=True)])
    return least if test(least) else None


def _added_us(times_ms: Sequence[float]) -> list[float]:
    repeats = declared()["timing"]["repeats"]
    return [(time - times_ms[0]) * 1000 / repeats for time in times_ms[1:]]
