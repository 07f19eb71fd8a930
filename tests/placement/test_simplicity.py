"""A further cut has to win by more than the doubt about the difference."""

from dataclasses import replace
from math import inf

import pytest

from latpred.errors import ClusterError
from latpred.placement.building import BuiltProblem
from latpred.placement.doubt import HostError, sampled_ratios
from latpred.placement.planner import Goal, make_plan
from latpred.placement.problem import Encoded, Link, Problem, Unit
from latpred.report import plan_text


def chain(**times_ms):
    hosts, count = list(times_ms), len(times_ms["a"])
    units = (
        Unit(f"u{i}", {x: ms[i] for x, ms in times_ms.items()}, (f"t{i}",), (f"t{i + 1}",), {})
        for i in range(count)
    )
    problem = Problem(
        dict.fromkeys(hosts, inf),
        {(a, b): Link(1000) for a in hosts for b in hosts if a != b},
        tuple(units),
        {f"t{i}": 125 for i in range(count + 1)},
        (f"t{count}",),
        "a",
        "a",
    )
    bases, intervals = dict.fromkeys(hosts, "one profile"), dict.fromkeys(hosts, 1.5)
    return BuiltProblem(problem, bases, intervals, statistic="mean")


# One cut has a period of 10.1 ms, and two have 10 ms.
NEARLY_EVEN = chain(a=[9.9, 10, 0.1], b=[9.9, 10, 0.1])


def test_a_cut_for_one_percent_is_not_taken_and_the_plan_says_so():
    plan = make_plan(NEARLY_EVEN, Goal("throughput"))
    assert (plan.cuts, plan.period_ms, plan.lower_bound) == (1, 10.1, 10)
    assert not plan.optimal and plan.gap == pytest.approx(0.01, abs=1e-3)
    assert (plan.forgone.cuts, plan.forgone.value) == (2, 10)
    assert "gives up 1.0%" in (text := " ".join(plan_text.findings(plan)))
    assert "--solver exact" in text and "proven" not in text


@pytest.mark.parametrize(
    ("built", "goal"),
    [
        (NEARLY_EVEN, Goal("throughput", solver="exact")),
        (NEARLY_EVEN, Goal("throughput", solver="branch-and-bound")),
        (NEARLY_EVEN, Goal("throughput", frame_rate=99.5)),
        (replace(NEARLY_EVEN, uncertainties={}), Goal("throughput")),
        (replace(NEARLY_EVEN, statistic="best"), Goal("throughput")),
        (chain(a=[5, 10, 5], b=[5, 10, 5]), Goal("throughput")),
    ],
    ids=["exact", "a named solver", "a frame rate", "exact times", "best times", "a clear gain"],
)
def test_the_best_plan_is_kept(built, goal):
    plan = make_plan(built, goal)
    assert (plan.cuts, plan.period_ms, plan.optimal, plan.forgone) == (2, 10, True, None)


def test_the_simpler_plan_meets_the_deadline():
    built = chain(a=[10, 10.2], b=[30, 10])
    assert make_plan(built, Goal()).cuts == 0
    assert make_plan(built, Goal(deadline_ms=20.1)).cuts == 1


def test_a_host_that_adds_little_is_left_out():
    built = chain(a=[1] * 20, b=[1] * 20, c=[9] * 20, d=[9] * 20)
    assert len(set(make_plan(built, Goal("throughput", 3, solver="exact")).placement.values())) == 4
    built = chain(a=[0.5] * 40, b=[0.5] * 40, c=[9] * 40, d=[9] * 40)
    plan = make_plan(built, Goal("throughput", 3))
    assert set(plan.placement.values()) == {"a", "b"} and plan.forgone.cuts == 3


def test_a_third_host_has_to_win_even_if_it_takes_no_further_cut():
    built = chain(a=[1, 90, 5.1], b=[90, 5, 90], c=[90, 90, 5])
    built = replace(built, bases={host: host for host in "abc"})
    assert [*make_plan(built, Goal(solver="exact")).placement.values()] == ["a", "b", "c"]
    plan = make_plan(built, Goal())
    assert [*plan.placement.values()] == ["a", "b", "a"]
    assert not plan.optimal and (plan.forgone.cuts, plan.forgone.hosts) == (2, 3)


def test_the_hint_of_a_simplified_plan_may_take_a_cut():
    built = chain(a=[1, 10.2], b=[90, 1])
    problem = replace(built.problem, tensors={**built.problem.tensors, "t1": 1_125_000})
    plan = make_plan(
        replace(built, problem=problem, encodings={"t1": {"int8": Encoded(125_000)}}), Goal()
    )
    assert plan.forgone and plan.encoding_hint.flags == "--encoding int8"


def test_an_error_that_both_plans_share_cancels():
    problem = chain(a=[1] * 20, b=[1] * 20).problem
    first, second = ({unit.name: host for unit in problem.units} for host in "ab")

    def doubt(basis):
        errors = {"a": HostError("a", 1.5), "b": HostError(basis, 1.5)}
        return sampled_ratios(problem, errors, "latency", first, second).std()

    assert doubt("a") < 0.001 and doubt("b") > 0.3


def test_a_deadline_that_another_objective_misses_points_to_latency():
    built = chain(a=[10], b=[1])
    built = replace(built, problem=replace(built.problem, power_mw={"a": 1, "b": 1000}))
    with pytest.raises(ClusterError, match="least latency: this plan is for energy"):
        make_plan(built, Goal("energy", deadline_ms=5))
