"""What `partition` tells: the plan first, in the model's own names, and whether it can be split."""

import shutil
from dataclasses import replace

import onnx
import pytest
from onnx import TensorProto, helper

import latpred
from latpred.profiles.target import Target
from latpred.report import terminal
from latpred.report.plan_charts import plan_chart
from latpred.report.plan_table import show_plan
from tests.conftest import FROZEN

WHAT_IF = {"device": "1gflops", "server": "50gflops", "link": "lte"}
PAIR = {"device": "pi4", "server": "amd-epyc", "link": "1gbps", "keep_input": True}


def test_the_plan_comes_first_and_every_cut_on_request(capsys):
    plan, rows = latpred.partition("zoo:mobilenet_v2", **WHAT_IF), {}
    for all_cuts in (False, True):
        show_plan(plan, all_cuts)
        lines = capsys.readouterr().out.splitlines()
        assert lines[0].startswith("Best: ")
        header = next(n for n, line in enumerate(lines) if line.startswith("Cut after"))
        rows[all_cuts] = lines[header + 2 : -1]
    assert 3 <= len(rows[False]) <= 5 and rows[False][0].endswith("best")
    assert len(rows[True]) == len(plan.candidates)
    assert any(">" in row for row in rows[True]) and "> clipped at" in lines[-1]
    assert max(map(len, rows[True])) <= 100


def test_a_narrow_terminal_keeps_the_names_whole(capsys, monkeypatch):
    monkeypatch.setattr(terminal, "_WIDTH_WHEN_PIPED", 80)
    plan = latpred.partition("zoo:lenet", **WHAT_IF, keep_input=True)
    show_plan(replace(plan, modules={unit: f"features.stage.{unit}" for unit in plan.units}))
    text = capsys.readouterr().out
    assert "features.stage.conv1 to features.stage." in text and "…" not in text


def test_the_chart_marks_the_bars_that_it_clips():
    plan = latpred.partition("zoo:mobilenet_v2", **WHAT_IF)
    (axes,) = plan_chart(plan).axes
    (marks,) = (line for line in axes.lines if line.get_label().startswith("Clipped"))
    over = [n for n, cut in enumerate(plan.candidates) if cut.latency_ms > axes.get_ylim()[1]]
    assert list(marks.get_xdata()) == over


def test_the_charts_legend_keeps_a_profiles_label_whole():
    plan = latpred.partition("zoo:lenet", **PAIR)
    (legend,) = plan_chart(plan).legends
    words = " ".join(x.get_text().replace("\n", " ") for x in legend.get_texts())
    assert plan.hosts["device"] in words


def test_cuts_are_named_by_the_dynamo_exporters_modules(capsys):
    nodes = [helper.make_node("Tanh", [f"t{n}"], [f"t{n + 1}"], f"node_{n}") for n in range(3)]
    for node, module in zip(nodes, ("body.0", "body.1", "body.1"), strict=True):
        scopes = repr(["", "body", module, "tanh"])
        helper.set_metadata_props(node, {"pkg.torch.onnx.name_scopes": scopes})
    first, last = (helper.make_tensor_value_info(x, TensorProto.FLOAT, [9]) for x in ("t0", "t3"))
    model = helper.make_model(helper.make_graph(nodes, "net", [first], [last]))
    onnx.checker.check_model(model)
    show_plan(latpred.partition(model, **WHAT_IF, pin={"node_0": "device", "node_1": "server"}))
    text = capsys.readouterr().out
    assert text.startswith("Best: after body.0,") and "body.1 (node_1) to body.1 (node_2)" in text


def test_mobilenet_on_two_equal_hosts_takes_one_cut(tmp_path):
    shutil.copytree(FROZEN / "profile-2", Target("local").folder)
    cluster = FROZEN.parents[1] / "examples" / "two_hosts.toml"
    assert latpred.partition("zoo:mobilenet_v2", cluster, objective="throughput").cuts == 1


def refusals(plan):
    return [text for text in plan.warnings if "cannot use this plan" in text]


def test_following_the_advice_about_a_runtime_gives_a_plan_that_splits(tmp_path):
    model, pin = "zoo:lenet", {"gemm*": "server"}
    plan = latpred.partition(model, **PAIR, pin=pin)
    (warning,) = refusals(plan)
    with pytest.raises(latpred.ClusterError, match="must read one format"):
        latpred.split(model, plan, tmp_path / "stages")
    assert "Either give 'server' the runtime litert (runtime = \"litert\" in a cluster" in warning
    plan = latpred.partition(model, **PAIR, pin=pin, runtime="litert")
    assert not refusals(plan)
    assert len(latpred.split(model, plan, tmp_path / "stages").stages) == 2


def test_following_the_advice_about_a_file_gives_a_plan_that_splits(shared, tmp_path):
    folder = shared / "models" / "third-party"
    (warning,) = refusals(latpred.partition(folder / "mnist.onnx", **PAIR))
    assert "convert the model to TFLite" in warning
    plan = latpred.partition(folder / "resnet8.tflite", **PAIR)
    assert plan.cuts and not refusals(plan)
    assert latpred.split(folder / "resnet8.tflite", plan, tmp_path / "stages").stages


def test_the_advice_names_a_profile_that_is_missing(frozen_profile):
    plan = latpred.partition("zoo:lenet", **PAIR | {"server": "local"}, pin={"gemm*": "server"})
    assert "latpred profile --device local --runtime litert" in refusals(plan)[0]
