"""The small networks that measure what the random ones lack."""

from itertools import islice

import pytest

import latpred
from latpred.device.runner import Effort, Visit
from latpred.errors import MeasurementError
from latpred.fusion.rules import Rules
from latpred.graph.operators import kind_of, macs_of
from latpred.loading.models import Model
from latpred.profiler.collection import Collector
from latpred.profiler.networks.generator import Limits
from latpred.profiler.networks.supplements.networks import GROUPS, cases_for, supplement
from latpred.profiler.networks.supplements.rotation import Rotation
from latpred.profiler.profiling import make_profile
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import Role, open_store
from latpred.profiles.target import Target
from tests.simulated_device import SimulatedDevice, true_ms

SMALL = Limits(15_000_000, 1_000_000, 500_000)
TARGET = SimulatedDevice.target


def networks(limits=SMALL, target=TARGET):
    groups = {group: cases_for(group, target).values() for group in GROUPS}
    return [
        supplement(group, cases, limits, target.dialect) for group, cases in groups.items() if cases
    ]


@pytest.fixture
def supplements():
    """They are measured here, unlike in the profiler's other tests."""


@pytest.fixture
def store():
    with open_store(TARGET.folder, SimulatedDevice.platform) as opened:
        yield opened


class OldDevice(SimulatedDevice):
    def __init__(self, lacks):
        super().__init__()
        self._lacks, self.supplement_s, self.decoder_s = lacks, 0.0, 0.0

    def trace(self, model, effort, timeout_s):
        start = self.now
        if self._lacks(model):
            self.now += 0.01
            raise MeasurementError("no such operator")
        visit = super().trace(model, effort, timeout_s)
        if model.graph.step:
            self.decoder_s += self.now - start
        elif "#" in model.name:
            self.supplement_s += self.now - start
        return visit


def collect(device, store, seconds):
    deadline = Deadline(device.now + seconds, device.clock, device.sleep)
    collector = Collector(device, store, Rules(), SMALL, deadline)
    collector.run(lambda: deadline.left_s, lambda: None, lambda health: None)


def test_one_rotation_has_enough_samples_of_what_real_models_use():
    kinds = [kind_of(layer) for graph in networks() for layer in graph.layers]
    wanted = (
        "Einsum STFT STFT.bluestein DFT Resize.fractional Resize.cubic Resize.antialiased TopK "
        "NonMaxSuppression ScatterND.elements ScatterElements GatherND GatherElements ReduceL2 "
        "ConvInteger Conv.dynamic com.microsoft:Attention com.microsoft:SkipLayerNormalization"
    )
    assert [kind for kind in wanted.split() if kinds.count(kind) < 3] == []


def test_integer_convolutions_have_weights_of_both_signs():
    layers = [x for graph in networks() for x in graph.layers if x.op == "ConvInteger"]
    assert {layer.input(1).dtype for layer in layers} == {"int8", "uint8"}


def test_onnx_runtime_traces_every_case(runner):
    for graph in networks():
        visit = runner.trace(Model(graph.name, graph), Effort(1, 0, 0), 60)
        traced = {name for kernel in visit.kernels for name in kernel.layers}
        assert traced == {layer.name for layer in graph.layers}, graph.name


def test_litert_gets_only_the_cases_that_a_tflite_file_can_hold():
    ops = {
        layer.op for graph in networks(target=Target("local", "litert")) for layer in graph.layers
    }
    assert "ReduceMax" in ops and not any(op.startswith("com.microsoft") for op in ops)


def test_a_slow_device_gets_smaller_kernels():
    small, usual = (
        sum(macs_of(layer) for graph in networks(limits) for layer in graph.layers)
        for limits in (SMALL, Limits.usual())
    )
    assert small < usual / 20


def test_a_resumed_rotation_goes_on_where_it_stopped(store):
    names = []
    for count in (5, len(GROUPS) - 4, len(GROUPS)):
        for graph in islice(Rotation(store, SMALL, TARGET), count):
            store.record(Role.SUPPLEMENT, graph.name, Visit((1.0,)), graph)
            names.append(graph.name)
    assert names == [f"{group}#0" for group in GROUPS] * 2 + ["arithmetic#1"]


def test_they_take_a_tenth_of_the_time(store):
    device = OldDevice(lacks=lambda model: False)
    collect(device, store, 15)
    assert 0.06 < device.supplement_s / device.now < 0.11
    assert 0.06 < device.decoder_s / device.now < 0.13


@pytest.mark.usefixtures("few_trees")
def test_a_refused_operator_costs_no_other_and_gives_no_warning(store):
    device = OldDevice(lacks=lambda model: any(x.op == "Sum" for x in model.graph.layers))
    device.inspect = SimulatedDevice().inspect
    profile = make_profile(device.target, device, store, Deadline(20, device.clock, device.sleep))
    assert not [warning for warning in profile.record.warnings if "failed" in warning]
    for op, is_estimated in (("Sum", True), ("Min", False)):
        b = latpred.GraphBuilder()
        graph = b.build(b.layer(op, b.input((1, 32, 32, 32)), b.input((1, 32, 32, 32))))
        prediction = latpred.predict(graph, "simulated")
        assert prediction.kernels[0].estimated == is_estimated
    assert prediction.latency_ms == pytest.approx(true_ms(graph), rel=0.1)


def test_any_number_of_refusals_in_a_row_ends_no_profile(store):
    collect(OldDevice(lacks=lambda model: "#" in model.name), store, 5)
    assert sum(tally.failures for tally in store.tallies(Role.SUPPLEMENT)) > 10


def test_a_case_that_was_refused_alone_is_not_tried_again(store):
    names = []
    for graph in islice(Rotation(store, SMALL, TARGET), 1000):
        store.record(Role.SUPPLEMENT, graph.name, "no such operator", graph)
        names.append(graph.name)
    assert len(names) == len(GROUPS) + sum(map(len, GROUPS.values()))
