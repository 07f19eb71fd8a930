"""One suite for all solvers. Each runs alone, so that no other solver's plan can cover for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import permutations
from random import Random

import pytest

from latpred.placement.problem import Link, Problem, Unit
from latpred.placement.solvers.choice import SOLVERS, attempt
from latpred.placement.solvers.search import Search
from latpred.placement.solvers.shortest_path import counts_memory
from tests.placement.brute_force import (
    encoded_problem,
    feasible_costs,
    random_problem,
    roomed_problem,
)

SUMS = ("latency", "energy")


@dataclass(frozen=True)
class Promise:
    """What a solver must reach on the small random problems."""

    least_share: float  # of the feasible ones, solved to within 1% of brute force
    is_exact: Callable[[Search], bool] = lambda search: False  # where it must prove its answer
    objectives: tuple[str, ...] = (*SUMS, "throughput")
    hosts: int | None = None
    seconds: float = 600  # by the counted clock
    seeds: int = 150


PROMISES = {
    "single-cut": Promise(0.7, hosts=2),
    "min-cut": Promise(
        0.8,
        lambda x: not (x.numbers.memory_binds or x.limits_cuts or x.problem.cut_ms),
        SUMS,
        hosts=2,
    ),
    "shortest-path": Promise(
        0.9, lambda x: not x.numbers.memory_binds or counts_memory(x.numbers), SUMS
    ),
    "branch-and-bound": Promise(1, lambda x: True),
    "dynamic-programming": Promise(0.75),
    "local-search": Promise(0.9, seconds=0.02, seeds=40),
    "highs": Promise(1, lambda x: True, seeds=40),
}


@cache
def small_case(seed, hosts):
    make = encoded_problem if seed % 7 < 3 else roomed_problem if seed % 7 == 3 else random_problem
    problem, max_cuts = make(seed, hosts), [None, None, 0, 1, 2][seed % 5]
    return problem, max_cuts, feasible_costs(problem, max_cuts)


def alone(solver, problem, objective, max_cuts=None, seconds=600):
    search = Search(problem, objective, max_cuts, seconds)
    if solver == "local-search" or problem.shared_slowdown:  # a start, and the unshared times
        search.offer_single_hosts()
    SOLVERS[solver](search)
    return search


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_solver_nears_brute_force_and_never_claims_too_much(solver):
    promise, near = PROMISES[solver], []
    for seed in range(promise.seeds):
        problem, max_cuts, costs = small_case(seed, promise.hosts)
        for objective in promise.objectives if all(x.ms for x in problem.units) else ():
            least = min((cost.value(objective) for cost in costs), default=math.inf)
            search = alone(solver, problem, objective, max_cuts, promise.seconds)
            assert search.bound <= least * (1 + 1e-9) and search.value >= least * (1 - 1e-9)
            if promise.is_exact(search):
                assert search.is_proven and search.value == pytest.approx(least), (seed, objective)
            near += [search.value <= 1.01 * least] if costs else []
    assert sum(near) / len(near) >= promise.least_share


def planted(homes, seed=0):
    """A chain whose units are three times as fast on their home. Transfers are nearly free."""
    random, hosts = Random(seed), sorted(set(homes))
    units = []
    for index, home in enumerate(homes):
        ms = {host: 1.0 if host == home else random.uniform(3, 4) for host in hosts}
        units.append(Unit(f"u{index}", ms, (f"t{index}",), (f"t{index + 1}",), {}))
    links = dict.fromkeys(permutations(hosts, 2), Link(1e6))
    tensors = {f"t{index}": 100 for index in range(len(homes) + 1)}
    memory = dict.fromkeys(hosts, math.inf)
    return Problem(memory, links, tuple(units), tensors, (f"t{len(homes)}",), "a", "a")


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_solver_finds_the_one_good_cut_of_a_long_chain(solver):
    search = alone(
        solver,
        planted("a" * 25 + "b" * 35),
        "latency",
        seconds=0.3 if solver == "local-search" else 600,
    )
    assert search.value == pytest.approx(60, rel=1e-3)


@pytest.mark.parametrize("objective", ["latency", "throughput"])
def test_dynamic_programming_finds_the_order_of_the_hosts(objective):
    search = alone("dynamic-programming", planted("".join(x * 15 for x in "adbc")), objective)
    assert search.value == pytest.approx(60 if objective == "latency" else 15, rel=1e-3)


def scattered():
    """No plan with one stage for each host comes near its best period, which is 20."""
    return planted(Random(1).sample("abcd" * 20, 80))


def test_local_search_balances_what_unbroken_stages_cannot():
    chains = alone("dynamic-programming", scattered(), "throughput")
    search = alone("local-search", scattered(), "throughput", seconds=0.5)
    assert chains.value > 40 and search.value <= 1.1 * 20


@pytest.mark.parametrize("solver", ["local-search", "auto"])
def test_a_search_by_name_reaches_the_known_optimum(solver):
    search = attempt(scattered(), "throughput", None, 1, solver)
    assert search.bound <= 20 * (1 + 1e-9) and search.value <= 1.1 * 20


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_solver_that_does_nothing_fails_the_suite(solver, monkeypatch):
    monkeypatch.setitem(SOLVERS, solver, lambda search: None)
    with pytest.raises(AssertionError):
        test_a_solver_nears_brute_force_and_never_claims_too_much(solver)
    with pytest.raises(AssertionError):
        test_a_solver_finds_the_one_good_cut_of_a_long_chain(solver)


def test_a_search_whose_time_is_up_still_spreads_the_load():
    search = attempt(planted("".join(x * 15 for x in "abcd")), "throughput", None, 1e-6, "auto")
    assert search.hosts_used == 4
