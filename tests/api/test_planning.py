"""What `partition`, `sweep` and `place` add to the solvers, on cases worked by hand."""

import json
import shutil
from itertools import pairwise, product
from math import inf
from random import Random

import pytest

import latpred
from latpred.api import partitioning
from latpred.placement import host_times
from latpred.placement.io.problem_file import problem_to_data
from latpred.placement.workload import Job, Workload, place_together
from latpred.profiles.profile import Profile
from latpred.profiles.target import Target
from tests.command import latpred as run
from tests.conftest import FROZEN
from tests.placement.brute_force import placements, random_problem

HOSTS = {"device": "1gflops", "server": "100gflops", "link": "8mbps"}


def chain(times, sizes, **more):
    """On a link that takes a millisecond for 1000 bytes."""
    return {
        "hosts": [{"name": "phone"}, {"name": "cloud"}],
        "links": [
            {"from": "phone", "to": "cloud", "mbps": 8},
            {"from": "cloud", "to": "phone", "mbps": 8},
        ],
        "units": [
            {
                "name": f"u{i}",
                "ms": {"phone": near, "cloud": far},
                "inputs": [f"t{i}"],
                "outputs": [f"t{i + 1}"],
                "weight_bytes": weights[0] if weights else 0,
            }
            for i, (near, far, *weights) in enumerate(times)
        ],
        "tensors": {f"t{i}": size for i, size in enumerate(sizes)},
        "outputs": [f"t{len(times)}"],
        "source": "phone",
        **more,
    }


def test_radio_and_compute_power_make_the_devices_energy():
    b = latpred.GraphBuilder()
    graph = b.build(b.dense(b.dense(b.dense(b.input((1, 1000)), 10), 100_000), 5))
    hosts = HOSTS | {"link": "wifi"}
    plan = latpred.partition(graph, **hosts, power="2W", objective="energy")
    up_mj = 40 * 8 / 18_880 * (283.17 * 18.88 + 132.86) / 1000
    down_mj = 20 * 8 / 54_970 * (137.01 * 54.97 + 132.86) / 1000
    assert plan.energy_mj == plan.lower_bound == pytest.approx(0.01 * 2 + up_mj + down_mj)
    assert plan.cut.after == "gemm1" and plan.cut.energy_mj == pytest.approx(plan.energy_mj)
    assert latpred.partition(graph, **hosts).energy_mj is None


def test_the_frame_rate_chooses_between_latency_and_throughput():
    problem = chain([(10, 8), (10, 8)], [0, 1000, 0])
    light, heavy, hopeless = (
        latpred.partition(problem=problem, frame_rate=x) for x in (60, 70, 200)
    )
    assert (light.objective, light.latency_ms, light.warnings) == ("latency", 16, ())
    assert (heavy.objective, heavy.period_ms, heavy.bottleneck) == ("throughput", 10, "phone")
    assert "100 frames a second, not 200" in hopeless.warnings[-1]


def test_the_upload_starts_with_what_gains_most_for_its_size():
    problem = chain([(50, 1, 900_000), (50, 1, 10_000), (5, 1, 400_000)], [100] * 4)
    plan = latpred.partition(problem=problem, upload_order=True)
    assert [piece.units for piece in plan.upload] == [(), ("u1",), ("u0",), ("u2",)]
    assert [piece.ready_ms for piece in plan.upload] == [0, 10, 910, 1310]
    latencies = [piece.latency_ms for piece in plan.upload]
    assert latencies == pytest.approx([105, 56.2, 7.2, plan.latency_ms])


def test_the_most_accurate_exit_that_meets_the_deadline_is_chosen():
    problem = chain([(5, 9), (40, 10)], [9000, 2000, 1000], outputs=["t1", "t2"])
    options = {"problem": problem, "exits": {"t1": 0.6, "t2": 0.8}}
    early, late = (latpred.partition(**options, deadline=x) for x in ("17ms", 18))
    assert (early.exit, early.placement, early.latency_ms) == ("t1", {"u0": "phone"}, 5)
    assert (late.exit, late.latency_ms, [x.latency_ms for x in late.exits]) == ("t2", 18, [5, 18])
    with pytest.raises(latpred.ClusterError, match=r"No exit meets.*'t1', takes 5 ms"):
        latpred.partition(**options, deadline="4ms")


def test_pins_bans_and_a_kept_input_hold():
    b = latpred.GraphBuilder()
    x = b.multiply(b.reshape(b.input((1, 2, 2)), 1, 4), b.constant(0.5))
    graph = b.build(b.dense(b.dense(b.dense(x, 1000), 1000), 4))
    fast = HOSTS | {"link": "100gbps"}

    def on_device(**rules):
        placement = latpred.partition(graph, **fast, **rules).placement
        return [unit for unit, host in placement.items() if host == "device"]

    assert on_device() == []
    assert on_device(keep_input=True) == ["reshape1", "mul1", "gemm1"]
    assert on_device(pin={"GEMM3": "Device"}) == on_device(forbid={"*3": ["server"]}) == ["gemm3"]


