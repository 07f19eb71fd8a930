"""The whole profiler, against a simulated device with known rules and a known cost law."""

import pytest

import latpred
from latpred.device.target import Target
from latpred.errors import DeviceError
from latpred.loading.models import load_model
from latpred.profiler.collection import TRAINING_ROUNDS
from latpred.profiler.profiling import make_profile
from latpred.timing.budget import Deadline
from latpred.timing.store import Role, open_store
from tests.simulated_device import CALL_MS, TRACING_MS, SimulatedDevice, true_ms

TARGET = Target("simulated")
MODELS = [
    "zoo:resnet50",
    "zoo:mobilenet_v2",
    "zoo:mobilenet_v3_small",
    "zoo:shufflenet_v2",
    "zoo:vgg16",
]


def profile(device, seconds):
    with open_store(TARGET.folder, device.platform) as store:
        return make_profile(TARGET, device, store, Deadline(device.now + seconds, device.clock))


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
        assert float(latpred.predict(name, "simulated", method="layer")) == pytest.approx(
            expected, rel=0.7
        )
    assert not {t.name for t in tallies(Role.CHECK)} & {t.name for t in tallies(Role.TRAINING)}


def test_a_crash_and_a_hang_cost_one_measurement_each():
    device = SimulatedDevice(fault={5: "crash", 9: "hang"}.get)
    assert "2 measurement(s) failed and were left out." in profile(device, 20).record.warnings
    assert device.now <= 20


def test_an_interrupted_run_loses_one_measurement_and_resumes():
    with pytest.raises(KeyboardInterrupt):
        profile(SimulatedDevice(fault=interrupt_at(25)), 20)
    before, probes = tallies(Role.TRAINING), tallies(Role.PROBE)
    assert sum(t.visits for t in before + tallies(Role.CHECK)) == 24
    profile(SimulatedDevice(), 30)
    after = tallies(Role.TRAINING)
    assert tallies(Role.PROBE) == probes
    assert len(after) > len(before)
    assert [(t.name, t.visits) for t in after[: len(before)]] == [
        (t.name, TRAINING_ROUNDS) for t in before
    ]


def test_a_failed_run_leaves_the_previous_profile():
    profile(SimulatedDevice(), 15)
    before = latpred.predict("zoo:lenet", "simulated")
    with pytest.raises(DeviceError, match="in a row failed"):
        profile(SimulatedDevice(fault=lambda call: "crash"), 15)
    assert latpred.predict("zoo:lenet", "simulated") == before


def test_a_run_with_no_time_still_gives_a_profile_and_its_predictions_say_how_rough():
    profile(SimulatedDevice(), 0.5)
    (warning,) = [w for w in latpred.predict("zoo:lenet", "simulated").warnings if "rough" in w]
    assert "fusion probe" in warning and "only 1 network" in warning


def test_a_run_too_short_for_its_probes_keeps_the_earlier_rules():
    rules, device = profile(SimulatedDevice(), 15).record.rules, SimulatedDevice()
    with open_store(TARGET.folder, device.platform, fresh=True) as store:
        assert make_profile(TARGET, device, store, Deadline(1, device.clock)).record.rules == rules
