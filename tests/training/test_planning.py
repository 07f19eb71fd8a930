"""The planner, on what-if hosts whose answers can be worked out by hand."""

import subprocess
import sys

import pytest

import latpred
from latpred.errors import ClusterError, ProfileError
from latpred.training.planning.epoch_time import Stream, together_ms
from latpred.training.running.cutting import TorchTensorSpec, Traced
from tests.command import json_from
from tests.conftest import FROZEN
from tests.training.networks import Residual

LENET_BYTES = 4 * 61_706


def cluster(tmp_path, client="gflops = 1", mbps=10, server="gflops = 100"):
    path = tmp_path / "fleet.toml"
    hosts = "".join(f"[hosts.{x}]\nsamples = 6400\n{client}\n" for x in "ab")
    links = "".join(f'[[links]]\nbetween = ["{x}", "hub"]\nmbps = {mbps}\n' for x in "ab")
    path.write_text(f'server = "hub"\n{hosts}[hosts.hub]\n{server}\n{links}')
    return path


def by_key(plans):
    return {(plan.scheme, plan.cut): plan for plan in plans.plans}


def test_bytes_and_the_time_of_a_slow_link(tmp_path):
    plans = by_key(latpred.plan_training("zoo:lenet", cluster(tmp_path, "gflops = 1000", 1)))
    assert plans["fedavg", None].bytes_up == plans["fedavg", None].bytes_down == 2 * LENET_BYTES
    v1, turns, local = (plans[x, "maxpool2"] for x in ("splitfed-v1", "split", "local-loss"))
    weights = 4 * (6 * 26 + 16 * 151)
    assert (v1.bytes_up, v1.bytes_down) == (
        2 * (6400 * 1608 + weights),
        2 * (6400 * 1600 + weights),
    )
    assert v1.epoch_seconds == pytest.approx((v1.bytes_up + v1.bytes_down) / 2 * 8e-6, rel=0.01)
    assert turns.epoch_seconds == pytest.approx(2 * v1.epoch_seconds)
    assert local.epoch_seconds == pytest.approx(v1.epoch_seconds / 2, rel=0.01)


def test_weak_clients_hand_over_early_and_memory_and_depth_are_respected(tmp_path):
    weak = cluster(tmp_path, "gflops = 0.01", 1000)
    assert latpred.plan_training("zoo:lenet", weak).best.depth == 1
    assert latpred.plan_training("zoo:lenet", weak, min_depth=3).best.depth == 3
    assert latpred.plan_training("zoo:lenet", cluster(tmp_path, mbps=0.5)).best.scheme == "fedavg"
    small = latpred.plan_training("zoo:lenet", cluster(tmp_path, "gflops = 1\nmemory_mb = 3"))
    assert max(plan.client_memory_bytes for plan in small.plans) <= 3e6
    assert "fedavg" in {plan.scheme for plan in small.too_large}
    with pytest.raises(ClusterError, match="No plan fits the memory"):
        latpred.plan_training("zoo:lenet", cluster(tmp_path, "gflops = 1\nmemory_mb = 0.01"))
    with pytest.raises(ProfileError, match="--device pi4 --training"):
        latpred.plan_training("zoo:lenet", cluster(tmp_path, 'device = "pi4"'))


def test_clients_on_one_core_take_twice_as_long(tmp_path):
    seconds = [
        latpred.plan_training(
            "zoo:lenet", cluster(tmp_path, client, 1e6), schemes="fedavg"
        ).best.epoch_seconds
        for client in (
            "gflops = 1",
            'gflops = 1\nmachine = "box"',
            'gflops = 1\nmachine = "box"\ncores = 2',
        )
    ]
    assert seconds == pytest.approx([seconds[0], 2 * seconds[0], seconds[0]], rel=0.01)


def test_a_shared_server_is_divided_fairly_and_freed_when_a_client_ends():
    short, long, slow = (Stream(n, ms, {"server": 1}, 0) for n, ms in ((10, 1), (30, 1), (10, 10)))
    assert together_ms([short, long], {"server": 1}) == pytest.approx(40)
    assert together_ms([long, slow], {"server": 1}) == pytest.approx(100)


def test_a_modules_cuts_have_the_names_that_train_takes(tmp_path):
    plans = latpred.plan_training(Residual(), cluster(tmp_path), shapes={"x": (1, 1, 8, 8)})
    assert {"stem", "blocks.0.norm", "blocks"} <= set(plans.cuts)
    assert set(plans.cuts) <= set(
        Traced(Residual(), TorchTensorSpec.of_sample([1, 8, 8], "float32")).cuts.values()
    )
    inside, after = (by_key(plans)["split", x].bytes_down for x in ("blocks.0.norm", "blocks.0"))
    assert inside == pytest.approx(2 * after, rel=0.01)  # the skip crosses too


def test_the_command_ranks_and_plots_for_a_cluster_of_format_1(tmp_path):
    flags = "--cluster", FROZEN / "cluster-1-training.toml", "--plot", tmp_path / "plans.svg"
    printed = json_from("plan-training", "zoo:resnet18,resolution=32", *flags)
    seconds = [plan["epoch_seconds"] for plan in printed["plans"]]
    assert seconds == sorted(seconds) and len({plan["scheme"] for plan in printed["plans"]}) == 6
    assert printed["samples"] == {"first": 1000, "second": 3000}
    assert "what-if estimate" in (tmp_path / "plans.svg").read_text()


def test_planning_needs_no_pytorch(tmp_path):
    script = (
        "import sys, latpred; latpred.plan_training('zoo:lenet', sys.argv[1]); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, cluster(tmp_path)], text=True)
    assert "torch" not in loaded.split()
