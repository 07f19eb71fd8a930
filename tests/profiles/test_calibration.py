"""Correcting a profile with measured models and with known latencies."""

import codecs
import json

import onnx
import pytest

import latpred
from latpred.errors import DeviceError, ModelError, UsageError
from latpred.profiles.calibration import group_of
from latpred.profiles.known_latencies import read_known_latencies
from tests.command import json_from
from tests.onnx_models import parsed

KNOWN = ["zoo:resnet18", "zoo:mobilenet_v1", "zoo:mobilenet_v2", "zoo:squeezenet", "zoo:vgg16"]
KNOWN += ["zoo:mobilenet_v3_small", "zoo:shufflenet_v2"]
UNSEEN = "zoo:mobilenet_v3_large"


def true_ms(model):
    """A made-up device on which depthwise convolutions are slower still."""
    kernels = latpred.predict(model, "pi4", calibrated=False).kernels
    return sum(kernel.latency_ms * (2, 4, 2)[group_of(kernel.type)] for kernel in kernels)


def csv_of(path, models):
    path.write_text("model,latency_ms\n" + "".join(f"{x},{true_ms(x)}\n" for x in models))
    return path


def test_known_latencies_correct_other_models_and_the_original_stays(tmp_path):
    before = latpred.predict(UNSEEN, "pi4")
    latpred.calibrate([], "pi4", csv=csv_of(tmp_path / "a.csv", KNOWN[:4]))
    summary = json_from(
        "calibrate", "--device", "pi4", "--csv", csv_of(tmp_path / "b.csv", KNOWN[2:])
    )
    assert len(summary["models"]) == len(KNOWN)
    assert summary["mape_after"] < 5 < 40 < summary["mape_before"]
    assert summary["scales"]["depthwise"] > 1.4 * summary["scales"]["dense"]
    after = latpred.predict(UNSEEN, "pi4")
    assert after.latency_ms == pytest.approx(true_ms(UNSEEN), rel=0.05)
    assert after.latency_ms == pytest.approx(sum(kernel.latency_ms for kernel in after.kernels))
    assert after.profile.endswith("an estimate, calibrated") and not after.measured
    plain = json_from("predict", UNSEEN, "--device", "pi4", "--uncalibrated")
    assert plain["latency_ms"] == before.latency_ms
    assert json_from("calibrate", "--device", "pi4", "--reset") == {"removed": [summary["path"]]}
    assert latpred.predict(UNSEEN, "pi4") == before


def test_one_measured_model_is_met_until_the_profile_changes(frozen_profile):
    summary = latpred.calibrate(["zoo:lenet"], "local", duration=0.1)
    assert summary.mape_after is None
    known_ms = summary.models[0]["known_ms"]
    assert latpred.predict("zoo:lenet", "local").latency_ms == pytest.approx(known_ms)
    summary.path.write_text(
        json.dumps(json.loads(summary.path.read_text()) | {"predictors_sha256": ""})
    )
    outdated = latpred.predict("zoo:lenet", "local")
    assert outdated.latency_ms == pytest.approx(summary.models[0]["before_ms"])
    assert any("calibrate" in warning for warning in outdated.warnings)


@pytest.mark.parametrize(
    "data",
    [
        b'model,latency_ms\n"zoo:lenet,width=2",1.5\nmy net.onnx,20\n',
        codecs.BOM_UTF8 + b"Model, Latency (ms)\r\n\r\nzoo:lenet,width=2,1.5\r\nmy net.onnx ,2e1",
        b"Times, by model\n\nmodel;latency_ms\nzoo:lenet,width=2;1.5\nmy net.onnx;20\n",
        b"sep=;\nlatency_ms;note;model\n1,5;x;zoo:lenet,width=2\n20 ms;;my net.onnx\n;;\n",
        "model\tlatency_ms\nzoo:lenet,width=2\t1.5\nmy net.onnx\t20\n".encode("utf-16"),
    ],
)
def test_csv_files_as_people_save_them(tmp_path, data):
    onnx.save(parsed("g (float[2] x) => (float[2] y) { y = Relu(x) }"), tmp_path / "my net.onnx")
    (tmp_path / "t.csv").write_bytes(data)
    expected = [("zoo:lenet,width=2", 1.5), (str(tmp_path / "my net.onnx"), 20)]
    assert read_known_latencies(tmp_path / "t.csv") == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "has 0 rows"),
        ("zoo:lenet,nan", "line 2 is not a positive"),
        ("zoo:lenet,-1", "not a positive"),
        ("zoo:lenet", "one model and one latency"),
        ("zoo:lenet,1,5", "one model and one latency"),
        ("zoo:lenet,1e-9", "in milliseconds"),
        ("zoo:lenet,1\ngone.onnx,1", "No such file"),
        ("zoo:lenet,1\n" * 1001, "needs 1 to 1000"),
    ],
    ids=range(8),
)
def test_a_bad_row_is_named_and_the_calibration_is_kept(tmp_path, rows, message):
    path = latpred.calibrate([], "pi4", csv=csv_of(tmp_path / "t.csv", KNOWN[:1])).path
    kept = path.read_bytes()
    (tmp_path / "t.csv").write_text(f"model,latency_ms\n{rows}")
    with pytest.raises((UsageError, ModelError), match=message):
        latpred.calibrate([], "pi4", csv=tmp_path / "t.csv")
    assert path.read_bytes() == kept


def test_a_model_that_another_profile_predicts_is_named(shared, tmp_path):
    files = [shared / "models" / "third-party" / x for x in ("mnist.onnx", "vww_96.tflite")]
    (tmp_path / "t.csv").write_text(f"model,latency_ms\n{files[0]},0.1\n{files[1]},0.3\n")
    warnings = latpred.calibrate([], "amd-epyc", csv=tmp_path / "t.csv").warnings
    (stray,) = (text for text in warnings if "is predicted with" in text)
    assert "vww_96" in stray and "--runtime litert" in stray


def test_a_profile_without_its_device_points_to_known_times():
    with pytest.raises(DeviceError, match="--csv FILE"):
        latpred.calibrate(["zoo:lenet"], "pi4")


def test_a_quantised_model_is_said_to_move_float_predictions(shared, tmp_path):
    model = shared / "models" / "third-party" / "vww_96_int8.tflite"
    (tmp_path / "t.csv").write_text(f"model,latency_ms\n{model},1\n")
    warnings = latpred.calibrate([], "pi4", csv=tmp_path / "t.csv").warnings
    assert any("applies to float models too" in text for text in warnings)
    (tmp_path / "t.csv").write_text(f"model,latency_ms\n{model},1\nzoo:lenet,1\n")
    warnings = latpred.calibrate([], "pi4", csv=tmp_path / "t.csv").warnings
    assert not any("applies to float models too" in text for text in warnings)


def test_a_calibration_that_makes_things_worse_says_so_first(tmp_path):
    models = ["zoo:lenet", "zoo:alexnet"]
    before = [latpred.predict(model, "pi4").latency_ms for model in models]

    def warnings(*factors):
        rows = [f"{x},{ms * k}\n" for x, ms, k in zip(models, before, factors, strict=True)]
        (tmp_path / "t.csv").write_text("".join(["model,latency_ms\n", *rows]))
        return latpred.calibrate([], "pi4", csv=tmp_path / "t.csv").warnings

    worst = warnings(0.8, 1.25)[0]
    assert "makes predictions worse" in worst and "0.8 (zoo:lenet) to 1.25" in worst
    assert not any("worse" in text for text in warnings(2, 2.1))
