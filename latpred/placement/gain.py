"""What a plan gains over the best single host, and how sure that is."""

from dataclasses import dataclass
from math import log

import numpy as np

from latpred.graph.structure import Array
from latpred.placement.building import BuiltProblem
from latpred.placement.cost import Cost, cost_of
from latpred.placement.problem import Objective, Problem

_DRAWS = 4000
_DEVIATIONS = 1.645  # that hold 90% of a normal distribution


@dataclass(frozen=True)
class Gain:
    """`factor` is the host's value over the plan's. The rest needs predicted times."""

    host: str
    value: float
    factor: float | None  # None if the plan costs nothing at all
    interval: tuple[float, float] | None = None
    probability: float | None = None  # that the plan is the better one


def single_hosts(problem: Problem) -> dict[str, Cost]:
    """Those that can run it all, the source first."""
    costs = {
        host: cost_of(problem, {unit.name: host for unit in problem.units})
        for host in sorted(problem.hosts, key=problem.source.__ne__)
    }
    return {host: cost for host, cost in costs.items() if not cost.fault}


def gain_of(built: BuiltProblem, cost: Cost, objective: Objective) -> Gain | None:
    """The interval comes from sampling each host's prediction error. Link speeds are exact."""
    if not (alone := single_hosts(built.problem)):
        return None
    host = min(alone, key=lambda name: alone[name].value(objective))
    value, own = alone[host].value(objective), cost.value(objective)
    if not own or not built.uncertainties.keys() & {host, *cost.host_ms} or cost == alone[host]:
        return Gain(host, value, value / own if own else None if value else 1.0)
    random = np.random.default_rng(0)
    draws = {basis: random.standard_normal(_DRAWS) for basis in built.bases.values()}
    slowdowns = {
        name: np.exp(draws[basis] * log(built.uncertainties.get(name, 1)) / _DEVIATIONS)
        for name, basis in built.bases.items()
    }
    single, split = (_values(built.problem, x, objective, slowdowns) for x in (alone[host], cost))
    low, high = np.quantile(single / split, (0.05, 0.95)).tolist()
    return Gain(host, value, value / own, (low, high), float((single > split).mean()))


def _values(
    problem: Problem, cost: Cost, objective: Objective, slowdowns: dict[str, Array]
) -> Array:
    if objective == "throughput":
        loads = np.array([ms * slowdowns[host] for host, ms in cost.busy_ms.items()])
        return np.asarray(loads.max(axis=0).clip(max(cost.link_ms.values(), default=0)))
    loads = np.array([ms * slowdowns[host] for host, ms in cost.host_ms.items()])
    is_energy = objective == "energy"
    rates = np.array([problem.power_mw.get(x, 0) / 1000 if is_energy else 1 for x in cost.host_ms])
    return np.asarray(cost.value(objective) + rates @ loads - rates @ list(cost.host_ms.values()))
