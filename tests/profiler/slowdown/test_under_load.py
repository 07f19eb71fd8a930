"""Profiling and predicting under load, against a simulated device whose law is known."""

import json
import shutil
from dataclasses import replace

import pytest

import latpred
from latpred.device import registry
from latpred.device.load_reading import read_live_load
from latpred.errors import DeviceError, ProfileError, UsageError
from latpred.loading.models import load_model
from latpred.predictors.load import Load
from latpred.profiler.slowdown.load_profiling import add_load_model, profile_to_add_to
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.protocol import TimingPlan, measure_models
from latpred.profiler.timing.store import Role, open_store
from latpred.profiles.library import choose_profile
from latpred.profiles.target import Target, TargetQuery
from tests.command import json_from
from tests.conftest import FROZEN
from tests.simulated_device import SimulatedDevice, true_loaded_ms, true_ms

TARGET = Target("local")
MODEL = "zoo:mobilenet_v3_small"


@pytest.fixture
def load_file(frozen_profile):
    return shutil.copy(FROZEN / "load-1.json", frozen_profile / "load.json")


def add_load(device, seconds):
    with open_store(TARGET.folder, device.platform) as store:
        deadline = Deadline(device.now + seconds, device.clock, device.sleep)
        add_load_model(TARGET, choose_profile(TargetQuery("local")), device, store, deadline)
    return choose_profile(TargetQuery("local")).load_model.record


def test_the_law_of_load_is_recovered_within_the_budget(frozen_profile):
    before = latpred.predict(MODEL, "local")
    device = SimulatedDevice(busy_share=0.15, fault={7: "crash"}.get)
    record = add_load(device, 150)
    assert 140 < device.now <= 150
    assert record.accuracy.mape < 7 and record.mape_ignoring_load > 50
    assert latpred.predict(MODEL, "local") == before
    for name in ("zoo:mobilenet_v2,width=0.35,classes=10", "zoo:resnet18"):
        graph, idle = load_model(name).graph, latpred.predict(name, "local")
        for load in (Load(0.7, temperature=55), Load(2.2, temperature=75)):
            slowdown = float(latpred.predict(name, "local", load=load)) / float(idle)
            assert slowdown == pytest.approx(true_loaded_ms(graph, load) / true_ms(graph), rel=0.08)


def test_a_second_run_adds_to_one_that_was_too_short(frozen_profile):
    first = add_load(SimulatedDevice(), 1)
    assert first.networks == 3
    assert add_load(SimulatedDevice(), 10).networks == 7


def test_a_device_that_always_fails_stops_the_run(frozen_profile):
    with pytest.raises(DeviceError, match="failed in a row"):
        add_load(SimulatedDevice(fault=lambda call: "crash"), 60)


def test_only_a_finished_profile_of_the_same_platform_is_added_to(frozen_profile):
    path, device = frozen_profile / "profile.json", SimulatedDevice()
    data = json.loads(path.read_text())
    data["rules"]["complete"] = True
    for networks, is_finished in ((3, False), (50, True)):
        path.write_text(json.dumps(data | {"networks": networks}))
        assert (profile_to_add_to(TARGET, device) is not None) == is_finished
    device.platform = replace(device.platform, runtime_version="2")
    assert profile_to_add_to(TARGET, device) is None


def test_a_measurement_under_load_is_the_mean_and_is_stored():
    device, model = SimulatedDevice(), load_model("zoo:lenet")
    with open_store(TARGET.folder, device.platform) as store:
        asked = Load(1, memory=0.9)
        (result,) = measure_models(
            device, store, [model], TimingPlan(5, "mean", asked), int, device.clock
        )
        visits = store.visits(Role.MODEL, model.name)
    expected = [true_loaded_ms(model.graph, visit.load) for visit in visits]
    assert result.latency_ms == pytest.approx(sum(expected) / result.rounds)
    assert result.load["cpu"] == 1 and "memory stayed" in result.warnings[0]


@pytest.mark.parametrize("method", ["kernel", "layer", "flops"])
def test_load_slows_every_kernel_and_widens_the_interval(load_file, method):
    idle, busy = (latpred.predict(MODEL, "local", method=method, load=x) for x in (None, "100%"))
    assert (idle.load, busy.load, busy.warnings) == (None, {"cpu": 1}, idle.warnings)
    for alone, slowed in zip(idle.kernels, busy.kernels, strict=True):
        assert 1.8 < slowed.latency_ms / alone.latency_ms < 3.4
    assert sum(kernel.latency_ms for kernel in busy.kernels) == pytest.approx(busy.latency_ms)
    assert busy.interval_ms[1] / float(busy) > idle.interval_ms[1] / float(idle)


def test_a_load_beyond_the_profile_is_extrapolated_with_a_warning(load_file):
    high, far = (latpred.predict(MODEL, "local", load=x) for x in (3, "cpu=7,gpu=0.5"))
    assert float(far) == pytest.approx(2 * float(high), rel=0.1)
    assert "cpu=7 is outside the profiled range" in far.warnings[-2]
    assert "no gpu" in far.warnings[-1]


def test_a_profile_without_load_gives_the_command(frozen_profile):
    command = "run: latpred profile --device local --under-load"
    with pytest.raises(ProfileError, match=command):
        latpred.predict_each([MODEL], "local", load="live")
    with pytest.raises(ProfileError, match=command):
        latpred.evaluate([MODEL], "local", load=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade latpred"),
        ({"forest": {}}, "damaged"),
        ({"slowdown_per_cpu": -1}, "damaged"),
        ({"platform": {"runtime_version": "0", "cpu": "other"}}, "changed.*--under-load"),
    ],
)
def test_an_unusable_model_of_load_is_refused(load_file, change, message):
    load_file.write_text(json.dumps(json.loads(load_file.read_text()) | change))
    with pytest.raises(ProfileError, match=message):
        latpred.predict(MODEL, "local", load=1)


def test_the_model_of_load_travels_with_an_export(load_file, tmp_path):
    assert latpred.import_profile(latpred.export_profile("local", tmp_path), "copy").under_load
    here, there = (latpred.predict(MODEL, name, load=1) for name in ("local", "copy"))
    assert float(here) == float(there)
    assert not latpred.import_profile(FROZEN / "export-1.latpred", "copy", replace=True).under_load


def test_a_phone_is_refused_before_it_is_reached():
    registry.remember("pixel", registry.Address(adb="serial"))
    for attempt in (
        lambda: latpred.profile("pixel", under_load=True),
        lambda: latpred.measure("zoo:lenet", "pixel", load=1),
        lambda: read_live_load(Target("pixel", "litert")),
    ):
        with pytest.raises(UsageError, match="is a phone"):
            attempt()


def test_this_machine_is_read_and_evaluated_under_load(load_file):
    load = json_from("predict", "zoo:lenet", "--device", "local", "--load", "live")["load"]
    assert load["cpu"] >= 0 and 0 < load["memory"] < 1
    evaluation = latpred.evaluate(["zoo:lenet"], "local", load=1, duration=0.1)
    assert "under load cpu=" in evaluation.profile and "ignoring-load" in evaluation.methods
    with pytest.raises(UsageError, match="--load live"):
        latpred.measure("zoo:lenet", "local", load=50)
