"""What earlier releases stored must open, whole. Never change a sample: add a new one."""

import json
import shutil
from collections import Counter

import pytest

import latpred
from latpred.device.registry import Address, stored_address
from latpred.device.runner import Visit
from latpred.profiler.fitting import fit_profile
from latpred.profiler.timing.store import Role, open_store
from latpred.profiles.library import choose_profile
from latpred.profiles.target import Target, TargetQuery
from tests.conftest import FROZEN
from tests.simulated_device import SimulatedDevice


@pytest.mark.parametrize(
    ("method", "ms"), [("kernel", 4.38718), ("layer", 4.15696), ("flops", 3.07515)]
)
def test_a_format_1_profile_predicts_what_it_did(frozen_profile, method, ms):
    prediction = latpred.predict("zoo:mobilenet_v3_small", "local", method=method)
    assert prediction.latency_ms == pytest.approx(ms, rel=1e-5)


def test_format_1_measurements_can_be_refitted_without_the_device(frozen_profile):
    record = choose_profile(TargetQuery("local")).record
    with open_store(frozen_profile, record.platform) as store:
        counts = {role: sum(tally.visits for tally in store.tallies(role)) for role in Role}
        refitted = fit_profile(
            record.target, record.platform, SimulatedDevice.setup, store, record.rules
        ).record
    assert +Counter(counts) == {"probe": 3, "training": 9, "check": 86}
    assert (refitted.measurements, refitted.held_out) == (98, 3)


def test_adding_to_format_1_measurements_keeps_their_weight(frozen_profile):
    """The few new loops are noisy, and the many old visits are not."""
    record, device = choose_profile(TargetQuery("local")).record, SimulatedDevice()
    with open_store(frozen_profile, record.platform) as store:
        fit = (record.target, record.platform, device.setup, store, record.rules)
        before = fit_profile(*fit).record.accuracy["kernel"].mape
        for count, noise in zip(store.tallies(Role.VALIDATION), (1.5, 1, 1), strict=True):
            ms = noise * min(min(x.whole_ms) for x in store.visits(Role.VALIDATION, count.name))
            store.record(Role.VALIDATION, count.name, Visit((ms,), mean_ms=ms))
        store.record(Role.REFERENCE, "reference depthwise 1/1", Visit((1.0,), mean_ms=1.0))
        assert fit_profile(*fit).record.accuracy["kernel"].mape == pytest.approx(before, abs=1)


def test_a_format_2_profile_predicts_what_it_did(home):
    shutil.copytree(FROZEN / "profile-2", Target("local").folder)
    prediction = latpred.predict("zoo:mobilenet_v3_small", "local")
    assert prediction.statistics_ms == pytest.approx(
        {"best": 4.393128, "mean": 4.505595, "p90": 5.256528}, rel=1e-5
    )
    assert prediction.intervals_ms["mean"] == pytest.approx((4.194521, 4.977932), rel=1e-5)
    assert prediction.peak_memory_bytes == pytest.approx(80441611, rel=1e-5)
    beside = latpred.predict("zoo:mobilenet_v3_small", "local", load="neighbours=1")
    assert beside.latency_ms == pytest.approx(5.406714, rel=1e-5)


def test_a_plan_keeps_the_keys_and_meaning_of_format_1():
    frozen = json.loads((FROZEN / "plan-1.json").read_text())
    plan = latpred.partition("zoo:lenet", device="0.01gflops", server="10gflops", link="1mbps")
    today = json.loads(json.dumps(plan.to_dict()))
    assert today.keys() >= frozen.keys()
    for key in ("format", "model_sha256", "shapes", "units", "placement", "optimal", "energy_mj"):
        assert today[key] == frozen[key]
    assert today["latency_ms"] == pytest.approx(frozen["latency_ms"])


def test_a_format_1_export_brings_its_format_1_calibration():
    assert latpred.import_profile(FROZEN / "export-1.latpred").calibrated
    plain, corrected = (
        latpred.predict("zoo:mobilenet_v3_small", "local", calibrated=on) for on in (False, True)
    )
    assert (float(plain), float(corrected)) == pytest.approx((4.38718, 9), rel=1e-5)


def test_a_format_1_model_of_load_predicts_what_it_did(frozen_profile):
    shutil.copy(FROZEN / "load-1.json", frozen_profile / "load.json")
    prediction = latpred.predict("zoo:mobilenet_v3_small", "local", load="cpu=1.5,temperature=75")
    assert prediction.latency_ms == pytest.approx(14.8561, rel=1e-5)


def test_a_format_1_device_keeps_its_address(home):
    (home / "devices").mkdir(parents=True)
    shutil.copy(FROZEN / "device-1.json", home / "devices" / "pi4.json")
    pythons = {"litert": "~/env/bin/python"}
    assert stored_address("pi4") == Address("pi@pi4.invalid", 2222, pythons=pythons)


def test_a_profile_from_times_and_a_format_2_calibration_predict_what_they_did():
    folder = shutil.copytree(FROZEN / "profile-2-from-times", Target("npu", threads=None).folder)
    shutil.copy(FROZEN / "profile-1" / "predictors.npz", folder)
    plain, calibrated = (
        latpred.predict("zoo:resnet34", "npu", calibrated=x) for x in (False, True)
    )
    assert (plain.mean_ms, calibrated.mean_ms) == pytest.approx((168.0078, 202.4521), rel=1e-5)
