"""Encodings in problems and plans."""

import json
from dataclasses import replace
from math import inf
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import latpred
from latpred.errors import ClusterError, UsageError
from latpred.loading.models import load_model
from latpred.pipeline.saved_plans import as_planned
from latpred.placement.building import build_problem
from latpred.placement.cluster import Host, two_host_cluster
from latpred.placement.cost import cost_of, single_hosts
from latpred.placement.encodings import less_lossy
from latpred.placement.io.plan_file import plan_from_data, read_plan
from latpred.placement.io.problem_file import problem_from_data, problem_to_data
from latpred.placement.problem import Encoded, Link, Problem, Unit
from latpred.placement.solvers.choice import attempt
from latpred.placement.solvers.single_cut import candidate_cuts
from latpred.placement.stages import stages_of
from tests.placement.brute_force import encoded_problem, every_cost, placements

OBJECTIVES = ("latency", "throughput", "energy")
MODEL, HOSTS = "zoo:alexnet", {"device": "0.5gflops", "server": "500gflops", "link": "5mbps"}


def figures(cost):
    return pytest.approx((cost.latency_ms, cost.period_ms, cost.energy_mj))


def fanned_out(**changes):
    """One input of 10 kB for two other hosts, each over a link that takes 1 ms for 1 kB."""
    units = tuple(Unit(host, {host: 1.0}, ("x",), (), {}) for host in "bc")
    ways = {
        "uint8": Encoded(4000, {"a": 1}, {"b": 1, "c": 1}),
        "jpeg": Encoded(1000, {"a": 5}, {"b": 0.5, "c": 2}),
    }
    links = {("a", host): Link(8, send_mw=100) for host in "bc"}
    problem = Problem(dict.fromkeys("abc", inf), links, units, {"x": 10_000}, (), "a", "a")
    return replace(problem, **{"power_mw": {"a": 1000}, "encodings": {"x": ways}, **changes})


def test_a_tensor_is_encoded_once_and_decoded_by_each_receiver():
    cost = cost_of(fanned_out(), {"b": "b", "c": "c"}, encodings={"x": "jpeg"})
    assert cost.busy_ms == {"a": 5, "b": 1.5, "c": 3}
    assert figures(cost) == (5 + 2 * 1 + 2.5 + 2, 5, 5 + 0.2)


def test_each_objective_gets_its_own_best_encoding():
    costs = [cost_of(fanned_out(), {"b": "b", "c": "c"}, x) for x in OBJECTIVES]
    assert [x.encodings["x"] for x in costs] == ["jpeg", "uint8", "uint8"]
    assert [x.value(y) for x, y in zip(costs, OBJECTIVES, strict=True)] == [11.5, 4, 1.8]


def test_a_shared_machine_slows_only_a_stream_through_several_hosts():
    problem = fanned_out(shared_slowdown={"a": 2, "b": 30})
    cost = cost_of(problem, {"b": "b", "c": "c"}, encodings={})
    assert (cost.latency_ms, cost.period_ms) == (22, 30)
    assert (
        cost_of(replace(problem, units=problem.units[:1]), {"b": "b"}, encodings={}).period_ms == 10
    )


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_chosen_encodings_are_the_best_and_lose_nothing_for_nothing(objective):
    for problem in map(encoded_problem, range(25)):
        for placement in list(placements(problem))[::3]:
            chosen = cost_of(problem, placement, objective)
            for other in every_cost(problem, placement):
                assert other.value(objective) >= chosen.value(objective) * (1 - 1e-9)
                if other.encodings.items() < chosen.encodings.items():
                    assert other.value(objective) > chosen.value(objective)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_single_cuts_single_hosts_and_stages_agree_with_the_cost(objective):
    for problem in (encoded_problem(seed, hosts=2) for seed in range(40)):
        for cut in candidate_cuts(problem, objective):
            placement = {
                x.name: "h0" if i < cut.units_on_device else "h1"
                for i, x in enumerate(problem.units)
            }
            cost = cost_of(problem, placement, objective)
            value = {"latency": cut.latency_ms, "energy": cut.energy_mj}.get(
                objective, cut.period_ms
            )
            assert value == pytest.approx(cost.value(objective))
            stages = stages_of(problem, placement, cost.encodings)
            assert sum(x.compute_ms + x.transfer_ms for x in stages) == pytest.approx(
                cost.latency_ms
            )
            if not (cost.cuts or cost.fault):
                assert single_hosts(problem, objective)[placement["u0"]] == cost


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_allowing_more_is_never_worse_and_among_equals_the_least_loss_wins(objective):
    for problem in map(encoded_problem, range(30)):
        whole = attempt(problem, objective, None, 100, "auto")
        for lesser in (attempt(x, objective, None, 100, "auto") for x in less_lossy(problem)):
            assert whole.value <= lesser.value * (1 + 1e-9)
            assert whole.value < lesser.value * (1 - 1e-9) or whole.loss <= lesser.loss


def test_no_proof_is_claimed_where_the_encodings_are_too_many_to_try():
    sizes = {f"x{i}": 1000 + 37 * i * i for i in range(24)}
    ways = {x: {"jpeg": Encoded(0, {"a": size / 1000})} for x, size in sizes.items()}
    unit = Unit("b", {"b": 0.0}, tuple(sizes), (), {})
    problem = fanned_out(units=(unit,), tensors=sizes, encodings=ways)
    search = attempt(problem, "throughput", None, 100, "branch-and-bound")
    assert not search.is_proven and search.value < 0.55 * sum(sizes.values()) / 1000


