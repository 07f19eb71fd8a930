"""Varies one thing about a problem, and finds where the best plan changes."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from math import sqrt
from typing import Any

import numpy as np

from latpred.errors import ClusterError
from latpred.placement.building import BuiltProblem
from latpred.placement.cost import single_hosts
from latpred.placement.encodings import with_coding_times
from latpred.placement.host_times import LoadReader
from latpred.placement.io.tables import HostNames
from latpred.placement.plan import as_data
from latpred.placement.planner import Goal
from latpred.placement.problem import Problem
from latpred.placement.request import PartitionRequest
from latpred.placement.restrictions import restricted
from latpred.placement.simplicity import SEARCH_SHARE, errors_to_weigh, simplest
from latpred.placement.solvers.choice import attempt
from latpred.predictors.statistic import Statistic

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
    simplified: bool = False  # whether a better plan with more cuts was within the doubt
    encodings: Mapping[str, str] = field(default_factory=dict)  # of the tensors not sent raw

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
    """How the best plan changes as one thing varies.

    Args:
        model: The model's name, or None for a problem file.
        objective: `latency`, `throughput` or `energy`.
        vary: `bandwidth`, `speed`, `hosts` or `cuts`.
        host: The host that was varied, or None if all were.
        hosts: The source of each host's times.
        points: The best plan's cost and route at each value.
        break_even: The values at which the best choice changes between a host and a split.
        acceleration: The ranges in which a split beats every single host.
        warnings: The warnings of the predictions.
        statistic: Which predicted times it rests on, as in a `Plan`.
        other_statistics: The hosts with another, as in a `Plan`.
        context_tokens: A language model's context. The values are then those of one token.
    """

    model: str | None
    objective: str
    vary: str
    host: str | None
    hosts: Mapping[str, str]
    points: tuple[Point, ...]
    break_even: tuple[BreakEven, ...]
    acceleration: tuple[tuple[float, float], ...]
    warnings: tuple[str, ...]
    statistic: Statistic | None = None
    other_statistics: Mapping[str, Statistic] = field(default_factory=dict)
    context_tokens: int | None = None

    def to_dict(self) -> dict[str, Any]:
        """What `latpred sweep --json` prints."""
        points = [{**vars(point), "gain": point.gain} for point in self.points]
        return dict(as_data({**vars(self), "points": points}))


def sweep_request(
    request: PartitionRequest,
    goal: Goal,
    vary: str,
    values: Sequence[float] | None,
    host: str | None,
    read_load: LoadReader,
) -> Sweep:
    """Build the request's problem, and solve it at each value."""
    if vary == "bandwidth" and request.server and not request.link:
        request = replace(request, link="1mbps")  # each point sets its own rate
    built = request.build(read_load)
    goal.check_for(built)
    if host is not None:
        host = HostNames(built.problem.hosts).find(host, "--host")
    elif vary == "speed":
        host = built.problem.source
    return _sweep(built, goal, vary, values or _usual_values(vary, built.problem), host)


def _usual_values(vary: str, problem: Problem) -> Sequence[float]:
    if vary in WHOLE:
        fewest = len({problem.source, problem.sink}) if vary == "hosts" else 0
        return range(fewest, max(len(problem.hosts), 6) + (vary == "hosts"))
    ends = (0.1, 10_000, 16) if vary == "bandwidth" else (0.01, 100, 13)
    return [float(f"{value:.2g}") for value in np.geomspace(*ends)]


def _sweep(
    built: BuiltProblem, goal: Goal, vary: str, values: Sequence[float], host: str | None
) -> Sweep:
    if goal.objective == "energy" and not built.problem.has_power:
        goal.search(built.problem)  # for its error

    def point(at: float) -> Point:
        problem = _VARIATIONS[vary](built.problem, at, host)
        if built.raw:  # a copy of the source is another host
            problem = restricted(problem, raw=built.raw)
        max_cuts = int(at) if vary == "cuts" else goal.max_cuts
        # A sweep of the cuts is there to show what each one gains, however little.
        known = {} if vary == "cuts" else errors_to_weigh(built, goal.solver)
        like = {x: x if x in built.bases else x.rpartition(" (copy ")[0] for x in problem.hosts}
        errors = {x: known[original] for x, original in like.items() if original in known}
        end, seconds = (
            time.monotonic() + goal.seconds,
            goal.seconds * (SEARCH_SHARE if errors else 1),
        )
        best = attempt(problem, goal.objective, max_cuts, seconds, goal.solver)
        search, forgone = simplest(best, errors, end)
        route = tuple(problem.hosts[index] for index, _ in groupby(search.best))
        alone = {
            name: x.value(goal.objective)
            for name, x in single_hosts(problem, goal.objective).items()
        }
        value, is_best = search.value if route else None, best.is_proven and not forgone
        return Point(at, value, route, is_best, alone, bool(forgone), search.encodings)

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
        statistic=built.statistic,
        other_statistics=built.other_statistics,
        context_tokens=built.conversation.context_tokens if built.conversation else None,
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
    encodings = with_coding_times(problem.encodings, scaled)
    return replace(problem, units=units, cut_ms=scaled(problem.cut_ms), encodings=encodings)


def _with_hosts(problem: Problem, count: float, host: str | None) -> Problem:
    """The source and the sink, the others in order, then copies, each on a machine of its own."""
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
        end_rooms={x: problem.end_rooms[y] for x, y in like.items() if y in problem.end_rooms},
        links=links,
        units=tuple(replace(unit, ms=spread(unit.ms)) for unit in problem.units),
        power_mw=spread(problem.power_mw),
        cut_ms=spread(problem.cut_ms),
        shared_slowdown=spread(problem.shared_slowdown),
        encodings=with_coding_times(problem.encodings, spread),
    )


_VARIATIONS: dict[str, Callable[[Problem, float, str | None], Problem]] = {
    "bandwidth": _with_bandwidth,
    "speed": _with_speed,
    "hosts": _with_hosts,
    "cuts": lambda problem, cuts, host: problem,
}
