import subprocess

import pytest

from benchmarks.faults import counting_model
from latpred.pipeline.workers import speed_check
from tests.command import command_line


@pytest.fixture(autouse=True)
def _short_speed_check(monkeypatch):
    monkeypatch.setattr(speed_check, "CHECK_S", 0.01)


@pytest.fixture
def model(tmp_path, frozen_profile):
    return counting_model(tmp_path / "count.onnx")


@pytest.fixture
def start_worker(tmp_path):
    """Starts one by hand, on a free loopback port, and gives its process and address."""
    started = []

    def start(program=None):
        flags = ["--key-file", str(tmp_path / "lab.key"), "--listen", "127.0.0.1:0"]
        command = [*(program or command_line("worker")), *flags]
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        line = next(line for line in started[-1].stderr if "Listening" in line)
        return started[-1], line.split()[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