def test_a_saved_problem_gives_the_same_plan(frozen_profile, tmp_path):
    hosts = {"device": "local", "server": "30gflops", "link": "500mbps", "power": "3w"}
    path, goal = tmp_path / "my problem.json", {"objective": "throughput", "max_cuts": 2}
    plan = latpred.partition("zoo:squeezenet", **hosts, **goal, save_problem=path)
    result = run(
        "partition", "--problem", path, "--objective", "throughput", "--max-cuts", 2, "--json"
    )
    again = json.loads(result.stdout)
    assert again["model"] is again["model_sha256"] is again["shapes"] is None
    for key in ("placement", "period_ms", "latency_ms", "energy_mj", "units"):
        assert again[key] == plan.to_dict()[key]


def test_a_host_may_have_the_users_own_times(tmp_path):
    b = latpred.GraphBuilder()
    graph, times = b.build(b.dense(b.dense(b.input((1, 2, 5)), 9), 2)), tmp_path / "my pi.CSV"
    hosts = {"device": str(times), "server": "1gflops", "link": "0.001kbps"}
    times.write_bytes(b"\xef\xbb\xbfBench run\r\n\r\nLayer;MS\r\nGEMM1;1,5\r\n;\r\ngemm2;0\r\n")
    assert latpred.partition(graph, **hosts).latency_ms == 1.5
    for rows, message in (
        ("gemm1,1", "no time, first 'gemm2'"),
        ("gemm1,1\ngem2,1", "Did you mean 'gemm2'"),
        ("gemm1,1\ngemm2,-1", "line 3"),
    ):
        times.write_text(f"layer,ms\n{rows}")
        with pytest.raises(latpred.ClusterError, match=f"my pi.CSV.*{message}"):
            latpred.partition(graph, **hosts)


def test_a_small_gain_is_less_sure_than_a_large_one():
    hosts = {"device": "pi4", "server": "amd-epyc", "runtime": "litert", "keep_input": True}
    large = latpred.partition("zoo:resnet50", **hosts, link="1gbps")
    turn = latpred.sweep("zoo:resnet50", **hosts, over=[0.1, 1000]).break_even[0].at
    small = latpred.partition("zoo:resnet50", **hosts, link=f"{turn * 1.1}mbps")
    assert large.gain.probability == 1 and large.gain.interval[0] > 1
    assert 0.5 < small.gain.probability < 0.95 and small.gain.interval[0] < 1 < small.gain.factor


def test_a_sweep_finds_the_break_even_points():
    # On the phone 110 ms. Split, 11 ms and 8 Mbit. In the cloud, 2 ms and 80 Mbit.
    problem = chain([(10, 1), (100, 1)], [10_000_000, 1_000_000, 0])
    result = latpred.sweep(problem=problem, over=[1, 30, 1000, 30_000])
    expected = [8000 / 99, 72_000 / 9]
    assert [turn.at for turn in result.break_even] == pytest.approx(expected, rel=0.02)
    assert result.acceleration == (tuple(turn.at for turn in result.break_even),)


def test_more_hosts_cuts_or_speed_never_make_the_best_plan_worse():
    problem = chain([(10, 10)] * 6, [0] * 7)
    for vary, over, periods in (
        ("hosts", [1, 2, 3, 6], [60, 30, 20, 10]),
        ("cuts", [0, 1, 2], [60, 30, 30]),
        ("speed", [0.5, 1, 5], [40, 30, 10]),
    ):
        result = latpred.sweep(problem=problem, vary=vary, over=over, objective="throughput")
        assert [point.value for point in result.points] == pytest.approx(periods)


@pytest.mark.parametrize("objective", ["delay", "energy", "cost"])
def test_a_workload_equals_brute_force(objective):
    outcomes = set()
    for seed in range(25):
        random, first = Random(seed), random_problem(seed, hosts=2, most_units=3)
        other = random_problem(seed + 100, hosts=2, most_units=3)
        second = type(first)(
            **vars(first) | {x: vars(other)[x] for x in ("units", "tensors", "outputs")}
        )
        jobs = [
            Job("job", problem, random.uniform(20, 70), random.choice([inf, 15, 25]))
            for problem in (first, second)
        ]
        workload = Workload(jobs, objective, {"h0": 1, "h1": 3}, {("h0", "h1"): 0.5})
        every = product(placements(first), placements(second))
        values = [workload.value_of(x) for x in every if not workload.excess(x)]
        outcomes.add(bool(values))
        if values:
            found, bound = place_together(workload, 60)
            assert bound == workload.value_of(found) == pytest.approx(min(values), rel=1e-5)
        else:
            with pytest.raises(latpred.ClusterError):
                place_together(workload, 60)
    assert outcomes == {True, False}


