"""The whole profiler, against a simulated device with known rules and a known cost law."""

from dataclasses import replace

import numpy as np
import pytest

import latpred
from latpred.device.runner import Health
from latpred.errors import DeviceError
from latpred.fusion.rules import Rules
from latpred.graph.operators import macs_of
from latpred.loading.models import load_model
from latpred.profiler.collection import TRAINING_ROUNDS
from latpred.profiler.networks.generator import Limits, random_network
from latpred.profiler.networks.sizing import limits_for
from latpred.profiler.profiling import make_profile
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import Role, open_store
from latpred.profiles.predicting import predict_graph
from latpred.profiles.target import Target
from tests.simulated_device import CALL_MS, TRACING_MS, SimulatedDevice, true_ms

TARGET = Target("simulated")
MODELS = [
    "zoo:resnet50",
    "zoo:mobilenet_v2",
    "zoo:mobilenet_v3_small",
    "zoo:shufflenet_v2",
    "zoo:vgg16",
]


def profile(device, seconds, target=TARGET):
    with open_store(target.folder, device.platform) as store:
        deadline = Deadline(device.now + seconds, device.clock, device.sleep)
        return make_profile(target, device, store, deadline)


def tallies(role):
    with open_store(TARGET.folder, SimulatedDevice.platform) as store:
        return store.tallies(role)


def interrupt_at(number):
    def fault(call):
        if call == number:
            raise KeyboardInterrupt

    return fault


def test_the_cost_law_is_recovered_within_the_budget_despite_noise():
    device = SimulatedDevice(busy_share=0.15)
    record = profile(device, 120).record
    assert 115 < device.now <= 120
    assert record.correction.tracing_ms == pytest.approx(TRACING_MS, rel=0.05)
    assert record.correction.call_ms == pytest.approx(CALL_MS, rel=0.25)
    assert record.accuracy["kernel"].mape < 2 < record.accuracy["flops"].mape
    for name in MODELS:
        expected = true_ms(load_model(name).graph)
        assert latpred.predict(name, "simulated").latency_ms == pytest.approx(expected, rel=0.03)
    assert not {t.name for t in tallies(Role.VALIDATION)} & {t.name for t in tallies(Role.TRAINING)}


def test_the_forests_follow_a_cache_cliff_that_their_linear_part_misses():
    device = SimulatedDevice()
    device.cache_bytes = 600_000
    made = profile(device, 60)
    forests = made.kernel_model.forests
    flat = replace(forests, number=np.zeros_like(forests.number))
    linear = replace(made, kernel_model=replace(made.kernel_model, forests=flat))
    models = [load_model(random_network(seed, family="cnn")) for seed in range(5000, 5030)]

    def error(fitted):
        ratios = [
            predict_graph(x, fitted, "kernel").latency_ms / true_ms(x.graph, device.cache_bytes)
            for x in models
        ]
        return np.mean(abs(np.array(ratios) - 1))

    assert error(made) < 0.05 and error(linear) > 2 * error(made)


def test_the_layer_method_recovers_a_law_without_fusion_or_layouts(memory_profile):
    b = latpred.GraphBuilder()
    x = b.input((64, 512))
    for _ in range(4):
        x = b.dense(x, 512)
    graph = b.build(x)
    predicted = latpred.predict(graph, "local", method="layer")
    assert predicted.latency_ms == pytest.approx(true_ms(graph), rel=0.05)


@pytest.mark.usefixtures("few_trees")
def test_a_crash_and_a_hang_cost_one_measurement_each():
    device = SimulatedDevice(fault={5: "crash", 9: "hang"}.get)
    warnings = profile(device, 20).record.warnings
    assert "2 measurement(s) failed during profiling, and were left out." in warnings
    assert device.now <= 20


@pytest.mark.usefixtures("few_trees")
def test_an_interrupted_run_loses_one_measurement_and_resumes():
    with pytest.raises(KeyboardInterrupt):
        profile(SimulatedDevice(fault=interrupt_at(25)), 20)
    before, probes = tallies(Role.TRAINING), tallies(Role.PROBE)
    assert sum(t.visits for t in before + tallies(Role.VALIDATION) + tallies(Role.REFERENCE)) == 24
    profile(SimulatedDevice(), 30)
    after = tallies(Role.TRAINING)
    assert tallies(Role.PROBE) == probes
    assert len(after) > len(before)
    assert [(t.name, t.visits) for t in after[: len(before)]] == [
        (t.name, TRAINING_ROUNDS) for t in before
    ]


