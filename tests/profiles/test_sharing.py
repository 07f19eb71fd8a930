"""Shipped, exported, imported and removed profiles, and which one a command takes."""

import hashlib
import io
import json
import shutil
import zipfile

import numpy as np
import pytest

import latpred
from latpred.errors import DeviceError, ProfileError, UsageError
from latpred.files import shipped
from latpred.profiles.target import RUNTIMES, Target
from tests.command import error_from, json_from
from tests.command import latpred as run
from tests.conftest import FROZEN

MODEL = "zoo:mobilenet_v2"


def own(target):
    shutil.copytree(FROZEN / "profile-1", target.folder)


def repacked(archive, tmp_path, change):
    with zipfile.ZipFile(archive) as source:
        files = {name: source.read(name) for name in source.namelist()}
    change(files)
    with zipfile.ZipFile(tmp_path / "changed", "w", zipfile.ZIP_DEFLATED) as changed:
        for name, data in files.items():
            changed.writestr(name, data)
    return tmp_path / "changed"


def edited(**changes):
    def change(files):
        record = json.loads(files["profile.json"])
        for key, value in changes.items():
            record[key] = record[key] | value if isinstance(value, dict) else value
        files["profile.json"] = json.dumps(record)

    return change


def with_array(name, data):
    def change(files):
        packed = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(files["predictors.npz"])) as old:
            members = {x: old.read(x) for x in old.namelist()}
        with zipfile.ZipFile(packed, "w") as new:
            for member, content in members.items():
                new.writestr(member, data(content) if member == f"{name}.npy" else content)
        files["predictors.npz"] = packed.getvalue()
        edited(predictors_sha256=hashlib.sha256(packed.getvalue()).hexdigest())(files)

    return change


def as_uint64(content):
    np.save(changed := io.BytesIO(), np.load(io.BytesIO(content)).astype(np.uint64))
    return changed.getvalue()


def test_what_ships_is_small_complete_and_usable():
    assert sum(path.stat().st_size for path in shipped("profiles").rglob("*.*")) <= 8_000_000
    measured = [summary for summary in latpred.devices() if summary.measured]
    assert {summary.runtime for summary in measured} == set(RUNTIMES)
    for summary in measured:
        assert summary.shipped and not any("rough" in warning for warning in summary.warnings)
        assert latpred.predict(MODEL, summary.name, runtime=summary.runtime).latency_ms > 0


def test_the_estimate_says_what_it_is_wherever_it_shows(tmp_path):
    prediction = latpred.predict(MODEL, "pi4")
    assert not prediction.measured and "estimate" in repr(prediction)
    assert prediction.interval_ms[1] > 1.2 * prediction.latency_ms
    assert prediction.interval_ms[0] < 62.2 < prediction.interval_ms[1]  # as published
    hosts = ("--device", "pi4", "--server", "50gflops", "--link", "wifi")
    for arguments in (("predict", MODEL, *hosts[:2]), ("partition", MODEL, *hosts)):
        result = run(*arguments)
        assert "estimate" in result.stdout
        assert "90th percentile" in result.stderr and "TFLite 2.7 and ruy" in result.stderr
    (listed,) = (x for x in json_from("devices")["devices"] if x["name"] == "pi4")
    assert (listed["runtime"], listed["threads"], listed["measured"]) == ("litert", None, False)
    assert all("borrowed" in rule.evidence for rule in latpred.rules("pi4"))
    assert not latpred.import_profile(latpred.export_profile("pi4", tmp_path), "copy").measured
    with pytest.raises(DeviceError, match="no way to reach"):
        latpred.measure(MODEL, "pi4")


def test_measured_comes_first_then_the_models_runtime_then_the_fewest_threads(shared):
    files = [shared / "models" / "third-party" / name for name in ("mnist.onnx", "vww_96.tflite")]

    def chosen():
        return [x.profile[5:-1] for x in latpred.predict_many([*files, MODEL], "pi4")]

    own(Target("pi4", "openvino"))
    assert chosen() == ["openvino, cpu, 1 thread"] * 3
    assert not latpred.predict(MODEL, "pi4", runtime="tflite").measured
    own(Target("pi4", "onnxruntime", threads=2))
    own(Target("pi4", "litert", threads=4))
    assert [name.split(",")[0] for name in chosen()] == ["onnxruntime", "litert", "openvino"]
    assert all(summary.measured for summary in latpred.devices() if summary.name == "pi4")


