"""Stages give what the whole model gives, run by the runtimes alone."""

import json
import shutil

import numpy as np
import onnx
import pytest

import latpred
from benchmarks.random_cuts import random_plan, run_file, split_difference
from latpred.agent.runtimes.onnxruntime import ort
from latpred.errors import ClusterError, UsageError
from tests.command import error_from, json_from
from tests.conftest import FROZEN
from tests.onnx_models import parsed

BRANCHES = """g (float[2, 8] x, float[2, 8] other) => (float[2, 8] y, float[2, 8] a) {
    a = MatMul(x, w)
    b = Relu(a)
    c, d = Split<axis = 1>(b)
    e = Concat<axis = 1>(d, c)
    f = MatMul(e, w)
    g = Add(f, other)
    y = Mul(g, a)
}"""


@pytest.fixture
def branches(tmp_path):
    onnx.save(parsed(BRANCHES, w=(8, 8)), path := tmp_path / "my model.onnx")
    return path


@pytest.mark.parametrize("cuts", range(7))
def test_branches_skips_and_shared_weights_survive_any_cuts(branches, cuts):
    difference, split = split_difference(branches, cuts, cuts)
    assert difference < 1e-6
    assert [stage.host for stage in split.stages] == list("abcabca")[: cuts + 1]


@pytest.mark.parametrize(
    "name",
    [
        *("mobilenetv2_100.qdq", "resnet18.qoperator", "bert_mini.dynquant", "bert_mini.dynamic"),
        "deit_tiny_patch16_224.dynamo",
    ],
)
def test_exported_files(exported_models, name, monkeypatch):
    # Without VNNI, sums of 8-bit products saturate, and a cut changes which kernels have them.
    options = ort.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    monkeypatch.setattr(ort, "SessionOptions", lambda: options)
    difference, split = split_difference(exported_models / f"{name}.onnx", 1, 4)
    assert difference < (0.02 if "qdq" in name else 1e-3)  # a step of the 8-bit grid
    assert len(split.stages) > 2


@pytest.mark.parametrize(
    "name",
    [
        "resnet8.tflite",
        "vww_96_int8.tflite",
        "face_detection.tflite",
        "silero_vad.onnx",
        "dtln_1.onnx",
        "mnist_lstm.tflite",
    ],
)
def test_other_projects_files(shared, name):
    assert split_difference(shared / "models" / "third-party" / name, 2, 4)[0] < 1e-3


def test_the_command_writes_checked_files_and_replaces_an_earlier_split(branches, tmp_path):
    plan, out = tmp_path / "plan.json", tmp_path / "the stages"
    latpred.split(branches, random_plan(branches, 0, 5), out)
    plan.write_text(json.dumps(random_plan(branches, 0, 2)), encoding="utf-16")
    printed = json_from("split", branches, "--plan", plan, "--out", out)
    assert printed == json.loads((out / "manifest.json").read_text())
    files = [stage["file"] for stage in printed["stages"]]
    assert sorted(path.name for path in out.iterdir()) == ["manifest.json", *files]
    for file in files:
        onnx.checker.check_model(out / file, full_check=True)


def test_the_plan_and_the_manifest_of_format_1_still_work(tmp_path):
    shutil.copy(FROZEN / "manifest-1.json", tmp_path / "manifest.json")
    frozen = json.loads((FROZEN / "manifest-1.json").read_text())
    split = latpred.split("zoo:lenet", FROZEN / "plan-1.json", tmp_path)
    assert json.loads(json.dumps(split.to_dict())).items() >= frozen.items()
    tensors = {"input": np.ones((1, 1, 28, 28), np.float32)}
    for stage in split.stages:
        tensors |= run_file(tmp_path / stage.file, tensors)
    assert tensors[split.outputs[0]].shape == (1, 10)


def test_a_hosts_name_cannot_lead_out_of_the_folder(branches, tmp_path):
    plan = random_plan(branches, 0, 0)
    plan["placement"] = dict.fromkeys(plan["units"], "../../up")
    (stage,) = latpred.split(branches, plan, tmp_path / "out").stages
    assert (stage.host, stage.file) == ("../../up", "stage-1-_up.onnx")


def test_bad_plans_and_folders(branches, tmp_path):
    plan, out = random_plan(branches, 0, 2), tmp_path / "out"
    assert "another model" in error_from(
        "split", branches, "--plan", FROZEN / "plan-1.json", "--out", out
    )
    with pytest.raises(ClusterError, match="onnx2tf"):
        latpred.split(branches, plan | {"runtimes": {"b": "litert"}}, out)
    with pytest.raises(ClusterError, match="both 'units' and 'placement'"):
        latpred.split(branches, plan | {"placement": {}}, out)
    assert not out.exists()
    out.mkdir()
    (out / "manifest.json").write_text("mine")
    with pytest.raises(UsageError, match="not from a split"):
        latpred.split(branches, plan, out)
    assert (out / "manifest.json").read_text() == "mine"
