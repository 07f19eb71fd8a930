"""How far the predictions may be wrong about the difference between two placements."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from math import hypot, log

import numpy as np

from latpred.graph.structure import Array
from latpred.placement.building import BuiltProblem
from latpred.placement.cost import Cost, cost_of
from latpred.placement.problem import Objective, Placement, Problem

_DRAWS = 4000
_DEVIATIONS = 1.645  # that hold 90% of a normal distribution
# Standard deviations: of one unit's time; of a part of the model, whose kernels are alike and err
# alike; and of what a stage costs in caches and hand-overs, as a share of the whole plan's value.
_UNIT_ERROR, _PART_ERROR, _STAGE_ERROR = 0.2, 0.05, 0.03


@dataclass(frozen=True)
class HostError:
    """Of a host whose times are predicted. Hosts with one `basis` err alike."""

    basis: str
    factor: float = 1.0  # the 90% interval of a whole model's time, either way


HostErrors = Mapping[str, HostError]  # a host that is left out has exact times


def errors_of(built: BuiltProblem) -> dict[str, HostError]:
    return {host: HostError(built.bases[host], x) for host, x in built.uncertainties.items()}


def sampled_ratios(
    problem: Problem, errors: HostErrors, objective: Objective, first: Placement, second: Placement
) -> Array:
    """The first's value over the second's. Each draw of the errors is applied to both."""
    random = np.random.default_rng(0)

    @cache
    def draw(*what: object) -> Array:
        return random.standard_normal(_DRAWS)

    # Units that have the same two hosts are one part, so a long model takes few draws.
    parts = defaultdict(list)
    for unit in problem.units:
        parts[first[unit.name], second[unit.name]].append(unit)
    costs = cost_of(problem, first, objective), cost_of(problem, second, objective)
    least = min(cost.value(objective) for cost in costs)
    is_predicted = any(cost.host_ms.keys() & errors.keys() for cost in costs)
    stage_error = is_predicted * _STAGE_ERROR * draw("a stage")

    def values(side: int, placement: Placement) -> Array:
        extra_ms: dict[str, Array] = defaultdict(partial(np.zeros, _DRAWS))
        for hosts, units in parts.items():
            host = hosts[side]
            times_ms = [unit.ms[host] for unit in units]
            if (error := errors.get(host)) and (ms := sum(times_ms)):
                own = hypot(_UNIT_ERROR * hypot(*times_ms) / ms, _PART_ERROR)
                whole = log(error.factor) / _DEVIATIONS
                extra_ms[host] += ms * np.expm1(
                    whole * draw(error.basis) + own * draw(error.basis, hosts)
                )
        stages = Counter(host for host, _ in groupby(placement[x.name] for x in problem.units))
        stage_errors = {host: count * least * stage_error for host, count in stages.items()}
        for host in stages.keys() & errors.keys():
            extra_ms[host] += (stages[host] - 1) * problem.cut_ms.get(host, 0) * draw("a stage")
        drawn = _values(problem, costs[side], objective, extra_ms, stage_errors)
        return np.asarray(drawn.clip(costs[side].value(objective) / 1000))

    return np.asarray(values(0, first) / values(1, second))


def _values(
    problem: Problem,
    cost: Cost,
    objective: Objective,
    extra_ms: Mapping[str, Array],
    stage_errors: Mapping[str, Array],
) -> Array:
    zero = np.zeros(_DRAWS)
    if objective == "throughput":
        loads = [
            ms + extra_ms.get(host, zero) + stage_errors.get(host, zero)
            for host, ms in cost.busy_ms.items()
        ]
        return np.asarray(np.max(loads, axis=0).clip(max(cost.link_ms.values(), default=0)))
    rates = {x: problem.power_mw.get(x, 0) / 1000 if objective == "energy" else 1 for x in extra_ms}
    extras = [*(rates[host] * ms for host, ms in extra_ms.items()), *stage_errors.values()]
    return np.asarray(cost.value(objective) + sum(extras, zero))