def test_each_flag_names_the_most_loss():
    raw, pixels, jpeg = (
        latpred.partition(MODEL, **HOSTS, input_encoding=x) for x in ("raw", "uint8", " JPEG")
    )
    assert raw.latency_ms > pixels.latency_ms > jpeg.latency_ms
    assert [[*x.encodings.values()] for x in (raw, pixels, jpeg)] == [[], ["uint8"], ["jpeg"]]
    assert [x.to_dict()["format"] for x in (raw, jpeg)] == [1, 2]
    assert ["estimates" in "".join(x.warnings) for x in (raw, pixels, jpeg)] == [False, False, True]
    fast = latpred.partition(MODEL, **HOSTS | {"link": "100gbps"}, input_encoding="jpeg")
    assert not fast.encodings
    with pytest.raises(UsageError, match="--encoding"):
        latpred.partition(MODEL, **HOSTS, encoding="jpeg")


def test_a_kept_input_leaves_in_no_encoding():
    plan = latpred.partition(
        MODEL, **HOSTS, keep_input=True, input_encoding="jpeg", encoding="int8"
    )
    assert plan.stages[0].host == "device" and set(plan.encodings.values()) == {"int8"}
    assert plan.stages[-1].encodings == ()


def test_a_raw_plan_says_what_an_encoding_would_gain():
    plan = latpred.partition(MODEL, **HOSTS)
    hint = plan.to_dict()["encoding_hint"]
    jpeg = latpred.partition(MODEL, **HOSTS, input_encoding="jpeg")
    assert (hint["flags"], hint["is_estimate"]) == ("--input-encoding jpeg", True)
    assert hint["value"] == pytest.approx(jpeg.latency_ms) and jpeg.encoding_hint is None
    assert latpred.partition(MODEL, **HOSTS | {"link": "100gbps"}).encoding_hint is None


def test_sizes_come_from_the_samples(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    sent = []
    for pixels in (noise * 0, noise):
        Image.fromarray(pixels).save(path := tmp_path / "sample.png")
        asked = {"input_encoding": "jpeg", "inputs": path, "normalize": "imagenet"}
        plan = latpred.partition(MODEL, **HOSTS, **asked)
        assert "estimates" not in "".join(plan.warnings)
        sent.append(plan.stages[0].received_bytes)
    assert 10 * sent[0] < sent[1]
    (point,) = latpred.sweep(MODEL, **HOSTS, **asked, over=[5]).points
    assert (point.value, point.encodings) == (pytest.approx(plan.latency_ms), plan.encodings)


def test_a_saved_problem_has_its_encodings_and_flags_narrow_them(tmp_path):
    path = tmp_path / "problem.json"
    plan = latpred.partition(MODEL, **HOSTS, input_encoding="jpeg", save_problem=path)
    again = latpred.partition(problem=path)
    assert (again.latency_ms, again.encodings) == (plan.latency_ms, plan.encodings)
    assert again.constraints == plan.constraints
    assert not latpred.partition(problem=path, input_encoding="raw").encodings


def test_a_problem_is_read_as_it_was_written():
    problem = encoded_problem(5)
    read = problem_from_data(json.loads(json.dumps(problem_to_data(problem))))
    assert problem.encodings and problem.shared_slowdown
    assert replace(read, units=problem.units) == problem


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tensor": "y"}, "not in 'tensors'"),
        ({"name": "int8"}, "Give uint8 or jpeg"),
        ({"name": "jpeg"}, "twice"),
        ({"encode_ms": {"d": 1}}, "Unknown host 'd'"),
        ({"decode_ms": {"b": -1}}, "'b' in 'decode_ms'"),
        ({"decode_ms": {"b": float("nan")}}, "'b' in 'decode_ms'"),
    ],
)
def test_a_mistake_in_a_problems_encodings_is_named(change, words):
    data = problem_to_data(fanned_out())
    data["encodings"][0] |= change
    with pytest.raises(ClusterError, match=words):
        problem_from_data(data)
    with pytest.raises(ClusterError, match="never encoded"):
        problem_from_data(problem_to_data(fanned_out(outputs=("x",))))


def test_a_saved_plan_keeps_its_encodings_where_others_would_now_be_better():
    data = latpred.partition(MODEL, **HOSTS, input_encoding="jpeg").to_dict()
    saved, fast = plan_from_data(data), two_host_cluster(Host(0.5), Host(500.0), "100gbps")
    model = load_model(MODEL)
    _, plan = as_planned(build_problem(model, fast, saved.constraints), saved)
    assert plan.encodings == saved.encodings != {}
    with pytest.raises(ClusterError, match="do not allow"):
        as_planned(build_problem(model, fast), saved)
    with pytest.raises(ClusterError, match="encoding 'png'"):
        plan_from_data(data | {"encodings": {"x": "png"}})


def test_the_frozen_plan_and_problem_with_encodings_still_agree():
    frozen = Path(__file__).parents[1] / "frozen"
    saved = read_plan(frozen / "plan-2.json")
    plan = latpred.partition(problem=frozen / "problem-1-encoded.json")
    assert (plan.placement, plan.encodings) == (saved.placement, saved.encodings)
    assert (saved.encodings, saved.constraints.encoding) == ({"maxpool1.out": "float16"}, "int8")
