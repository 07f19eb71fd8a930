"""Which predicted time a plan uses, and its limit on peak memory."""

from dataclasses import replace

import pytest

import latpred
from latpred.errors import ClusterError, ProfileError, UsageError
from latpred.formats.options import InputOptions
from latpred.loading.models import load_model
from latpred.placement.building import build_problem
from latpred.placement.io.cluster_file import read_cluster
from tests.command import json_from
from tests.command import latpred as run
from tests.profiles.test_peak_memory import folding_network

MODEL = "zoo:mobilenet_v2"


@pytest.fixture
def cluster(tmp_path):
    """The other host is so slow that `local` runs all that it may."""

    def written(keys="", other="gflops = 0.01"):
        path = tmp_path / "lab.toml"
        path.write_text(
            f'source = "a"\n[hosts.a]\ndevice = "local"\n{keys}\n[hosts.b]\n{other}\n'
            '[[links]]\nbetween = ["a", "b"]\nmbps = 1000\n'
        )
        return path

    return written


@pytest.mark.parametrize("asked", [None, "best", "p90"])
def test_plans_use_the_mean_unless_asked(memory_profile, cluster, tmp_path, asked):
    statistic, times = asked or "mean", latpred.predict(MODEL, "local").statistics_ms
    assert times["mean"] > 1.05 * times["best"]
    workload = tmp_path / "work.toml"
    workload.write_text(f'[[models]]\nmodel = "{MODEL}"\nrate = 1\n')
    plan = latpred.partition(MODEL, cluster(), statistic=asked)
    swept = latpred.sweep(MODEL, cluster(), over=[1], statistic=asked)
    placed = latpred.place(workload, cluster(), statistic=asked)
    assert [x.to_dict()["statistic"] for x in (plan, swept, placed)] == [statistic] * 3
    found = [plan.latency_ms, swept.points[0].value, placed.value]
    assert found == pytest.approx([times[statistic]] * 3)


def test_the_terminal_names_the_statistic(memory_profile, cluster):
    command = ("partition", MODEL, "--cluster", cluster())
    assert "is the mean" in run(*command).stdout
    assert json_from(*command, "--statistic", "p90")["statistic"] == "p90"


def test_a_saved_plan_is_run_with_its_own_statistic(memory_profile, cluster):
    plan = latpred.partition("zoo:lenet", cluster(), statistic="best")
    with latpred.Pipeline("zoo:lenet", cluster(), plan=plan.to_dict()) as pipeline:
        assert (pipeline.plan.statistic, pipeline.plan.latency_ms) == ("best", plan.latency_ms)
    with pytest.raises(UsageError, match="its own statistic"):
        latpred.run("zoo:lenet", cluster(), plan=plan, statistic="mean")


def test_an_old_profile_plans_with_its_best_and_warns_only_if_asked(frozen_profile, cluster):
    plan, prediction = latpred.partition(MODEL, cluster()), latpred.predict(MODEL, "local")
    assert (plan.statistic, len(plan.warnings)) == ("best", len(prediction.warnings))
    assert plan.latency_ms == pytest.approx(prediction.latency_ms)
    assert "has no mean" in " ".join(latpred.partition(MODEL, cluster(), statistic="mean").warnings)
    with pytest.raises(ProfileError, match="beside busy cores"):
        latpred.partition(MODEL, cluster('load = "neighbours=1"'))
    with pytest.raises(ClusterError, match="cannot predict peak memory"):
        latpred.partition(MODEL, cluster("peak_memory_mb = 100"))


def test_a_host_that_knows_only_another_statistic_is_named(memory_profile, cluster):
    plan = latpred.partition(MODEL, cluster(other='device = "pi4"'))
    assert plan.statistic == "mean" and plan.hosts["b"].endswith("its 90th percentile")
    assert plan.to_dict()["other_statistics"] == {"b": "p90"}
    for command in (["partition"], ["sweep", "--vary", "bandwidth"]):
        printed = run(*command, MODEL, "--cluster", cluster(other='device = "pi4"')).stdout
        assert "is the mean, except for the 90th percentile on b." in printed


def test_busy_neighbours_slow_a_host(memory_profile, cluster):
    alone, beside = (latpred.partition(MODEL, cluster(x)) for x in ("", 'load = "neighbours=1"'))
    predicted = latpred.predict(MODEL, "local", load="neighbours=1")
    assert 1.02 * alone.latency_ms < beside.latency_ms == pytest.approx(predicted.mean_ms)


def test_a_plan_keeps_within_a_hosts_peak(memory_profile, cluster):
    whole_mb = latpred.predict(MODEL, "local").peak_memory_bytes / 1e6
    plan = latpred.partition(MODEL, cluster(f"peak_memory_mb = {whole_mb + 0.01}"))
    assert [x.peak_memory_bytes / 1e6 for x in plan.stages] == [whole_mb]
    plan = latpred.partition(MODEL, cluster(f"peak_memory_mb = {whole_mb - 8}"), max_cuts=1)
    (peak,) = (x.peak_memory_bytes / 1e6 for x in plan.stages if x.host == "a" and x.units)
    assert whole_mb - 20 < peak <= whole_mb - 8
    plan = latpred.partition(MODEL, cluster("peak_memory_mb = 10"))
    assert set(plan.placement.values()) == {"b"}
    with pytest.raises(ClusterError, match="pass the peak_memory_mb of a"):
        latpred.partition(MODEL, cluster("peak_memory_mb = 10"), keep_input=True)


def test_models_that_share_a_host_share_its_peak(memory_profile, cluster, tmp_path):
    whole_mb = latpred.predict("zoo:lenet", "local").peak_memory_bytes / 1e6
    workload = tmp_path / "work.toml"
    workload.write_text('[[models]]\nmodel = "zoo:lenet"\nrate = 1\n' * 2)
    for factor, hosts in ((2.1, {"a"}), (1.5, {"b"})):
        placed = latpred.place(workload, cluster(f"peak_memory_mb = {factor * whole_mb}"))
        assert {x for plan in placed.plans.values() for x in plan.placement.values()} == hosts


def test_a_stage_past_the_devices_memory_is_warned_of(memory_profile, cluster):
    for model, overflows in ((MODEL, False), ("zoo:alexnet", True)):
        warnings = " ".join(latpred.partition(model, cluster()).warnings)
        assert ("past the device's memory of 500 MB" in warnings) == overflows


def test_a_shipped_profile_does_not_know_the_size_of_the_users_memory(cluster):
    hosts = read_cluster(cluster(other='device = "amd-epyc"'))
    hosts = replace(hosts, hosts=dict.fromkeys("ab", hosts.hosts["b"]))
    memories = build_problem(load_model("zoo:lenet", InputOptions()), hosts).memories
    assert [memory.total_bytes for memory in memories.values()] == [None, None]


def test_models_that_overfill_a_device_only_together_are_warned_of(
    memory_profile, cluster, tmp_path
):
    count = int(500e6 / latpred.predict("zoo:lenet", "local").peak_memory_bytes) + 1
    workload = tmp_path / "work.toml"
    workload.write_text('[[models]]\nmodel = "zoo:lenet"\nrate = 1\n' * count)
    placed = latpred.place(workload, cluster(other="gflops = 0.0001"))
    assert "together, past the device's memory of 500 MB" in " ".join(placed.warnings)


def test_a_stages_peak_counts_constant_folding(memory_profile, cluster):
    peaks = [
        latpred.partition(folding_network(rows), cluster()).stages[0].peak_memory_bytes
        for rows in (1, 10_000)
    ]
    assert peaks[1] - peaks[0] == pytest.approx(40e6, rel=0.01)