@pytest.mark.usefixtures("few_trees")
def test_a_failed_run_leaves_the_previous_profile():
    profile(SimulatedDevice(), 15)
    before = latpred.predict("zoo:lenet", "simulated")
    with pytest.raises(DeviceError, match="in a row failed"):
        profile(SimulatedDevice(fault=lambda call: "crash"), 15)
    assert latpred.predict("zoo:lenet", "simulated") == before


@pytest.mark.usefixtures("few_trees")
def test_a_run_with_no_time_still_gives_a_profile_and_its_predictions_say_how_rough():
    profile(SimulatedDevice(), 0.5)
    (warning,) = [w for w in latpred.predict("zoo:lenet", "simulated").warnings if "rough" in w]
    assert "fusion probe" in warning and "only 1 network" in warning


@pytest.mark.usefixtures("few_trees")
def test_a_run_too_short_for_its_probes_keeps_the_earlier_rules():
    rules, device = profile(SimulatedDevice(), 15).record.rules, SimulatedDevice()
    with open_store(TARGET.folder, device.platform, fresh=True) as store:
        assert make_profile(TARGET, device, store, Deadline(1, device.clock)).record.rules == rules


class HotDevice(SimulatedDevice):
    """It warms by a degree in each second of work, and cools by `cooling` in each of rest."""

    def __init__(self, celsius, cooling):
        super().__init__()
        self._celsius, self._cooling, self.rested_s = celsius, cooling, 0

    def sleep(self, seconds):
        super().sleep(seconds)
        self.rested_s += seconds

    def health(self):
        celsius = self._celsius + self.now - self.rested_s * (1 + self._cooling)
        return Health(celsius, 80, throttled=celsius >= 80)


@pytest.mark.usefixtures("few_trees")
def test_a_hot_device_rests_before_it_throttles():
    device = HotDevice(celsius=70, cooling=3)
    record = profile(device, 30).record
    assert device.rested_s > 2 and device.now <= 30
    assert record.conditions.hottest_c < 80 and not record.conditions.throttled_visits
    assert any("heat sink" in warning for warning in record.warnings)


@pytest.mark.usefixtures("few_trees")
def test_a_device_that_never_cools_still_gets_a_profile():
    device = HotDevice(celsius=85, cooling=0)
    record = profile(device, 30).record
    assert device.now <= 30 and record.networks > 20 and record.conditions.throttled_visits > 20


def test_networks_are_fitted_to_a_small_or_slow_device():
    small, slow = SimulatedDevice(), SimulatedDevice()
    small.setup = replace(small.setup, memory_bytes=100 << 20)
    slow._alone_ms = lambda graph: 200 * true_ms(graph)
    assert limits_for(SimulatedDevice()) == Limits.usual()
    for seed in range(15):
        assert random_network(seed, limits_for(small)).weight_bytes < 7 << 20
        assert sum(map(macs_of, random_network(seed, limits_for(slow)).layers)) < 40e6


class Accelerator(SimulatedDevice):
    """Each call waits 0.2 ms, and copies its inputs and outputs at 1 GB/s."""

    target = Target("simulated", provider="gpu")

    def _alone_ms(self, graph):
        copied = sum(tensor.size_bytes for tensor in (*graph.inputs, *graph.outputs))
        return 0.2 + copied / 1e6 + sum(0.01 + macs_of(layer) / 1e8 for layer in graph.layers)


def test_an_accelerators_copies_are_not_taken_for_its_kernels(monkeypatch):
    monkeypatch.setattr("latpred.profiler.profiling.detect_rules", lambda *_: Rules("timing"))
    device = Accelerator()
    profile(device, 40, Accelerator.target)
    for name in MODELS:
        expected = device._alone_ms(load_model(name).graph)
        assert float(latpred.predict(name, "simulated")) == pytest.approx(expected, rel=0.25)


class BlackBoxWithCache(SimulatedDevice):
    """A network fetches what the rest of it pushed out of a cache of 1 MB, at 5 GB/s."""

    target = Target("simulated", runtime="litert")

    def _alone_ms(self, graph):
        fetched = sum(min(t.size_bytes, 1 << 20) for x in graph.layers for t in x.weights)
        is_cold = len(graph.layers) > 1 and min(graph.weight_bytes / (16 << 20), 1)
        return sum(0.002 + macs_of(x) / 1e8 for x in graph.layers) + is_cold * fetched / 5e6


def test_a_black_boxs_kernels_pay_for_the_weights_that_their_pieces_found_cached(monkeypatch):
    monkeypatch.setattr("latpred.profiler.profiling.detect_rules", lambda *_: Rules("timing"))
    device = BlackBoxWithCache()
    profile(device, 25, device.target)
    for name in MODELS[:4]:
        expected = device._alone_ms(load_model(name).in_format("tflite").graph)
        assert float(latpred.predict(name, "simulated")) == pytest.approx(expected, rel=0.1)
