"""Peak memory: measured by the agent, learned on the simulated device, and shown."""

import csv
import sys
from contextlib import closing

import numpy as np
import onnx
import pytest

import latpred
from benchmarks.memory import true_peak_bytes
from latpred.agent.measure.random_data import write_with_weights
from latpred.device.agent_runner import AgentRunner
from latpred.device.embedding import without_pools
from latpred.device.transports.local import LocalTransport
from latpred.formats.onnx.writer import write_onnx
from latpred.fusion.rules import Rules
from latpred.fusion.search import find_kernels
from latpred.loading.models import load_model
from latpred.predictors.memory import memory_terms
from latpred.profiler.memory_profiling import collect_memory, fit_stored_memory
from latpred.profiler.networks.generator import Limits
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import open_store
from latpred.profiles.target import Target
from tests.command import json_from
from tests.command import latpred as run
from tests.simulated_device import DeviceWithMemory, SimulatedDevice, true_memory

MODEL = "zoo:mobilenet_v2"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It needs Linux.")


def embedded_file(graph, path):
    write_with_weights(path, *without_pools(write_onnx(graph)))
    return path


def test_a_generated_model_gets_its_weights_inside_its_file(tmp_path):
    graph = load_model("zoo:lenet").graph
    model = onnx.load(embedded_file(graph, tmp_path / "a.onnx"), load_external_data=False)
    onnx.checker.check_model(model)
    arrays = [onnx.numpy_helper.to_array(x) for x in model.graph.initializer]
    assert sum(x.nbytes for x in arrays) == graph.weight_bytes
    assert all(np.isfinite(x).all() for x in arrays)


@on_linux
def test_the_agent_measures_what_a_plain_process_takes_whatever_it_holds_itself(tmp_path):
    model = load_model("zoo:mobilenet_v1")
    truth = true_peak_bytes(embedded_file(model.graph, tmp_path / "a.onnx"), "onnxruntime")
    with closing(AgentRunner(Target("local"), LocalTransport())) as runner:
        runner.compute(load_model("zoo:alexnet"), 60)
        assert runner.memory(model, 60).peak_bytes == pytest.approx(truth, rel=0.1)


@on_linux
def test_measure_gives_the_peak():
    found = latpred.measure("zoo:lenet", "local", duration="0.1s")
    assert 20e6 < found.to_dict()["peak_memory_bytes"] < 200e6


def test_a_tensor_lives_until_its_last_reader():
    def live_tensors(skips):
        b = latpred.GraphBuilder("chain")
        first = b.layer("Exp", b.input((1, 250)))
        x = b.layer("Exp", b.layer("Exp", b.layer("Exp", first)))
        graph = b.build(b.add(x, first if skips else x))
        return memory_terms(find_kernels(graph, Rules()).kernels).live_bytes / 1000

    assert (live_tensors(False), live_tensors(True)) == (3, 4)


@pytest.mark.parametrize("name", ["alexnet", "mobilenet_v2", "mobilenet_v2,batch=8"])
def test_the_profile_learns_the_larger_of_the_loading_and_running_peaks(memory_profile, name):
    prediction = latpred.predict(f"zoo:{name}", "local")
    truth = true_memory(load_model(f"zoo:{name}").graph)
    assert prediction.peak_memory_bytes == pytest.approx(truth.peak_bytes, rel=0.03)
    assert (prediction.memory.activation_bytes > 1e6) == (truth.running_bytes > truth.loading_bytes)


def test_the_peak_is_in_every_output(memory_profile, tmp_path):
    data = json_from("predict", MODEL, "--device", "local")
    assert sum(data["memory"].values()) == data["peak_memory_bytes"]
    assert "Peak memory" in run("predict", MODEL, "--device", "local").stdout
    assert "Peak, MB" in run("predict", MODEL, "zoo:lenet", "--device", "local").stdout
    prediction = latpred.predict(MODEL, "local")
    latpred.write_csv(prediction, tmp_path / "a.csv")
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert int(row["peak_memory_bytes"]) == data["peak_memory_bytes"]
    latpred.write_report(prediction, tmp_path / "a.html")
    assert "Peak memory" in (tmp_path / "a.html").read_text()


def test_an_estimate_gives_no_peak():
    assert json_from("predict", MODEL, "--device", "pi4")["peak_memory_bytes"] is None


def learned(device, folder, seconds):
    with open_store(folder, device.platform) as store:
        collect_memory(device, store, Limits.usual(), Deadline(device.now + seconds, device.clock))
        return fit_stored_memory(store, Rules())


def test_short_runs_keep_to_their_time_and_add_up(tmp_path):
    device = DeviceWithMemory()
    assert (learned(device, tmp_path, 2), device.now) == (None, 0)
    assert (learned(device, tmp_path, 3.2), device.now) == (None, 3)
    assert learned(device, tmp_path, 3.2).networks == 12


def test_a_runner_that_cannot_measure_memory_gives_no_model(tmp_path):
    assert learned(SimulatedDevice(), tmp_path, 60) is None