def test_models_that_cannot_share_the_fast_host_are_spread(tmp_path):
    arguments = ("place", FROZEN / "workload-1.toml", "--cluster", FROZEN / "cluster-1-priced.toml")
    result = json.loads(run(*arguments, "--json").stdout)
    assert result["optimal"] and max(result["utilisation"].values()) <= 1
    assert {host for x in result["plans"].values() for host in x["placement"].values()} > {"edge"}
    assert "price of" in run(*arguments, "--objective", "cost").stdout
    text = (FROZEN / "workload-1.toml").read_text()
    for old, new, message in (
        ("rate = 20", "rate = 900", "cannot keep up"),
        ("deadline_ms = 200", "deadline_ms = 2", "even alone"),
        ("deadline_ms", "dedline_ms", "Did you mean 'deadline_ms'"),
    ):
        (tmp_path / "w.toml").write_text(text.replace(old, new))
        with pytest.raises(latpred.ClusterError, match=message):
            latpred.place(tmp_path / "w.toml", arguments[-1])


def test_a_workload_on_one_machine_is_not_refused_for_a_slowdown_that_it_lacks(tmp_path):
    shutil.copytree(FROZEN / "profile-2", Target("local").folder)
    hosts = "".join(f'[hosts.{x}]\ndevice = "local"\ncores = 1\n' for x in "ab")
    links = '[[links]]\nbetween = ["a", "b"]\nmbps = 1e6'
    (cluster := tmp_path / "c.toml").write_text(f'source = "a"\n{hosts}{links}')
    rate = 600 / latpred.partition("zoo:alexnet", cluster, max_cuts=0).latency_ms
    (tmp_path / "w.toml").write_text(f'[[models]]\nmodel = "zoo:alexnet"\nrate = {rate}\n' * 2)
    assert latpred.place(tmp_path / "w.toml", cluster).optimal


def test_a_workload_reads_a_live_load_once(monkeypatch, tmp_path):
    asked, loads, predict = [], [], host_times.predict_graph
    monkeypatch.setattr(partitioning, "read_live_load", lambda x: asked.append(x.device) or "read")
    monkeypatch.setattr(Profile, "required_load_model", lambda self: None)
    monkeypatch.setattr(
        host_times, "predict_graph", lambda *x, load, statistic: loads.append(load) or predict(*x)
    )
    (tmp_path / "c.toml").write_text('source = "a"\n[hosts.a]\ndevice = "pi4"\nload = "live"')
    (tmp_path / "w.toml").write_text('[[models]]\nmodel = "zoo:lenet"\nrate = 1\n' * 2)
    latpred.place(tmp_path / "w.toml", tmp_path / "c.toml")
    assert (asked, loads) == (["pi4"], ["read", "read"])


def test_the_frozen_problem_opens_and_is_written_as_it_was():
    from latpred.placement.io.problem_file import read_problem

    path = FROZEN / "problem-1.json"
    assert problem_to_data(read_problem(path)) == json.loads(path.read_text())
    plan = latpred.partition(problem=path, objective="energy")
    assert [a.host for a, _ in pairwise(plan.stages)] == ["phone", "cloud"]
    assert plan.energy_mj == pytest.approx(2 + 0.9 + 0.05)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"mbps": 8', '"mbs": 8', "link 1.*Did you mean 'mbps'"),
        *[('"mbps": 8', f'"mbps": {bad}', "'mbps' in link 1") for bad in (0, -1, "NaN", '"8"')],
        ('"phone": 2', '"fone": 2', "unit 'a'.*Did you mean 'phone'"),
        ('"phone": 2', '"phone": -2', "'phone' in 'ms' of unit 'a'"),
        ('"inputs": ["x"]', '"inputs": ["z"]', "cycle: "),
        ('"inputs": ["x"]', '"inputs": ["xx"]', "no size.*Did you mean 'x'"),
        ('"name": "b"', '"name": "a"', "Two units"),
        ('"format": 1', '"format": 2', "Upgrade"),
        ('"format": 1', '"format": 1, "format": 1', "twice"),
        ('"format": 1', '"format": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_in_a_problem_names_the_file_and_the_key(tmp_path, old, new, message):
    path = tmp_path / "my problem.json"
    path.write_text((FROZEN / "problem-1.json").read_text().replace(old, new, 1))
    with pytest.raises(latpred.ClusterError, match=f"my problem.json: .*{message}"):
        latpred.partition(problem=path)
