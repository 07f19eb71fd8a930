"""Chooses a running pipeline's next placement, and the steps by which a cold server takes over."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from latpred.errors import ClusterError
from latpred.pipeline.conditions import ObservedConditions
from latpred.placement.cost import cost_of
from latpred.placement.planner import Goal
from latpred.placement.problem import Objective, Placement, Problem
from latpred.placement.solvers.choice import attempt
from latpred.placement.upload_order import upload_order

Held = Mapping[str, set[str]]  # the weights on each host
_SEARCH_S = 0.5
_SHORT_UPLOAD_S = 0.5
_LEAST_GAIN, _HORIZON_S = 0.05, 30
_HEADROOM = 0.9


class Replanner:
    """`problem` gives the problem on the hosts that are there, as the conditions are now."""

    def __init__(
        self, goal: Goal, conditions: ObservedConditions, problem: Callable[[], Problem]
    ) -> None:
        """Begin as the first placement is deployed."""
        self._goal, self._conditions, self._problem = goal, conditions, problem
        self._began = time.monotonic()

    def best(self) -> Placement | None:
        """The placement to take if the present one cannot go on."""
        return self._best(self._problem())[0]

    def adapt(
        self, changes: Sequence[str], present: Placement, held: Held
    ) -> tuple[list[Placement], str] | None:
        """Call it on every turn. It gives the steps to a better placement, and the reason."""
        steps = self.reconsider(present, held) if changes else []
        return (steps, " and ".join(changes)) if steps else None

    def reconsider(self, present: Placement, held: Held) -> list[Placement]:
        """After a change that is no noise: the steps to a placement that repays the switch."""
        problem = self._problem()
        placement, objective = self._best(problem)
        if placement is None:
            return []
        now, then = cost_of(problem, present), cost_of(problem, placement)
        gain = 1 - then.value(objective) / max(now.value(objective), 1e-9)
        # An upload takes from the frames only as far as they use its link.
        lost_s = now.latency_ms / 1000 + sum(
            seconds * now.link_ms.get((problem.source, host), 0) / max(now.period_ms, 1e-9)
            for host, seconds in upload_s(problem, placement, held).items()
        )
        horizon_s = _HORIZON_S + time.monotonic() - self._began
        falls_behind = not self._keeps_up(now.period_ms) and self._keeps_up(then.period_ms)
        if not falls_behind and (gain <= _LEAST_GAIN or gain * horizon_s <= lost_s):
            return []
        goal = replace(self._goal, objective=objective)
        *steps, final = steps_towards(problem, placement, held, goal)
        least = (1 - _LEAST_GAIN) * now.value(objective)
        return [*(x for x in steps if cost_of(problem, x).value(objective) < least), final]

    def _best(self, problem: Problem) -> tuple[Placement | None, Objective]:
        """As in DADS: the goal's own plan while it keeps up, or else the fastest."""
        objective, max_cuts = self._goal.objective, self._goal.max_cuts
        placement = best_placement(problem, objective, max_cuts)
        period_ms = cost_of(problem, placement).period_ms if placement else 0
        if objective != "throughput" and not self._keeps_up(period_ms / _HEADROOM):
            return best_placement(problem, "throughput", max_cuts), "throughput"
        return placement, objective

    def _keeps_up(self, period_ms: float) -> bool:
        return period_ms * (self._conditions.frame_rate or 0) <= 1000


def among(problem: Problem, present: Collection[str], able: Collection[str]) -> Problem:
    """The problem on the hosts that are left."""
    units = (
        replace(unit, ms={x: ms for x, ms in unit.ms.items() if x in present and x in able})
        for unit in problem.units
    )
    return replace(
        problem,
        memory_bytes={host: x for host, x in problem.memory_bytes.items() if host in present},
        links={route: x for route, x in problem.links.items() if set(route) <= set(present)},
        units=tuple(units),
    )


def best_placement(
    problem: Problem, objective: Objective, max_cuts: int | None
) -> Placement | None:
    """The best placement that a short search finds, if any."""
    search = attempt(problem, objective, max_cuts, _SEARCH_S, "auto")
    return search.placement_of(search.best) if search.best else None


def weights_by_host(problem: Problem, placement: Placement) -> dict[str, dict[str, int]]:
    """The size of each weight that each host needs."""
    needed: dict[str, dict[str, int]] = {}
    for unit in problem.units:
        needed.setdefault(placement[unit.name], {}).update(unit.weights)
    return needed


def upload_s(problem: Problem, placement: Placement, held: Held) -> dict[str, float]:
    """By host, as if the weights came from the source."""
    return {
        host: link.busy_ms(sum(n for x, n in weights.items() if x not in held.get(host, ()))) / 1000
        for host, weights in weights_by_host(problem, placement).items()
        if (link := problem.links.get((problem.source, host)))
    }


def steps_towards(problem: Problem, final: Placement, held: Held, goal: Goal) -> list[Placement]:
    """The best placement after each piece of IONN's order, as long as each is better."""
    if sum(upload_s(problem, final, held).values()) < _SHORT_UPLOAD_S:
        return [final]
    try:
        pieces = upload_order(problem, final, goal.max_cuts, 2 * _SEARCH_S, held)
    except ClusterError:  # a host has no link from the source
        return [final]
    weights = {unit.name: unit.weights for unit in problem.units}
    there = {host: set(held.get(host, ())) for host in problem.hosts}
    there[problem.source].update(*weights.values())
    steps: list[tuple[float, Placement]] = []
    for piece in pieces[:-1]:
        if piece.host:
            there[piece.host].update(*(weights[unit] for unit in piece.units))
        units = (
            replace(
                x, ms={host: ms for host, ms in x.ms.items() if there[host] >= x.weights.keys()}
            )
            for x in problem.units
        )
        partial = replace(problem, units=tuple(units))
        if placement := best_placement(partial, goal.objective, goal.max_cuts):
            value = cost_of(problem, placement).value(goal.objective)
            if placement != final and (not steps or value < 0.95 * steps[-1][0]):
                steps.append((value, placement))
    return [*(placement for _, placement in steps), final]
