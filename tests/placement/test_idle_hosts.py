"""A host slows the others on its machine only if the plan gives it work."""

import json
from dataclasses import replace
from math import inf

import pytest

from latpred.placement.cost import cost_of
from latpred.placement.io.problem_file import problem_from_data, problem_to_data
from latpred.placement.machines import MachineShare
from latpred.placement.problem import Link, Problem, Unit
from latpred.placement.solvers.choice import attempt
from tests.placement.brute_force import feasible_costs, random_problem


def chain(hosts, sharing):
    """Twelve units of 1 ms. The machine has two cores, and a busy one slows the other by half."""
    units = (
        Unit(f"u{i}", dict.fromkeys(hosts, 1.0), (f"t{i}",), (f"t{i + 1}",), {}) for i in range(12)
    )
    return Problem(
        dict.fromkeys(hosts, inf),
        {(a, b): Link(1000) for a in hosts for b in hosts if a != b},
        tuple(units),
        {f"t{i}": 125 for i in range(13)},
        ("t12",),
        "a",
        "a",
        machines=dict.fromkeys(sharing, MachineShare("box", 2, 1, 1.5)),
    )


@pytest.mark.parametrize(("halves", "period_ms"), [("ab", 9), ("ad", 6), ("aa", 12)])
def test_only_working_hosts_count(halves, period_ms):
    placement = {f"u{i}": halves[i // 6] for i in range(12)}
    assert cost_of(chain("abcd", "abc"), placement).period_ms == period_ms


def test_two_cores_get_two_hosts_of_the_four():
    search = attempt(chain("abcd", "abcd"), "throughput", None, 600, "auto")
    assert (search.value, search.hosts_used, search.is_proven) == (9, 2, True)


def test_with_too_many_ways_to_try_the_bound_is_that_of_separate_machines():
    search = attempt(chain("abcdef", "abcdef"), "throughput", None, 5, "auto")
    assert (search.value, search.hosts_used, search.bound) == (9, 2, pytest.approx(2))


@pytest.mark.parametrize("seed", range(60))
def test_the_search_proves_what_brute_force_finds(seed):
    problem, max_cuts = random_problem(seed, 3 + seed % 2, most_units=5), [None, 1, 2][seed % 3]
    machines = {
        host: MachineShare(f"box {i // (2 + seed % 5)}", 2, 1 + i % 2, 1.1 + seed % 4 / 2)
        for i, host in enumerate(problem.hosts)
    }
    problem = replace(problem, machines=machines)
    least = min((cost.period_ms for cost in feasible_costs(problem, max_cuts)), default=inf)
    search = attempt(problem, "throughput", max_cuts, 600, "auto")
    assert search.is_proven and search.value == pytest.approx(least)


def test_a_problem_file_keeps_the_machines():
    problem = chain("abc", "ab")
    read = problem_from_data(json.loads(json.dumps(problem_to_data(problem))))
    assert read.machines == problem.machines


def test_a_machine_is_the_same_in_another_case_and_with_spaces():
    data = problem_to_data(problem := chain("abc", "ab"))
    data["hosts"][0]["machine"] = f" {data['hosts'][0]['machine'].upper()} "
    assert problem_from_data(data).machines == problem.machines
