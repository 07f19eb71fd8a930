"""Prefers fewer cuts and hosts, where the best plan wins by less than the predictions' doubt."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from latpred.placement.building import BuiltProblem
from latpred.placement.cost import Cost, cost_of
from latpred.placement.doubt import HostErrors, errors_of, sampled_ratios
from latpred.placement.problem import TOLERANCE
from latpred.placement.solvers.choice import attempt
from latpred.placement.solvers.search import Search

SEARCH_SHARE = 0.7  # of the time limit, for the best plan. The rest is for simpler ones
_MOST_DOUBT = 0.2  # so large a gain is worth trying, however wide the intervals are


@dataclass(frozen=True)
class Forgone:
    """The best plan found, which was passed over for one with fewer cuts or hosts."""

    cuts: int
    hosts: int
    value: float  # in the objective's unit
    gain: float  # the share by which the chosen plan's value is higher
    doubt: float  # the standard deviation of that share


def errors_to_weigh(built: BuiltProblem, solver: str) -> HostErrors:
    """Empty for a named solver, or for best times, with which format-1 profiles plan exactly."""
    return errors_of(built) if solver == "auto" and built.statistic != "best" else {}


def simplest(
    best: Search, errors: HostErrors, end: float, suffices: Callable[[Cost], bool] = lambda _: True
) -> tuple[Search, Forgone | None]:
    """The search with the fewest cuts, then hosts, that `best` does not clearly beat by `end`.

    If the best plan `suffices`, as for a deadline, so must the simpler one.
    """
    chosen: tuple[Search, Forgone | None] = best, None
    if not errors or not best.cuts or not best.value:
        return chosen
    problem, objective, placement = best.problem, best.objective, best.placement_of(best.best)
    must_suffice = suffices(cost_of(problem, placement, objective))

    def weighed(search: Search) -> tuple[Search, Forgone | None] | None:
        gain = search.value / best.value - 1
        if gain > _MOST_DOUBT or (best.is_proven and not search.is_proven):
            return None
        simpler = search.placement_of(search.best)
        if must_suffice and not suffices(cost_of(problem, simpler, objective)):
            return None
        if gain <= TOLERANCE:
            return search, None
        ratios = sampled_ratios(problem, errors, objective, simpler, placement)
        doubt = min(float(np.log(ratios).std()), _MOST_DOUBT)
        forgone = Forgone(best.cuts, best.hosts_used, best.value, gain, doubt)
        return (search, forgone) if gain <= doubt else None

    fewest, most = 0, best.cuts - 1
    while fewest <= most and (left_s := end - time.monotonic()) > 0:
        cuts = fewest if fewest < 2 else (fewest + most) // 2
        tries = (most - fewest + 1).bit_length()
        if found := weighed(attempt(problem, objective, cuts, left_s / tries, "auto")):
            chosen, most = found, found[0].cuts - 1
        else:
            fewest = cuts + 1
    for host in _further_hosts(chosen[0]):
        if (left_s := end - time.monotonic()) <= 0:
            break
        if host in (further := _further_hosts(chosen[0])) and len(further) > 1:
            fewer = problem.only_on({*further, problem.source, problem.sink} - {host})
            search = attempt(fewer, objective, chosen[0].cuts, left_s / len(further), "auto")
            chosen = weighed(search) or chosen
    return chosen


def _further_hosts(search: Search) -> list[str]:
    """The least busy first. The source and the sink take part in any case."""
    problem = search.problem
    host_ms = cost_of(problem, search.placement_of(search.best), search.objective).host_ms
    further = (x for x in host_ms if x not in (problem.source, problem.sink))
    return sorted(further, key=host_ms.__getitem__)
