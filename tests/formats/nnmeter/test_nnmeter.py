import copy
import json
from random import Random

import pytest

import latpred
from latpred.errors import LatpredError, ModelError
from latpred.loading.models import load_model


def node(kind, inbounds, shapes, given=(), **attrs):
    attr = {"type": kind, "input_shape": list(given), "output_shape": shapes, "attr": attrs}
    return {"inbounds": inbounds, "attr": attr}


IMAGE, HALF = [-1, 8, 6, 16], [-1, 8, 6, 8]
FROM_TENSORFLOW = {
    "image": node("Placeholder", [], [[-1, 16, 12, 3]]),
    "conv": node(
        "Conv2D", ["image"], [IMAGE], weight_shape=[3, 3, 3, 16], strides=[2, 2], padding="SAME"
    ),
    "norm": node("FusedBatchNorm", ["conv", "norm/moving_variance/read"], [IMAGE]),
    "split": node("Split", ["norm"], [HALF, HALF]),
    "depthwise": node(
        "DepthwiseConv2dNative", ["split"], [HALF], kernel_shape=[3, 3], padding="SAME"
    ),
    "concat": node("ConcatV2", ["depthwise", "split:1"], [IMAGE], axis=[3]),
    "groups": node("Reshape", ["concat"], [[-1, 8, 6, 2, 8]]),
    "swap": node("Transpose", ["groups"], [[-1, 8, 6, 8, 2]]),
    "merge": node("Reshape", ["swap"], [IMAGE]),
    "pad": node("Pad", ["merge"], [[-1, 9, 7, 16]]),
    "pool": node("MaxPool", ["pad"], [[-1, 4, 3, 16]], ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1]),
    "mean": node("Mean", ["pool"], [[-1, 16]], reduction_indices=[1, 2]),
    "dense": node("MatMul", ["mean"], [[-1, 10]]),
    "bias": node("BiasAdd", ["dense"], [[-1, 10]]),
}
FROM_ONNX = {
    "conv": node("Conv", [], [IMAGE], [HALF], kernel_shape=[3, 3], pads=[1, 1, 1, 1], group=2),
    "clip": node("Clip", ["conv"], [IMAGE]),
    "pool": node("GlobalAveragePool", ["clip"], [[1, 1, 1, 16]]),
    "flat": node("Flatten", ["pool"], [[1, 16]]),
    "dense": node("Gemm", ["flat"], [[1, 10]]),
}


@pytest.fixture
def published(shared):
    return shared / "models" / "third-party" / "mobilenetv3small.nnmeter.json"


def wrong_shapes(data):
    def declared(layer):
        sizes = [abs(size) for size in data[layer.name]["attr"]["output_shape"][0]]
        return [sizes[i] for i in (0, 3, 1, 2)] if len(sizes) == 4 else sizes

    return [x.name for x in load_model(data).graph.layers if list(x.output.shape) != declared(x)]


@pytest.mark.parametrize("data", [FROM_TENSORFLOW, FROM_ONNX], ids=["tensorflow", "onnx"])
def test_a_graph_has_its_declared_shapes_and_runs(data, runner, litert):
    assert not wrong_shapes(data)
    for runtime in (runner, litert):
        assert runtime.compute(load_model(data), 60)[0].shape == (1, 10)


def test_the_published_graph_is_answered_with_every_layer(published, frozen_profile):
    data = json.loads(published.read_text())
    # The file has the shapes of some products wrong, and those of the layers after them right.
    assert {data[name]["attr"]["type"] for name in wrong_shapes(data)} == {"Mul"}
    for device in ("local", "pi4"):
        prediction = latpred.predict(published, device)
        named = [*prediction.eliminated, *(x for k in prediction.kernels for x in k.layers)]
        assert sorted(named) == sorted(data)
    assert "HardSwish" in {kernel.type for kernel in prediction.kernels}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "my graph.JSON"
    path.write_text("\n" + json.dumps(FROM_ONNX, indent=2), encoding, newline="\r\n")
    assert len(load_model(path).graph.layers) == 5


def test_whole_numbers_may_have_a_point():
    assert not wrong_shapes(json.loads(json.dumps(FROM_TENSORFLOW), parse_int=float))


def test_a_json_file_that_does_not_begin_as_json_is_told_so(tmp_path):
    (tmp_path / "m.json").write_text("// my graph\n" + json.dumps(FROM_ONNX))
    with pytest.raises(ModelError, match="JSON file cannot be read"):
        load_model(tmp_path / "m.json")


def test_an_unknown_type_is_estimated_and_named(frozen_profile):
    data = FROM_ONNX | {"odd": node("Blur", ["dense"], [[1, 10]])}
    assert any("nn-Meter:Blur" in text for text in latpred.predict(data, "local").warnings)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"hidden_size": 768}, "not an nn-Meter graph"),
        (FROM_ONNX | {"clip": node("Clip", ["dense"], [IMAGE])}, "cycle"),
        (FROM_ONNX | {"dense": node("Gemm", ["flat"], None)}, "Layer 'dense'"),
        (FROM_TENSORFLOW | {"image": node("Input", [], [IMAGE])}, "Layer 'image'.*type 'Input'"),
    ],
)
def test_a_bad_graph_is_refused(data, message):
    with pytest.raises(ModelError, match=message):
        load_model(data)


def test_a_damaged_graph_is_predicted_or_refused_but_never_crashes(frozen_profile):
    random, refused = Random(0), 0
    junk = [None, -1, 0, 2**70, 1.5, float("nan"), "x", [], {}, [[]], [0], ["conv"], [[2**40] * 4]]
    for _ in range(1000):
        holder = data = copy.deepcopy(random.choice([FROM_TENSORFLOW, FROM_ONNX]))
        while True:
            key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (isinstance(holder[key], dict | list) and holder[key]) or random.random() < 0.15:
                break
            holder = holder[key]
        holder[key] = random.choice(junk)
        try:
            device = random.choice(["local", "pi4"])
            assert 0 < latpred.predict(data, device).latency_ms < float("inf")
        except LatpredError:
            refused += 1
    assert 0 < refused < 1000