def test_an_exported_profile_predicts_the_same_elsewhere(frozen_profile, tmp_path, monkeypatch):
    (tmp_path / "known.csv").write_text("model,latency_ms\nzoo:lenet,1\n")
    latpred.calibrate([], "local", csv=tmp_path / "known.csv")
    before, archive = latpred.predict(MODEL, "local"), tmp_path / "my profile"
    assert json_from("devices", "export", "local", archive)["path"] == str(archive)
    monkeypatch.setenv("LATPRED_HOME", str(tmp_path / "elsewhere"))
    assert json_from("devices", "import", archive, "--device", "Desk")["calibrated"]
    assert latpred.predict(MODEL, "desk").kernels == before.kernels
    assert "--replace" in error_from("devices", "import", archive, "--device", "desk")
    assert latpred.import_profile(archive, "desk", replace=True).name == "desk"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda files: files.update({"../../escaped": b"x"}), "only those"),
        (lambda files: files.pop("predictors.npz"), "only those"),
        (lambda files: files.update({"predictors.npz": b"x"}), "not the one"),
        (lambda files: files.update({"profile.json": b" " * 20_000_001}), "limit of 20 MB"),
        (lambda files: files.update({"profile.json": b"[" * 100_000}), "not valid JSON"),
        (lambda files: files.update({"calibration.json": b'{"format": 1}'}), "damaged"),
        (edited(target={"device": "../escaped"}), "not a device name"),
        (edited(target={"provider": "/escaped"}), "not a provider name"),
        (edited(target={"runtime": "../escaped"}), "not supported"),
        (edited(target={"threads": -1}), "threads"),
        (edited(correction={"long_scale": 1e308}), "impossibly large"),
        (edited(format=99), "Upgrade"),
        (with_array("left", as_uint64), "unknown type"),
        (with_array("left", lambda content: content.replace(b"}", b" ", 1)), "damaged"),
    ],
)
def test_a_bad_archive_is_refused_and_writes_nothing(change, message, home, tmp_path):
    archive = repacked(FROZEN / "export-1.latpred", tmp_path, change)
    with pytest.raises(ProfileError, match=message):
        latpred.import_profile(archive)
    assert list(tmp_path.iterdir()) == [archive]


def test_a_cut_off_or_oversized_file_is_refused(tmp_path):
    path = tmp_path / "p.latpred"
    path.write_bytes((FROZEN / "export-1.latpred").read_bytes()[:-30])
    assert "not an exported profile" in error_from("devices", "import", path)
    with path.open("wb") as file:
        file.truncate(10**10)
    with pytest.raises(ProfileError, match="limit of 50 MB"):
        latpred.import_profile(path)


def test_remove_takes_only_what_matches_and_the_estimate_returns(home):
    own(Target("pi4", "litert"))
    own(Target("pi4", "openvino"))
    (home / "devices").mkdir()
    shutil.copy(FROZEN / "device-1.json", home / "devices" / "pi4.json")
    assert latpred.remove_device("pi4", runtime="litert") == [Target("pi4", "litert").folder]
    assert latpred.predict(MODEL, "pi4").measured
    assert len(json_from("devices", "remove", "pi4")["removed"]) == 2
    assert not latpred.predict(MODEL, "pi4").measured
    with pytest.raises(UsageError, match="ships with latpred"):
        latpred.remove_device("pi4")


def test_rules_and_export_say_which_profile_they_took(tmp_path):
    for arguments in (("rules", "pi4"), ("export", "pi4", tmp_path)):
        result = run("devices", *arguments)
        assert "pi4 (litert, cpu, unknown threads), an estimate" in result.stdout
        assert "90th percentile" in result.stderr


def test_an_export_replaces_only_an_export(tmp_path):
    (tmp_path / "net.onnx").write_text("weights")
    with pytest.raises(UsageError, match="not an exported profile"):
        latpred.export_profile("pi4", tmp_path / "net.onnx")
    with pytest.raises(UsageError, match="folder exists"):
        latpred.export_profile("pi4", f"{tmp_path}/missing/")
    assert latpred.export_profile("pi4", tmp_path) == latpred.export_profile("pi4", tmp_path)


def test_a_calibration_travels_without_paths_and_is_replaced_only_on_request(shared, tmp_path):
    plain = latpred.export_profile("pi4", tmp_path / "plain")
    model = shared / "models" / "third-party" / "vww_96.tflite"
    (tmp_path / "known.csv").write_text(f"model,latency_ms\n{model},3\n")
    latpred.calibrate([], "pi4", csv=tmp_path / "known.csv")
    with zipfile.ZipFile(latpred.export_profile("pi4", tmp_path / "calibrated")) as archive:
        assert json.loads(archive.read("calibration.json"))["examples"][0]["model"] == model.name
    with pytest.raises(UsageError, match="already a calibration"):
        latpred.import_profile(tmp_path / "calibrated")
    assert not latpred.import_profile(plain, replace=True).calibrated


def test_out_counts_where_the_file_is_named_twice(frozen_profile, tmp_path):
    json_from("devices", "export", "local", tmp_path / "first", "--out", tmp_path / "second")
    assert (tmp_path / "second").exists() and not (tmp_path / "first").exists()
