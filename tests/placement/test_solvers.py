"""The solvers against brute force, and the cost against the reference."""

import math
import runpy
from itertools import product
from random import Random

import pytest

from latpred.errors import ClusterError
from latpred.placement.cost import cost_of
from latpred.placement.lower_bound import least_latency_ms
from latpred.placement.problem import Link, Problem, Unit
from latpred.placement.single_cut import best_cut, candidate_cuts, placement_of

HOSTS = ("device", "server")


def random_problem(seed):
    """Up to seven units, with skips, fan-out, several outputs and unequal directions."""
    random, tensors, units = Random(seed), ["x", "y"], []
    for index in range(random.randint(1, 7)):
        inputs = tuple(random.sample(tensors[-4:], random.randint(1, 2)))
        outputs = tuple(f"t{index}.{k}" for k in range(random.randint(1, 2)))
        size = random.randint(0, 9)  # units with the same size share their weight
        ms = {host: random.uniform(0, 10) for host in HOSTS}
        units.append(Unit(f"u{index}", ms, inputs, outputs, {f"w{size}": size}))
        tensors += outputs
    return Problem(
        memory_bytes={host: random.choice([math.inf, math.inf, 12]) for host in HOSTS},
        links={
            route: Link(random.uniform(1, 50), random.choice([0, 1.5]))
            for route in (HOSTS, HOSTS[::-1])
        },
        units=tuple(units),
        tensors={name: random.randint(1, 9000) for name in tensors},
        outputs=tuple({tensors[-1]: 0, random.choice(tensors): 0}),
        source="device",
        sink=random.choice(HOSTS),
    )


def placements(problem):
    names = [unit.name for unit in problem.units]
    return [dict(zip(names, hosts, strict=True)) for hosts in product(HOSTS, repeat=len(names))]


def fits(problem, placement):
    return all(
        sum(
            {
                n
                for unit in problem.units
                if placement[unit.name] == host
                for n in unit.weights.values()
            }
        )
        <= limit
        for host, limit in problem.memory_bytes.items()
    )


def test_the_best_cut_is_the_best_of_all_single_cuts():
    infeasible = 0
    for problem in map(random_problem, range(400)):
        cuts = candidate_cuts(problem)
        for cut in cuts:
            placement = placement_of(problem, cut)
            assert cut.latency_ms == pytest.approx(cost_of(problem, placement).latency_ms)
        allowed = [
            cost_of(problem, placement).latency_ms
            for placement in placements(problem)
            if list(placement.values()) == sorted(placement.values()) and fits(problem, placement)
        ]
        if allowed:
            assert best_cut(problem, cuts).latency_ms == pytest.approx(min(allowed))
        else:
            infeasible += 1
            with pytest.raises(ClusterError, match="memory_mb"):
                best_cut(problem, cuts)
    assert infeasible


def test_the_lower_bound_is_the_best_of_all_placements():
    for problem in map(random_problem, range(200)):
        least = min(cost_of(problem, placement).latency_ms for placement in placements(problem))
        assert least - 1e-6 <= least_latency_ms(problem) <= least + 1e-12


def test_the_cost_is_the_reference_cost(shared):
    score = runpy.run_path(str(shared / "problems" / "score.py"))["score"]
    for problem in map(random_problem, range(40)):
        data = vars(problem) | {
            "hosts": [{"name": host} for host in HOSTS],
            "links": [{"from": a, "to": b, **vars(link)} for (a, b), link in problem.links.items()],
            "units": [vars(unit) for unit in problem.units],
        }
        for placement in placements(problem):
            expected = score(data, placement)
            del expected["cuts"]
            assert vars(cost_of(problem, placement)) == pytest.approx(expected)
