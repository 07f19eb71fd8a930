"""One suite for every runtime, through the real agent."""

import io
import os
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager

import pytest

from latpred import GraphBuilder
from latpred.device.agent.frames import read_frame, write_frame
from latpred.device.connection import AgentRunner, agent_zipapp, connect
from latpred.device.runner import Effort
from latpred.device.target import RUNTIMES, Target, TargetQuery
from latpred.device.transports.local import LocalTransport
from latpred.errors import DeviceError, MeasurementError, MeasurementTimeoutError, UsageError
from latpred.loading.models import load_model
from latpred.zoo.generator import random_network
from tests.onnx_models import parsed

BRIEF = Effort(runs=3, seconds=0, patience_s=0)
LENET = load_model("zoo:lenet")


class WatchedTransport(LocalTransport):
    def __init__(self):
        self.processes = []

    @contextmanager
    def start_agent(self, zipapp, log):
        with super().start_agent(zipapp, log) as process:
            self.processes.append(process)
            yield process


@pytest.fixture(params=RUNTIMES)
def agent(request):
    transport = WatchedTransport()
    runner = AgentRunner(Target("local", request.param), transport)
    yield runner, transport.processes
    runner.close()
    assert all(process.poll() is not None for process in transport.processes)
    assert not any(process.args[1].exists() for process in transport.processes)


def test_a_trace_times_every_layer_exactly_once(agent):
    for model in (load_model(random_network(seed)) for seed in range(12)):
        visit = agent[0].trace(model, BRIEF, 60)
        traced = sorted(name for kernel in visit.kernels for name in kernel.layers)
        assert traced == sorted(layer.name for layer in model.graph.layers)
        assert all(len(k.samples_ms) == 4 and min(k.samples_ms) > 0 for k in visit.kernels)


def test_the_executed_graph_shows_what_fused(agent):
    b = GraphBuilder()
    x = b.conv(b.input((1, 32, 8, 8)), 32, 3, activation="relu")
    kernels = agent[0].inspect(load_model(b.build(b.layer("Softmax", x))), 60).kernels
    assert [k.layers for k in kernels if k.layers] == [("conv1", "relu1"), ("softmax1",)]


def test_a_refused_model_is_one_failed_measurement(agent):
    runner, processes = agent
    with pytest.raises(MeasurementError, match="Blur"):
        runner.time(
            load_model(parsed("g (float[2] x) => (float[2] y) {y = acme.Blur(x)}")), BRIEF, 60
        )
    assert len(runner.time(LENET, BRIEF, 60).whole_ms) == 3
    assert len(processes) == 1


@pytest.mark.parametrize(
    ("fault", "error", "timeout_s"),
    [(signal.SIGKILL, MeasurementError, 60), (signal.SIGSTOP, MeasurementTimeoutError, 0.3)],
)
def test_a_crash_or_a_hang_is_one_failed_measurement(agent, fault, error, timeout_s):
    runner, processes = agent
    runner.time(LENET, BRIEF, 60)
    os.kill(processes[0].pid, fault)
    with pytest.raises(MeasurementError) as raised:
        runner.time(LENET, BRIEF, timeout_s)
    assert raised.type is error
    assert len(runner.time(LENET, BRIEF, 60).whole_ms) == 3


def test_a_missing_provider_is_an_error():
    with (
        pytest.raises(DeviceError, match="no provider 'quantum'"),
        connect(Target("local", provider="quantum")),
    ):
        pass


def test_the_agent_is_python_3_9_and_imports_nothing_of_latpred(tmp_path):
    import ast

    with zipfile.ZipFile(io.BytesIO(agent_zipapp())) as archive:
        for name in archive.namelist():
            ast.parse(archive.read(name), feature_version=(3, 9))
    (tmp_path / "agent.pyz").write_bytes(agent_zipapp())
    script = (
        "import sys, latpred_agent.server, latpred_agent.runtimes.onnxruntime; print(*sys.modules)"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "agent.pyz")}
    loaded = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert not {"latpred", "onnx", "sklearn", "scipy"} & set(loaded.split())


def test_noise_between_frames_is_skipped():
    stream = io.BytesIO()
    stream.write(b"Welcome!\n\x00lat")
    write_frame(stream, {"a": 1}, b"payload")
    stream.seek(0)
    assert read_frame(stream) == ({"a": 1}, b"payload")
    with pytest.raises(EOFError):
        read_frame(stream)


@pytest.mark.parametrize("name", ["../up", "a/b", "-o", "", ".", "a b", "x" * 65])
def test_a_device_name_is_never_a_path(name):
    with pytest.raises(UsageError, match="not a device name"):
        TargetQuery.parse(name)


def test_letter_case_and_full_provider_names_mean_the_same_target():
    query = TargetQuery.parse("LOCAL", "OnnxRuntime", "CPUExecutionProvider")
    assert query.with_defaults() == Target("local")
