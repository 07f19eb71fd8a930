"""A shipped profile is of a machine that the user has not got, so no remedy may need it."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

import latpred
from latpred.files import shipped
from latpred.profiler import measuring
from latpred.profiles.library import choose_profile
from latpred.profiles.profile_files import load_profile
from latpred.profiles.target import TargetQuery
from tests.simulated_device import SimulatedDevice

DEVICE, MODELS = "amd-epyc", ["zoo:lenet", "zoo:lenet,width=2"]


@pytest.fixture
def device(monkeypatch):
    """What `evaluate` reaches, whatever the name."""
    made = SimulatedDevice()
    monkeypatch.setattr(measuring, "waiting_for", lambda *_: nullcontext(made))
    monkeypatch.setattr(measuring, "time", SimpleNamespace(monotonic=made.clock))
    return made


def test_a_device_that_is_listed_is_not_called_unknown():
    with pytest.raises(latpred.DeviceError, match=r"can predict for 'amd-epyc'.*--device local"):
        latpred.evaluate(MODELS, DEVICE)
    with pytest.raises(latpred.DeviceError, match="Unknown device 'pi9'"):
        latpred.measure(MODELS[0], "pi9")


def test_evaluating_on_another_machine_names_it_and_asks_for_no_refresh(device):
    other, drift, *_ = latpred.evaluate(MODELS, DEVICE, duration=1).warnings
    assert "a simulated CPU" in other and other.endswith("latpred profile --device amd-epyc")
    assert drift.endswith("than the profile expects.")


def test_evaluating_on_a_machine_of_the_same_kind_asks_for_a_profile_of_ones_own(device):
    device.platform = choose_profile(TargetQuery(DEVICE)).record.platform
    drift = latpred.evaluate(MODELS, DEVICE, duration=1).warnings[0]
    assert "reference networks" in drift and drift.endswith("latpred profile --device amd-epyc")


def test_evaluate_says_once_that_a_profile_is_an_estimate(device):
    warnings = latpred.evaluate(MODELS, "jetson-nano", duration=1).warnings
    assert sum("is an estimate, not" in text for text in warnings) == 1


def test_calibrating_says_when_it_keeps_an_earlier_profile_in_use(tmp_path):
    (known := tmp_path / "known.csv").write_text("model,latency_ms\nzoo:lenet,1\n")
    first = latpred.calibrate([], "pi4", csv=known)
    assert not any("earlier release" in text for text in first.warnings)
    checksum = load_profile(shipped("profiles/earlier/pi4-1"), "").checksum
    stored = json.loads(first.path.read_text()) | {"predictors_sha256": checksum}
    first.path.write_text(json.dumps(stored))
    warning = latpred.calibrate([], "pi4", csv=known).warnings[0]
    assert "earlier release" in warning and "calibrate --reset --device pi4" in warning
