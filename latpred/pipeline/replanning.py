"""Placements for the hosts that are left, and the steps by which a cold server takes over."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from latpred.errors import ClusterError
from latpred.placement.cost import cost_of
from latpred.placement.planner import Goal
from latpred.placement.problem import Objective, Placement, Problem
from latpred.placement.solvers.choice import attempt
from latpred.placement.upload_order import upload_order

Held = Mapping[str, set[str]]  # the weights on each host
_SEARCH_S = 0.5
_SHORT_UPLOAD_S = 0.5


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
