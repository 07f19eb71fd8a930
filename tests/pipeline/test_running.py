"""Pipelines of real worker processes on the loopback interface."""

import os
import shutil
import signal
import subprocess
import time
from itertools import repeat

import numpy as np
import pytest

import latpred
from benchmarks.faults import SHAPE, children_of, numbered, three_hosts, worker_of
from benchmarks.loopback_ssh import ALIAS
from latpred.errors import ClusterError, RunError, UsageError
from latpred.pipeline.conditions import ObservedConditions
from latpred.profiles.target import Target
from tests.command import command_line, json_from, latpred_process, processes_naming, wait_until

PINS = {"one": "a", "two": "b", "three": "y"}


def numbers(outputs):
    return [frame["y"].flat[0] / 4 for frame in outputs]


def spread_plan(model, cluster):
    """Over all three hosts, though one could run it alone."""
    plan = latpred.partition(model, cluster).to_dict()
    return plan | {
        "placement": dict(zip(plan["units"], ["one", "two", "three", "two"], strict=True))
    }


def age_silence(pipeline, host):
    """Until the host is lost, in place of a timeout so short that a busy machine would trip it."""
    pool = pipeline.coordinator.pool
    remote = pool.remotes[host]

    def is_lost():
        remote.heard -= pool.patience_s
        return remote.fault

    wait_until(is_lost)


def test_the_command_runs_files_verifies_and_saves(model, tmp_path):
    cluster, frames, out = (
        three_hosts(tmp_path / "lab.toml", **PINS),
        tmp_path / "IN.NPY",
        tmp_path / "out.npz",
    )
    with frames.open("wb") as file:
        np.save(file, np.concatenate(list(numbered(7))))
    flags = "--inputs", frames, "--out", out, "--verify"
    report = json_from("run", model, "--cluster", cluster, *flags, run=latpred_process)
    assert (report["frames"], report["verification"]["passed"]) == (7, True)
    assert [stage["host"] for stage in report["stages"]] == ["one", "two", "three"]
    routes = [(link["sender"], link["receiver"]) for link in report["links"]]
    assert routes == [("one", "two"), ("two", "three"), ("three", "one")]
    assert list(report["slowdowns"]) == sorted(PINS) and report["own_cpu_ms"] > 0
    for key in ("throughput_per_s", "latency_ms"):
        assert report[key] > 0 and report[f"predicted_{key}"] == report["plan"][key]
    assert np.load(out)["y"].reshape(7, -1)[:, 0].tolist() == [0, 4, 8, 12, 16, 20, 24]


def test_order_bad_frames_and_a_slow_consumer(model, tmp_path):
    before, drawn = children_of(os.getpid()), []
    cluster = three_hosts(tmp_path / "lab.toml")
    with latpred.Pipeline(model, cluster, plan=spread_plan(model, cluster)) as pipeline:
        assert os.sched_getaffinity(worker_of(pipeline, "one")) == os.sched_getaffinity(0)
        assert pipeline.inputs == {"x": (SHAPE, "float32")}
        assert numbers(pipeline(numbered(300))) == list(range(300))
        for bad, cause in (
            (np.ones(3, "f"), "shape"),
            (np.ones(SHAPE), "float32"),
            ({"z": 1}, "no input"),
        ):
            with pytest.raises(RunError, match=f"{cause}.*Frames 0 to 1 were done") as raised:
                list(pipeline([*numbered(2), bad]))
            assert raised.value.frames_done == 2
        outputs = pipeline(drawn.append(0) or x for x in numbered(10_000))
        next(outputs)
        window = pipeline.coordinator.flow.window
        wait_until(lambda: pipeline.status().frames == 300 + 3 * 2 + 1 + window)
        assert len(drawn) == 1 + window
        with pytest.raises(UsageError, match="still on other inputs"):
            next(pipeline(numbered(1)))
        outputs.close()
        assert numbers(pipeline(numbered(3))) == [0, 1, 2]
    assert children_of(os.getpid()) == before


def test_workers_that_die_or_hang_cost_no_frame(model, tmp_path):
    cluster, found = three_hosts(tmp_path / "lab.toml"), []
    faults = {
        50: ("three", signal.SIGKILL),
        150: ("one", signal.SIGKILL),
        250: ("one", signal.SIGSTOP),
    }
    plan = spread_plan(model, cluster)
    with latpred.Pipeline(model, cluster, plan=plan, timeout="60s") as pipeline:
        for number, outputs in enumerate(pipeline(numbered(400))):
            found += numbers([outputs])
            if number in faults:
                os.kill(victim := worker_of(pipeline, faults[number][0]), faults[number][1])
                if faults[number][1] == signal.SIGSTOP:
                    age_silence(pipeline, faults[number][0])
        # The host that was not needed comes back by itself, and the plan with it.
        wait_until(lambda: pipeline.plan.placement == plan["placement"])
        assert numbers(pipeline(numbered(20))) == list(range(20))
        kinds = [event.kind for event in pipeline.events if event.kind != "switched"]
    assert found == list(range(400))
    assert sorted(kinds) == ["back", "lost", "lost", "lost", "restarted", "restarted"]
    assert not os.path.exists(f"/proc/{victim}")  # noqa: PTH110


