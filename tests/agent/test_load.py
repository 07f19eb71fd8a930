"""Typing, reading and creating a load. The GPU is a stand-in for nvidia-smi."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.loopback_ssh import ALIAS
from latpred.agent.measure import load_gauge, machine
from latpred.agent.measure.load_gauge import LoadGauge, memory_in_use
from latpred.device.agent_runner import AgentRunner
from latpred.device.connection import Route, connect
from latpred.device.runner import BackgroundLoad, Effort, LoopSetting
from latpred.device.transports.local import LocalTransport
from latpred.errors import MeasurementError, UsageError
from latpred.loading.models import load_model
from latpred.predictors.load import Load, parse_load
from latpred.profiles.target import Target
from tests.command import processes_naming, wait_until

LENET = load_model("zoo:lenet")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (0, Load(0)),
        ("50%", Load(0.5)),
        (" Live", "live"),
        ("cpu=1.5, memory=40%,temperature=70", Load(1.5, 0.4, 70)),
        ({"gpu": 0.25}, Load(gpu=0.25)),
    ],
)
def test_a_load_is_read_as_typed(given, expected):
    assert parse_load(given) == expected


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        *((text, "such as 0.5") for text in ("", "busy", "nan", "1,2", "temperature=9%", True)),
        (-1, "0 to 100"),
        ("memory=40", "% sign"),
        ("temp=70", "Choose from|Did you mean"),
    ],
)
def test_a_bad_load_gets_its_remedy(given, remedy):
    with pytest.raises(UsageError, match=remedy):
        parse_load(given)


def test_memory_that_caches_hold_is_not_in_use(tmp_path):
    (tmp_path / "meminfo").write_text("MemTotal: 800 kB\nMemFree: 8 kB\nMemAvailable: 600 kB\n")
    assert memory_in_use(tmp_path / "meminfo") == 0.25
    assert memory_in_use(tmp_path / "none") is None


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("35, 2000, 8000, 61", (0.35, 0.25, 61)),
        ("0, [N/A], [N/A], 40", (0, None, 40)),
        ("No devices were found", (None, None, None)),
    ],
)
def test_a_gpu_gives_the_figures_that_it_has(tmp_path, monkeypatch, printed, expected):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{printed}'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    load = Load(**LoadGauge(2, "cpu").read(0.01, 55))
    assert (load.temperature, load.gpu, load.gpu_memory, load.gpu_temperature) == (55, *expected)


@pytest.mark.parametrize(("threads", "used_s", "load"), [(1, 3, 0), (1, 1, 2), (2, 4, 0.5)])
def test_the_load_is_the_time_that_others_took_for_each_second_given(
    monkeypatch, threads, used_s, load
):
    clock = SimpleNamespace(
        perf_counter=chain([0], repeat(3)).__next__, process_time=iter([0, used_s]).__next__
    )
    monkeypatch.setattr(load_gauge, "time", clock)
    assert load_gauge.competing_work(threads, 1) == load


def agent_part(folder, name):
    """The process that the test's own agent started under this name."""
    lines = processes_naming(folder).items()
    return next((pid for pid, line in lines if line.endswith(f"agent.pyz\0{name}\0")), None)


def threads_of(pid):
    return len(list(Path(f"/proc/{pid}/task").iterdir()))


def test_the_load_rests_between_visits_and_dies_with_a_killed_agent(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with closing(AgentRunner(Target("local"), LocalTransport())) as runner:
        visit = runner.time_loop(
            LENET, LoopSetting(BackgroundLoad(2, "memory"), reads_load=True), Effort(2, 0.05, 0), 60
        )
        assert 2 <= len(visit.whole_ms) <= 200
        load = agent_part(tmp_path, "load")
        wait_until(lambda: threads_of(load) == 1)
        with ThreadPoolExecutor() as pool:
            long = pool.submit(
                runner.time_loop,
                LENET,
                LoopSetting(BackgroundLoad(2), reads_load=True),
                Effort(2, 200, 0),
                600,
            )
            try:
                wait_until(lambda: threads_of(load) == 1 + 2 * machine.cores())
            finally:
                os.kill(agent_part(tmp_path, "serve"), signal.SIGKILL)
            with pytest.raises(MeasurementError):
                long.result()
        wait_until(lambda: not processes_naming(tmp_path))


def test_a_load_over_ssh_leaves_nothing(sshd):
    address = Route(ssh_config=sshd.config).address_for(ALIAS, "onnxruntime")
    with connect(Target(ALIAS), address) as runner:
        assert (
            runner.time_loop(
                LENET, LoopSetting(BackgroundLoad(0.5), reads_load=True), Effort(2, 0.05, 0), 60
            ).mean_ms
            > 0
        )
        assert agent_part(sshd.folder, "load")
    wait_until(lambda: not processes_naming(sshd.folder, but="sshd"))
