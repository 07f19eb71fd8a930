"""One suite for every runtime, through the real agent."""

import ast
import io
import os
import signal
import subprocess
import sys
import zipfile
from contextlib import closing

import numpy as np
import pytest

from latpred import GraphBuilder
from latpred.agent.protocol.frames import read_frame, write_frame
from latpred.agent.runtimes.openvino import _run_times
from latpred.device.agent_process import agent_zipapp
from latpred.device.agent_runner import AgentRunner
from latpred.device.connection import connect
from latpred.device.runner import Effort
from latpred.device.transports.local import LocalTransport
from latpred.errors import DeviceError, MeasurementError, MeasurementTimeoutError, UsageError
from latpred.fusion.rules import Rules
from latpred.loading.models import load_model
from latpred.lowering.conversion import lower
from latpred.profiler.networks.generator import Limits, random_network
from latpred.profiler.pieces import trace_by_pieces
from latpred.profiles.target import RUNTIMES, Target, TargetQuery
from tests.command import processes_naming, wait_until
from tests.onnx_models import parsed
from tests.valued_graphs import assert_same, output_of, with_values

BRIEF = Effort(runs=3, seconds=0, patience_s=0)
LENET = load_model("zoo:lenet")
SMALL = Limits(20_000_000, 2_000_000, 20_000_000)
# LiteRT lacks the first two, lowering makes up an LSTM's weights, and rounding can flip an ArgMax.
NOT_COMPARABLE = ("GRU", "IsNaN", "LSTM", "ArgMax", "ReduceL2")
# OpenVINO 2026.5 computes attention wrongly where there are as many heads as tokens.
NETWORKS = [
    graph
    for graph in (random_network(seed, SMALL, NOT_COMPARABLE) for seed in range(20))
    if not any(
        x.op == "MatMul" and len(set(x.output.shape[1:3])) == 1 < len(x.output.shape) - 2
        for x in graph.layers
    )
]


@pytest.fixture(scope="module", params=[*RUNTIMES, "tflite-runtime"])
def agent(request, tmp_path_factory):
    is_old = request.param == "tflite-runtime"
    python = str(request.getfixturevalue("old_litert")) if is_old else None
    scratch = tmp_path_factory.mktemp("agent")

    class InScratch(LocalTransport):
        def python_command(self, program):
            return ["env", f"TMPDIR={scratch}", *super().python_command(program)]

    target = Target("local", "litert" if is_old else request.param)
    with closing(AgentRunner(target, InScratch(python))) as runner:
        assert (runner.setup.package == "tflite-runtime") == is_old
        runner.scratch = scratch
        yield runner
    assert not any(scratch.glob("latpred-*")) and not processes_naming(scratch)


@pytest.fixture(scope="module")
def expected_outputs(runner):
    return [(graph, output_of(runner, graph)) for graph in map(with_values, NETWORKS)]


def test_all_compute_the_same_outputs(agent, expected_outputs):
    for graph, expected in expected_outputs:
        assert_same(output_of(agent, graph), expected)


def test_a_trace_times_every_layer_exactly_once(agent):
    for graph in (lower(network, agent.target.dialect) for network in NETWORKS):
        if agent.target.is_black_box:
            visit = trace_by_pieces(agent, graph, Rules(), 60)
        else:
            visit = agent.trace(load_model(graph), BRIEF, 60)
        traced = sorted(name for kernel in visit.kernels for name in kernel.layers)
        assert traced == sorted(layer.name for layer in graph.layers)
        assert min(min(kernel.samples_ms) for kernel in visit.kernels) > 0 < min(visit.whole_ms)


def test_the_executed_graph_shows_what_fused_unless_it_is_a_black_box(agent):
    b = GraphBuilder()
    x = b.conv(b.input((1, 32, 8, 8)), 32, 3, activation="relu")
    model = load_model(b.build(b.layer("Softmax", x)))
    if agent.target.is_black_box:
        with pytest.raises(MeasurementError, match="does not show"):
            agent.inspect(model, 60)
    else:
        kernels = agent.inspect(model, 60).kernels
        assert [k.layers for k in kernels if k.layers] == [("conv1", "relu1"), ("softmax1",)]


def test_a_refused_model_is_one_failed_measurement(agent):
    refused = load_model(parsed("g (float[2] x) => (float[2] y) {y = acme.Blur(x)}"))
    agent.agent.start()
    starts = agent.agent.starts
    with pytest.raises(MeasurementError, match="Blur"):
        agent.time(refused, BRIEF, 60)
    turns = agent.time_each([LENET.graph, refused.graph, LENET.graph], 2, BRIEF, 60)
    assert list(map(len, turns.times_ms)) == [2, 0, 2]
    assert agent.agent.starts == starts


@pytest.mark.parametrize(
    ("fault", "error", "timeout_s"),
    [(signal.SIGSEGV, MeasurementError, 60), (signal.SIGSTOP, MeasurementTimeoutError, 0.3)],
)
def test_a_crash_or_a_hang_is_one_failed_measurement_and_leaves_nothing(
    agent, fault, error, timeout_s
):
    agent.time(LENET, BRIEF, 60)
    (server,) = processes_naming(agent.scratch)
    os.kill(server, fault)
    with pytest.raises(MeasurementError) as raised:
        agent.time(LENET, BRIEF, timeout_s)
    assert raised.type is error
    wait_until(lambda: not any(agent.scratch.glob("latpred-*")))
    assert not processes_naming(agent.scratch)
    assert len(agent.time(LENET, BRIEF, 60).whole_ms) == 3


def test_a_missing_provider_is_an_error(agent):
    with (
        pytest.raises(DeviceError, match="no provider 'cuda'"),
        connect(Target("local", agent.target.runtime, provider="cuda")),
    ):
        pass


def test_a_full_disk_stops_the_run_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with connect(Target("local")) as runner:
        (next(tmp_path.glob("latpred-*")) / "model.onnx").symlink_to("/dev/full")
        with pytest.raises(DeviceError, match="is full") as raised:
            runner.time(LENET, BRIEF, 60)
    assert not isinstance(raised.value, MeasurementError)


def test_a_missing_runtime_names_its_package(old_litert):
    with pytest.raises(DeviceError, match="pip install openvino"):
        AgentRunner(Target("local", "openvino"), LocalTransport(str(old_litert)))


@pytest.mark.parametrize("runs_us", [[900, 500, 640, 510, 505], [40, 3, 3, 3, 3], [5, 0, 0, 0]])
def test_the_least_run_is_recovered_from_running_means_in_whole_microseconds(runs_us):
    means_us = (np.cumsum(runs_us) // np.arange(1, len(runs_us) + 1)).tolist()
    assert min(_run_times(means_us)) * 1000 == pytest.approx(min(runs_us) + 0.5, abs=1, rel=0.01)


def test_the_agent_is_python_3_9_and_imports_nothing_of_latpred(tmp_path):
    with zipfile.ZipFile(io.BytesIO(agent_zipapp())) as archive:
        for name in archive.namelist():
            ast.parse(archive.read(name), feature_version=(3, 9))
    (tmp_path / "agent.pyz").write_bytes(agent_zipapp())
    script = (
        "import sys, latpred_agent.agent.server, latpred_agent.agent.supervisor\n"
        + "".join(f"import latpred_agent.agent.runtimes.{name}\n" for name in RUNTIMES)
        + "print(*(name for name, module in sys.modules.items() if module))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "agent.pyz")}
    loaded = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert not {"latpred", "onnx", "sklearn", "scipy", "openvino_telemetry"} & set(loaded.split())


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
