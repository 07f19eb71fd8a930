"""The commands, with a real profile of this machine."""

import json
import sqlite3
import xml.etree.ElementTree as ElementTree
from contextlib import closing
from pathlib import Path

import onnx
import pytest

from tests.command import error_from, json_from, latpred, latpred_process
from tests.conftest import FROZEN
from tests.onnx_models import parsed

LOCAL = ("--device", "local")
HOSTILE = "[bold red]$x^$ \x1b[2J<b>"


@pytest.fixture
def hostile_model(tmp_path):
    model = parsed(
        "g (float[1, 64] x) => (float[1, 64] y) { a = MatMul(x, w) y = Softmax(a) }", w=(64, 64)
    )
    model.graph.node[0].name = HOSTILE
    onnx.save(model, tmp_path / "[red] $a^$ model.onnx")
    return tmp_path / "[red] $a^$ model.onnx"


def test_profile_shows_progress_and_ends_with_held_out_accuracy(profiling_run):
    printed, progress = ((profiling_run / name).read_text() for name in ("stdout", "stderr"))
    summary = json.loads(printed)
    assert summary["path"].startswith(str(profiling_run / "home"))
    with closing(sqlite3.connect(Path(summary["path"], "measurements.sqlite"))) as database:
        stored = database.execute(
            "SELECT role, count(DISTINCT subject), count(*) FROM visits "
            "JOIN subjects ON subject = subjects.id WHERE samples IS NOT NULL GROUP BY role"
        ).fetchall()
    assert summary["measurements"] == sum(visits for _, _, visits in stored)
    assert summary["held_out"] == next(count for role, count, _ in stored if role == "check")
    assert list(summary["accuracy"]) == ["kernel", "layer", "lookup", "flops-bytes", "flops"]
    assert "Measuring" in progress and " left" in progress


def test_predict_gives_the_total_its_interval_and_a_short_table(profiled):
    lines = latpred("predict", "zoo:mobilenet_v3", *LOCAL).stdout.splitlines()
    assert "ms (90% interval" in lines[0] and "local (onnxruntime, cpu, 1 thread)" in lines[1]
    assert any("Conv+" in line for line in lines) and len(lines) <= 24
    data = json_from("predict", "zoo:lenet", *LOCAL, "--method", "layer")
    assert data.keys() >= {
        "model",
        "latency_ms",
        "interval_ms",
        "kernels",
        "eliminated",
        "warnings",
    }
    assert data["kernels"][0].keys() >= {"type", "layers", "latency_ms"}


@pytest.mark.parametrize("command", [("predict",), ("measure", "--duration", "0.5s")])
def test_one_bad_file_does_not_stop_the_others(profiled, command):
    models = "zoo:lenet", "gone.onnx", "zoo:squeezenet"
    result = latpred_process(*command, *models, *LOCAL, "--json")
    first, second = map(json.loads, result.stdout.splitlines())
    assert (first["model"], second["model"]) == ("zoo:lenet", "zoo:squeezenet")
    assert 0 < first["latency_ms"] < second["latency_ms"]
    assert result.returncode == 1 and "gone.onnx: No such file" in result.stderr


def test_measure_needs_no_profile_and_takes_a_shape(tmp_path):
    onnx.save(parsed("g (float[N, M] x) => (float[N, M] y) { y = Relu(x) }"), tmp_path / "m.onnx")
    assert "--shape x=1,N" in error_from("measure", tmp_path / "m.onnx", *LOCAL)
    measured = json_from(
        "measure", tmp_path / "m.onnx", *LOCAL, "--shape", "x=2,8", "--duration", "0.2"
    )
    assert 0 < measured["latency_ms"] <= measured["median_ms"]
    assert all(device["shipped"] for device in json_from("devices")["devices"])


def test_evaluate_compares_and_plots(profiled, hostile_model, tmp_path):
    models, plot = (
        ("zoo:squeezenet,resolution=64", "zoo:resnet18", hostile_model),
        tmp_path / "errors.svg",
    )
    result = latpred(
        "evaluate", *models, "gone.onnx", *LOCAL, "--duration", "1", "--plot", plot, "--json"
    )
    data = json.loads(result.stdout)
    errors = [abs(row["predicted_ms"] / row["measured_ms"] - 1) * 100 for row in data["models"]]
    assert data["mape"] == pytest.approx(sum(errors) / 3)
    assert data["within_10"] == pytest.approx(100 * sum(error <= 10 for error in errors) / 3)
    assert data["kendall_tau"] == pytest.approx(1)
    assert result.returncode == 1 and "gone.onnx" in data["errors"][0]
    assert ElementTree.parse(plot).getroot().tag.endswith("svg")


def test_devices_and_their_rules(profiled):
    (device,) = (x for x in json_from("devices")["devices"] if not x["shipped"])
    expected = {"name": "local", "runtime": "onnxruntime", "threads": 1, "measured": True}
    assert device.items() >= expected.items()
    assert "measured" in latpred("devices").stdout
    listing = latpred("devices", "rules", "local").stdout
    assert "Conv + Relu" in listing and "executed as [Conv Relu]" in listing
    kinds = {rule["kind"] for rule in json_from("devices", "rules", *LOCAL)["rules"]}
    assert kinds >= {"fusion", "pattern", "inputs", "consumers", "removal"}