def test_a_needed_host_that_stays_away_stops_the_run_and_names_the_frames(
    model, tmp_path, start_worker
):
    process, address = start_worker()
    cluster = tmp_path / "lab.toml"
    cluster.write_text(
        f'source = "a"\nkey_file = "lab.key"\n[hosts.a]\ndevice = "local"\nworker = "{address}"'
    )
    done = 0
    with latpred.Pipeline(model, cluster, timeout=5) as pipeline, pytest.raises(RunError) as raised:
        for done, _ in enumerate(pipeline(numbered(1000)), 1):
            if done == 20:
                process.kill()
    assert raised.value.frames_done == done
    assert f"Frames 0 to {done - 1} were done" in str(raised.value)


def test_a_wrong_belief_about_a_link_is_corrected_while_frames_flow(
    frozen_profile, tmp_path, monkeypatch
):
    """The link is typed in as far slower than loopback is, so the first plan leaves it idle."""
    # Other work on this machine must not change what is believed of the hosts.
    monkeypatch.setattr(ObservedConditions, "_watch_host", lambda *_: [])
    monkeypatch.setattr("latpred.pipeline.replanning._LASTING_S", 1)
    monkeypatch.setattr("latpred.pipeline.replanning._HOLD_S", 1)
    cluster = tmp_path / "lab.toml"
    hosts = '[hosts.a]\ndevice = "local"\n[hosts.b]\ndevice = "local"\n'
    cluster.write_text(f'source = "a"\n{hosts}[[links]]\nbetween = ["a", "b"]\nmbps = 0.01')
    name, end = "zoo:mobilenet_v2,resolution=128", time.monotonic() + 240
    frame = np.random.default_rng(0).random((1, 3, 128, 128), np.float32)
    with latpred.Pipeline(
        name, cluster, objective="throughput", max_cuts=1, adapt=True
    ) as pipeline:
        assert set(pipeline.plan.placement.values()) == {"a"}
        (expected,) = next(pipeline([frame])).values()
        after = 0
        for outputs in pipeline(repeat(frame)):
            np.testing.assert_allclose(*outputs.values(), expected, rtol=1e-3, atol=1e-4)
            after += any("b (" in event.text for event in pipeline.events)
            if after > 20:
                break
            assert time.monotonic() < end


def test_a_host_behind_ssh_and_nothing_left_after_a_kill(model, tmp_path, sshd):
    assert latpred.doctor(ALIAS, runtime="onnxruntime", ssh_config=sshd.config)
    shutil.copytree(Target("local").folder, Target(ALIAS).folder)
    cluster = tmp_path / "lab.toml"
    hosts = f'[hosts.a]\ndevice = "local"\n[hosts.b]\ndevice = "{ALIAS}"\npin = ["y"]\n'
    cluster.write_text(f'source = "a"\n{hosts}[[links]]\nbetween = ["a", "b"]\nmbps = 100')
    report = latpred.run(model, cluster, frames=5, verify=True)
    assert report.verification.passed and "b" in report.slowdowns
    with subprocess.Popen(
        command_line("run", model, "--cluster", cluster, "--frames", 10**9)
    ) as run:
        wait_until(lambda: any(sshd.temporary.glob("*/latpred-run-*/*")))
        run.kill()
    wait_until(lambda: not processes_naming(sshd.temporary) and not any(sshd.temporary.iterdir()))


def test_tflite_stages_run(shared, tmp_path):
    cluster = tmp_path / "lab.toml"
    shipped = next(
        x.path for x in latpred.devices() if (x.name, x.runtime) == ("amd-epyc", "litert")
    )
    shutil.copytree(shipped, Target("local", "litert").folder)
    path = shared / "models" / "third-party" / "vww_96_int8.tflite"
    plan = latpred.partition(path, three_hosts(cluster)).to_dict()
    plan["placement"] = {
        x: ["one", "two", "three"][i // 7 % 3] for i, x in enumerate(plan["units"])
    }
    report = latpred.run(path, cluster, plan=plan, frames=10, verify=True)
    assert (report.verification.difference, len(report.stages) > 3) == (0, True)
    assert len(report.slowdowns) == 3


def test_hosts_that_cannot_run_are_refused_before_any_starts(model, tmp_path):
    cluster = tmp_path / "lab.toml"
    for host, cause in (("gflops = 1", "cannot run a stage"), ('device = "pi4"', "onnx2tf")):
        cluster.write_text(f'source = "a"\n[hosts.a]\n{host}')
        with pytest.raises(ClusterError, match=cause):
            latpred.Pipeline(model, cluster)
