"""What a plan gains over the best single host, and how sure that is."""

from dataclasses import dataclass

import numpy as np

from latpred.placement.building import BuiltProblem
from latpred.placement.cost import Cost, single_hosts
from latpred.placement.doubt import errors_of, sampled_ratios
from latpred.placement.problem import Objective, Placement


@dataclass(frozen=True)
class Gain:
    """`factor` is the host's value over the plan's. The rest needs predicted times."""

    host: str
    value: float
    factor: float | None  # None if the plan costs nothing at all
    interval: tuple[float, float] | None = None
    probability: float | None = None  # that the plan is the better one


def gain_of(
    built: BuiltProblem, placement: Placement, cost: Cost, objective: Objective
) -> Gain | None:
    """The interval comes from sampling the predictions' errors. Link speeds are exact."""
    if not (alone := single_hosts(built.problem, objective)):
        return None
    host = min(alone, key=lambda name: alone[name].value(objective))
    value, own = alone[host].value(objective), cost.value(objective)
    is_predicted = built.uncertainties.keys() & {host, *cost.host_ms}
    if not own or not value or not is_predicted or cost.host_ms.keys() == {host}:
        return Gain(host, value, value / own if own else None if value else 1.0)
    single = dict.fromkeys(placement, host)
    ratios = sampled_ratios(built.problem, errors_of(built), objective, single, placement)
    low, high = np.quantile(ratios, (0.05, 0.95)).tolist()
    return Gain(host, value, value / own, (low, high), float((ratios > 1).mean()))
