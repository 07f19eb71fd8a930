"""Varies one thing about a problem, and finds where the best plan changes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from math import sqrt
from typing import Any

from latpred.errors import ClusterError
from latpred.placement.building import BuiltProblem
from latpred.placement.gain import single_hosts
from latpred.placement.plan import as_data
from latpred.placement.planner import Goal
from latpred.placement.problem import Problem
from latpred.placement.solvers.choice import attempt

UNITS = {
    "bandwidth": "Mbit/s",
    "speed": "times the speed",
    "hosts": "hosts",
    "cuts": "cuts at most",
}
WHOLE = ("hosts", "cuts")
_BISECTIONS = 7


@dataclass(frozen=True)
class Point:
    at: float
    value: float | None  # the best plan's latency, period or energy; None if there is no plan
    route: tuple[str, ...]  # its stages' hosts
    optimal: bool
    alone: Mapping[str, float]  # the value of each host that can run it all

    @property
    def verdict(self) -> str:
        if len(self.route) > 1:
            return "a split"
        return f"all on {self.route[0]}" if self.route else "no plan"

    @property
    def gain(self) -> float | None:
        return min(self.alone.values()) / self.value if self.alone and self.value else None


@dataclass(frozen=True)
class BreakEven:
    at: float
    below: str
    above: str


@dataclass(frozen=True)
class Sweep:
    model: str | None
    objective: str
    vary: str
    host: str | None  # the one that was varied, if not all were
    hosts: Mapping[str, str]
    points: tuple[Point, ...]
    break_even: tuple[BreakEven, ...]
    acceleration: tuple[tuple[float, float], ...]  # the stretches in which a split is best
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        points = [{**vars(point), "gain": point.gain} for point in self.points]
        return dict(as_data({**vars(self), "points": points}))


def run_sweep(
    built: BuiltProblem, goal: Goal, vary: str, values: Sequence[float], host: str | None
) -> Sweep:
    """`host` is the one whose speed or links vary, or which is copied to make more."""
    if goal.objective == "energy" and not built.problem.has_power:
        goal.search(built.problem)  # for its error

    def point(at: float) -> Point:
        problem = _VARIATIONS[vary](built.problem, at, host)
        max_cuts = int(at) if vary == "cuts" else goal.max_cuts
        search = attempt(problem, goal.objective, max_cuts, goal.seconds, goal.solver)
        route = tuple(problem.hosts[index] for index, _ in groupby(search.best))
        alone = {name: x.value(goal.objective) for name, x in single_hosts(problem).items()}
        return Point(at, search.value if route else None, route, search.is_proven, alone)

    def changes(low: Point, high: Point, halvings: int) -> list[BreakEven]:
        if low.verdict == high.verdict:
            return []
        if vary in WHOLE:
            return [BreakEven(high.at, low.verdict, high.verdict)]
        if not halvings:
            return [BreakEven(sqrt(low.at * high.at), low.verdict, high.verdict)]
        middle = point(sqrt(low.at * high.at))
        return changes(low, middle, halvings - 1) + changes(middle, high, halvings - 1)

    points = [point(at) for at in sorted(set(values))]
    turns = [turn for pair in pairwise(points) for turn in changes(*pair, _BISECTIONS)]
    edges = [points[0].at, *(turn.at for turn in turns), points[-1].at]
    verdicts = [points[0].verdict, *(turn.above for turn in turns)]
    return Sweep(
        model=built.model.name if built.model else None,
        objective=goal.objective,
        vary=vary,
        host=host,
        hosts=built.bases,
        points=tuple(points),
        break_even=tuple(turns),
        acceleration=tuple(
            x for x, y in zip(pairwise(edges), verdicts, strict=True) if y == "a split"
        ),
        warnings=built.warnings,
    )


def _with_bandwidth(problem: Problem, mbps: float, host: str | None) -> Problem:
    links = {
        route: replace(link, mbps=mbps) if host in (None, *route) else link
        for route, link in problem.links.items()
    }
    return replace(problem, links=links)


def _with_speed(problem: Problem, factor: float, host: str | None) -> Problem:
    def scaled(times_ms: Mapping[str, float]) -> dict[str, float]:
        return {name: ms / factor if host in (None, name) else ms for name, ms in times_ms.items()}

    units = tuple(replace(unit, ms=scaled(unit.ms)) for unit in problem.units)
    return replace(problem, units=units, cut_ms=scaled(problem.cut_ms))


def _with_hosts(problem: Problem, count: float, host: str | None) -> Problem:
    """The source and the sink, then the others in order, then copies of one."""
    names = list(dict.fromkeys((problem.source, problem.sink, *problem.hosts)))
    if count < len({problem.source, problem.sink}):
        raise ClusterError("The source and the sink are two hosts already. Start from 2.")
    like = {name: name for name in names[: int(count)]}
    copied = host or names[-1]
    like |= {f"{copied} (copy {n})": copied for n in range(1, int(count) - len(like) + 1)}
    among_copies = next((link for route, link in problem.links.items() if copied in route), None)

    def spread(values: Mapping[str, float]) -> dict[str, float]:
        return {name: values[original] for name, original in like.items() if original in values}

    links = {
        (a, b): link
        for a in like
        for b in like
        if a != b
        if (link := among_copies if like[a] == like[b] else problem.links.get((like[a], like[b])))
    }
    return replace(
        problem,
        memory_bytes=spread(problem.memory_bytes),
        links=links,
        units=tuple(replace(unit, ms=spread(unit.ms)) for unit in problem.units),
        power_mw=spread(problem.power_mw),
        cut_ms=spread(problem.cut_ms),
    )


_VARIATIONS: dict[str, Callable[[Problem, float, str | None], Problem]] = {
    "bandwidth": _with_bandwidth,
    "speed": _with_speed,
    "hosts": _with_hosts,
    "cuts": lambda problem, cuts, host: problem,
}