def test_litert_is_profiled_from_timing_alone(no_time_for_fitting, monkeypatch):
    monkeypatch.setattr("latpred.profiler.profiling._PROBE_SHARE", 0.9)
    made = json_from("profile", *LOCAL, "--runtime", "tflite", "--budget", "10s")
    assert made["runtime"] == "litert" and made["conditions"]["package"] == "ai-edge-litert"
    kernels = json_from("predict", "zoo:mobilenet_v2", *LOCAL)["kernels"]
    assert sum(kernel["type"] == "Conv.depthwise+Clip" for kernel in kernels) == 17
    assert not any(
        "executed" in x["evidence"] for x in json_from("devices", "rules", *LOCAL)["rules"]
    )


def test_doctor_says_what_works_and_what_to_do(frozen_profile):
    checks = {check["name"]: check for check in json_from("doctor", *LOCAL)["checks"]}
    assert {checks[name]["status"] for name in ("onnxruntime", "openvino", "litert")} == {"ok"}
    assert "version simulated. Run: latpred profile" in checks["profile"]["detail"]
    result = latpred("doctor", *LOCAL, "--provider", "cuda")
    assert result.returncode == 1 and "no provider 'cuda'" in result.stdout


def test_zoo_lists_names_and_options():
    models = {model["name"]: model["options"] for model in json_from("zoo")["models"]}
    assert models["mobilenet_v2"].keys() >= {"width", "resolution"}
    assert "zoo:yolov2" in latpred("zoo").stdout


def test_partition_shows_every_cut_and_marks_the_best(frozen_profile, tmp_path):
    arguments = ("partition", "zoo:alexnet", "--cluster", FROZEN / "cluster-1.toml")
    text = latpred(*arguments, "--all-cuts", "--plot", tmp_path / "cuts.PNG").stdout
    plan, table = json_from(*arguments), text.partition("Cut after")[2].partition("Bars:")[0]
    rows = [line.strip() for line in table.splitlines()[2:]]
    assert len(rows) == len(plan["units"]) + 1
    assert [i for i, row in enumerate(rows) if row.endswith("best")] == [
        plan["cut"]["units_on_device"]
    ]
    assert "all on camera" in text and "all on server" in text and "what-if estimate" in text
    assert (tmp_path / "cuts.PNG").read_bytes().startswith(b"\x89PNG")


def test_users_text_stays_text(frozen_profile, hostile_model, tmp_path):
    hosts = (
        "--device",
        "1gflops",
        "--server",
        "local",
        "--link",
        "wifi",
        "--plot",
        tmp_path / "p.png",
    )
    for arguments in (("predict", *LOCAL, "--kernels"), ("partition", *hosts)):
        result = latpred_process(*arguments, hostile_model)
        assert result.returncode == 0, result.stderr
        assert HOSTILE.replace("\x1b", r"\x1b") in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("predict", "zoo:lenet", *LOCAL), "Run: latpred profile --device local"),
        (("predict", "zoo:lenet", "--device", "pi9"), "Unknown device 'pi9'"),
        (("predict", "zoo:lenet", "--device", "my-pi"), "latpred profile --device my-pi --host"),
        (
            ("predict", "zoo:lenet", "--device", "amd-epyc", "--load", "1"),
            "of your own with: latpred profile --device NAME --under-load",
        ),
        (
            ("predict", "zoo:lenet", "--device", "jetson-nano", "--provider", "gpu"),
            "Ask for a runtime, provider and number of threads that are listed",
        ),
        (("predict", "Org/Chat-1B", "--device", "pi4"), "fetch its config.json"),
        (("measure", "zoo:lenet", "--device", "pi9"), "--host USER@HOST"),
        (("profile", *LOCAL, "--host", "pi"), "`local` is this machine"),
        (("profile", *LOCAL, "--python", "gone"), "no Python at 'gone'"),
        (("profile", *LOCAL, "--runtime", "tflite", "--evidence", "executed"), "black box"),
        (("profile", *LOCAL, "--budget", "soon"), "--budget cannot be 'soon'"),
        (("profile", *LOCAL, "--threads", "0"), "Cannot use 0 threads"),
        (("profile", *LOCAL, "--runtime", "caffe"), "'caffe' is not supported"),
        (("predict", "zoo:lenet", *LOCAL, "--method", "guess"), "Unknown method"),
        (("predict", "zoo:lenet", *LOCAL, "--shape", "1,2"), "input=1,3,224,224"),
        (("partition", "zoo:lenet", "--cluster", "gone.toml"), "Cannot open the cluster file"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(arguments, message):
    assert message in error_from(*arguments)


def test_an_unusable_home_names_the_variable(home):
    home.write_text("a file")
    assert "Set LATPRED_HOME" in error_from("profile", *LOCAL)


def test_no_line_says_that_a_limit_is_met_for_a_list_in_which_some_miss_it():
    models = [f"zoo:mobilenet_v2,resolution={size}" for size in (32, 40, 48, 56, 64, 224)]
    some, every = (
        latpred("predict", *models, "--device", "pi4", "--max-latency", x) for x in ("40ms", "1s")
    )
    assert some.returncode == 3 and "5 of 6 checks passed. These did not:" in some.stderr
    assert "limit met" not in some.stderr
    assert every.returncode == 0 and "limit met: 6 of 6 checks passed." in every.stderr
