"""Advice, on the shipped profiles. Each gain must be what predicting the changed model gives."""

import json
from html import unescape

import onnx
import pytest
from onnx import helper

import latpred
from latpred.formats.onnx.writer import write_onnx
from latpred.loading.models import load_model
from latpred.profiles.advice.changes import rewrites_of
from latpred.profiles.library import choose_profile
from latpred.profiles.target import TargetQuery
from tests.command import latpred as command

ORT = {"device": "amd-epyc", "runtime": "onnxruntime", "threads": 1}


def network(activation="relu", channels=64):
    b = latpred.GraphBuilder("blocks")
    x = b.conv(b.input((1, 3, 112, 112)), channels, 3, 2, activation=activation)
    for _ in range(4):
        x = b.conv(b.depthwise(x, activation=activation), channels, activation=activation)
    return b.build(b.dense(b.global_average_pool(x), 10))


def advised(model, kind, **options):
    return [x for x in latpred.predict(model, advice=True, **options).advice if x.kind == kind]


def test_an_activation_s_gain_is_that_of_the_network_built_with_relu():
    before, after = (latpred.predict(network(x), **ORT) for x in ("swish", "relu"))
    (item,) = advised(network("swish"), "activation", **ORT)
    assert item.latency_ms == pytest.approx(after.latency_ms)
    assert item.gain_percent == pytest.approx(100 * (1 - float(after) / float(before)))
    assert "9 SiLU" in item.action
    assert len(item.layers) == 18
    assert item.affects_accuracy
    assert before.advice is None


def test_layers_without_a_module_are_listed_beside_those_that_have_one(tmp_path):
    proto = onnx.load_from_string(write_onnx(network("gelu")).data)
    onnx.save(proto, path := tmp_path / "blocks.onnx")
    (unnamed,) = advised(path, "activation", **ORT)
    *others, quickest = unnamed.layers
    next(x for x in proto.graph.node if x.name == quickest).name = "/head/Gelu"
    onnx.save(proto, path)
    (item,) = advised(path, "activation", **ORT)
    assert unnamed.modules == ()
    assert item.modules == (*others, "head")


def test_odd_channels_are_rounded_to_the_block_and_round_ones_are_left():
    (item,) = advised(network(channels=62), "channels", **ORT)
    assert "62 to 64" in item.action
    assert item.latency_ms == pytest.approx(latpred.predict(network(), **ORT).latency_ms)
    assert not item.affects_accuracy
    assert not advised(network(), "channels", **ORT)


def test_a_residual_network_is_told_to_take_unsigned_activations():
    (item,) = advised("zoo:resnet18", "precision", **ORT)
    assert "QUInt8" in item.action
    assert item.latency_ms < latpred.predict("zoo:resnet18", precision="int8", **ORT).latency_ms


def test_more_threads_are_priced_by_their_profile_and_an_estimate_is_marked():
    items = advised("zoo:resnet18", "target", device="pixel4", threads=1)
    (item,) = (x for x in items if "--threads" in x.action)
    threads = int(item.action.partition("--threads ")[2].split()[0])
    assert item.latency_ms == latpred.predict("zoo:resnet18", "pixel4", threads=threads).latency_ms
    assert any("an estimate" in doubt for doubt in item.doubts)


def test_a_language_model_is_priced_by_its_token():
    name = "zoo:smollm2"
    (item,) = (x for x in advised(name, "precision", **ORT) if "int4" in x.action)
    assert item.latency_ms == latpred.predict(name, precision="int4", **ORT).token_step.latency_ms
    assert not advised(name, "precision", precision="int4", **ORT)


def test_weights_among_the_inputs_are_mended_before_any_layer():
    model = onnx.load_from_string(write_onnx(network("swish", 62)).data)
    model.graph.input.extend(
        helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in model.graph.initializer
    )
    profile = choose_profile(TargetQuery(**ORT))
    (export,) = (x for x in rewrites_of(load_model(model), profile) if x.kind != "precision")
    assert len(export.make().for_runtime("onnxruntime").graph.inputs) == 1


@pytest.mark.parametrize(
    ("device", "options"), [("all", {}), ("pi4", {"method": "flops"})], ids=["all", "baseline"]
)
def test_advice_is_refused_where_it_cannot_be_priced(device, options):
    with pytest.raises(latpred.UsageError, match="--advice"):
        latpred.predict_many(["zoo:lenet"], device, advice=True, **options)


def test_the_terminal_the_page_and_json_give_the_same_advice(tmp_path):
    model, page = "zoo:mobilenet_v3_small", tmp_path / "page.html"
    shown = command("predict", model, "--device", "pi4", "--advice", "--report", page).stdout
    result = latpred.predict(model, "pi4", advice=True)
    items = json.loads(json.dumps(result.to_dict()))["advice"]
    assert items
    for text in (shown, unescape(page.read_text())):
        assert all(item["action"] in text and item["doubts"][0] in text for item in items)
        assert "accuracy: that is yours to check" in text
