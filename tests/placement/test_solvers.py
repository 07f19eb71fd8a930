"""The choice of solvers against brute force, and the cost against the reference."""

import math
import runpy
from dataclasses import replace
from itertools import product
from random import Random

import pytest

from latpred.errors import ClusterError
from latpred.placement.cost import cost_of
from latpred.placement.io.problem_file import problem_from_data, problem_to_data
from latpred.placement.problem import HANDLING_KEYS, Link, Problem, Unit
from latpred.placement.solvers.choice import attempt, solve
from latpred.placement.solvers.search import Search
from latpred.placement.solvers.single_cut import candidate_cuts
from latpred.placement.solvers.tally import Tally
from tests.placement.brute_force import feasible_costs, placements, random_problem

OBJECTIVES = ("latency", "throughput", "energy")


def cuts_allowed(seed):
    return [None, None, 0, 1, 2][seed % 5]


def test_every_objective_equals_brute_force_with_the_fewest_cuts_and_hosts():
    infeasible = 0
    for seed in range(1000):
        problem = random_problem(seed)
        costs = feasible_costs(problem, cuts_allowed(seed))
        infeasible += not costs
        for objective in OBJECTIVES:
            search = attempt(problem, objective, cuts_allowed(seed), 60, "auto")
            least = min((cost.value(objective) for cost in costs), default=math.inf)
            assert search.is_proven and search.value == pytest.approx(least), (seed, objective)
            ties = [x for x in costs if x.value(objective) <= least * (1 + 1e-10)]
            simplest = min(((x.cuts, len(x.host_ms)) for x in ties), default=(0, 0))
            assert (search.cuts, search.hosts_used) == simplest, (seed, objective)
    assert 50 < infeasible < 500


def test_the_candidates_are_all_the_single_cuts_at_their_true_cost():
    for seed in range(300):
        problem = random_problem(seed, hosts=2)
        roomy = replace(problem, memory_bytes=dict.fromkeys(problem.hosts, math.inf))
        ordered = (x for x in placements(problem) if list(x.values()) == sorted(x.values()))
        possible = {list(x.values()).count("h0"): x for x in ordered if not cost_of(roomy, x).fault}
        cuts = candidate_cuts(problem)
        assert [cut.units_on_device for cut in cuts] == sorted(possible)
        for cut in cuts:
            cost = cost_of(problem, possible[cut.units_on_device])
            figures = cut.latency_ms, cut.period_ms, cut.energy_mj
            assert figures == pytest.approx([cost.value(goal) for goal in OBJECTIVES])
            assert cut.fits_memory == (not cost.fault)


def test_a_tally_follows_the_cost_through_any_moves():
    for seed in range(150):
        problem, random = random_problem(seed), Random(seed)
        options = [[problem.hosts.index(host) for host in unit.ms] for unit in problem.units]
        search = Search(problem, OBJECTIVES[seed % 3], None, 1)
        tally = Tally(search, [hosts[0] for hosts in options]) if all(options) else None
        for _ in range(20 if tally else 0):
            unit = random.randrange(len(options))
            if (host := random.choice(options[unit])) != tally.hosts[unit]:
                tally.move(unit, host)
            cost = cost_of(problem, search.placement_of(tally.hosts))
            assert (bool(tally.faults), tally.cuts) == (bool(cost.fault), cost.cuts)
            assert tally.value == pytest.approx(cost.value(search.objective), abs=1e-9)


def test_the_cost_is_the_reference_cost(shared):
    score = runpy.run_path(str(shared / "problems" / "score.py"))["score"]
    for seed in range(60):
        data = problem_to_data(replace(random_problem(seed, most_units=4), cut_ms={}))
        for link, key in product(data["links"], HANDLING_KEYS):
            link.pop(key, None)
        for unit in data["units"]:
            unit["weight_bytes"] += sum(unit.pop("shared_weights", {}).values())
        problem = problem_from_data(data)
        for placement in placements(problem):
            cost = cost_of(problem, placement)
            if cost.fault:
                with pytest.raises(ValueError):
                    score(data, placement)
            else:
                expected = score(data, placement)
                assert {key: getattr(cost, key) for key in expected} == pytest.approx(expected)


def chain(times, **changes):
    units = [
        Unit(f"u{i}", ms, (f"t{i}",), (f"t{i + 1}",), {f"w{i}": 10}) for i, ms in enumerate(times)
    ]
    links = {("a", "b"): Link(8, 1, 500, 100), ("b", "a"): Link(8)}
    tensors = {f"t{i}": 1000 for i in range(len(units) + 1)}
    memory = {"a": math.inf, "b": math.inf}
    return replace(Problem(memory, links, tuple(units), tensors, (), "a", "a"), **changes)


def test_power_and_cuts_are_priced_as_documented():
    problem = chain([{"a": 2}, {"b": 3}, {"a": 4}], power_mw={"a": 1000}, cut_ms={"a": 0.5, "b": 9})
    cost = cost_of(problem, {"u0": "a", "u1": "b", "u2": "a"})
    assert (cost.latency_ms, cost.period_ms) == (6.5 + 3 + 2 + 1, 6.5)
    assert cost.energy_mj == pytest.approx(6.5 + 0.6)


@pytest.mark.parametrize(
    ("problem", "max_cuts", "message"),
    [
        (chain([{"a": 1}, {}]), None, "No host may run 'u1'"),
        (chain([{"a": 1}, {"b": 1}, {"a": 1}]), 1, "more than 1 cut"),
        (chain([{"a": 1}] * 2, memory_bytes={"a": 15, "b": 99}), None, "memory_mb"),
        (chain([{"a": 1}, {"b": 1}], links={}), None, "no link from a to b"),
    ],
)
def test_an_infeasible_problem_names_the_constraint(problem, max_cuts, message):
    for objective in OBJECTIVES:
        with pytest.raises(ClusterError, match=message):
            solve(problem, objective, max_cuts)


def test_handling_loads_both_ends_and_leaves_the_latency_alone():
    link = Link(800, send_ms=1, send_ms_per_mb=4, receive_ms=0.5, receive_ms_per_mb=2)
    unit = Unit("u", {"b": 30}, ("x",), ("y",), {})
    hosts, sizes = dict.fromkeys("ab", math.inf), {"x": 2_000_000, "y": 0}
    problem = Problem(hosts, {("a", "b"): link}, (unit,), sizes, ("y",), "a", "b")
    cost = cost_of(problem, {"u": "b"})
    assert (cost.busy_ms, cost.period_ms, cost.latency_ms) == ({"a": 9, "b": 34.5}, 34.5, 50)
