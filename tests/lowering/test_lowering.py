"""A lowered graph computes what the original does, and accounts for each of its layers."""

from collections import Counter
from dataclasses import replace

import pytest

from latpred import GraphBuilder
from latpred.agent.measure.random_data import with_appended_weights
from latpred.formats.tflite.writer import write_tflite
from latpred.graph.structure import Dialect
from latpred.loading.models import load_model
from latpred.lowering.conversion import lower
from latpred.profiler.networks.generator import random_network
from tests.valued_graphs import assert_same, output_of, with_values


def pool(op, **attrs):
    return lambda b, x: b.layer(op, x, kernel_shape=[3, 3], strides=[2, 2], **attrs)


def literals(op, *values, **attrs):
    return lambda b, x: b.layer(op, x, *map(b.constant, values), **attrs)


def conv_transpose(**attrs):
    return lambda b, x: b.layer("ConvTranspose", x, b.weight(6, 4, 3, 3), strides=[2, 2], **attrs)


# Each follows a convolution, whose output is 1 × 6 × 8 × 10.
CASES = {
    "uneven padding": lambda b, x: b.conv(x, 4, 3, 2, activation="relu6"),
    "dilation and groups": lambda b, x: b.conv(x, 4, (3, 1), groups=2, dilation=2),
    "one dimension": lambda b, x: b.layer(
        "MaxPool",
        b.layer("Conv", b.reshape(x, 1, 6, -1), b.weight(4, 6, 3), strides=[2], pads=[1, 1]),
        kernel_shape=[3],
        pads=[1, 0],
    ),
    "decomposed hard swish": lambda b, x: b.multiply(
        x, b.multiply(b.activation(b.add(x, b.constant(3.0)), "relu6"), b.constant(1 / 6))
    ),
    "depth multiplier": lambda b, x: b.conv(x, 12, 3, groups=6, bias=False),
    "folded batch norm": lambda b, x: b.activation(b.batch_norm(b.conv(x, 4, bias=False)), "relu"),
    "lone batch norm": lambda b, x: b.batch_norm(b.activation(x, "tanh")),
    "padded max pool": pool("MaxPool", pads=[1, 1, 1, 1]),
    "ceil mode": pool("MaxPool", ceil_mode=1),
    "average without padding": pool("AveragePool", pads=[1, 1, 1, 1]),
    "average with padding": pool(
        "AveragePool", pads=[1, 1, 1, 1], count_include_pad=1, ceil_mode=1
    ),
    "transposed": conv_transpose(),
    "transposed and cropped": conv_transpose(pads=[1, 1, 1, 1], output_padding=[1, 1]),
    "flattened": lambda b, x: b.batch_norm(b.dense(b.max_pool(x), 5)),
    "pooled": lambda b, x: b.dense(b.layer("GlobalMaxPool", x), 5, activation="hard_swish"),
    "softmax over rows": literals("Softmax", axis=2),
    "mean over channels": literals("ReduceMean", axes=[1], keepdims=0),
    "mean over columns": literals("ReduceMean", axes=[3], keepdims=0),
    "sum": literals("ReduceSum", [1, 2]),
    "clip": literals("Clip", -0.25, 0.5),
    "old hard sigmoid": literals("HardSigmoid"),
    "gated hard sigmoid": lambda b, x: b.multiply(x, b.activation(x, "hard_sigmoid")),
    "gelu": lambda b, x: b.activation(x, "gelu"),
    "prelu": lambda b, x: b.activation(x, "prelu"),
    "strided slice": literals("Slice", [1, 0], [9, 5], [3, 1], [2, 1]),
    "backward slice": literals("Slice", [-1], [-99], [2], [-1]),
    "reflection": literals("Pad", [0, 0, 1, 2, 0, 0, 2, 1], mode="reflect"),
    "channel padding": literals("Pad", [0, 1, 0, 0, 0, 2, 0, 0], 0.5),
    "uneven split": lambda b, x: b.concat(*b.split(x, [2, 4])[::-1]),
    "three terms": lambda b, x: b.layer("Sum", x, b.activation(x, "elu"), b.weight(10)),
    "instance norm": lambda b, x: b.layer("InstanceNormalization", x, b.weight(6), b.weight(6)),
    "response norm": literals("LRN", size=3, alpha=0.5),
    "best channel": lambda b, x: b.layer(
        "Cast", b.layer("ArgMax", x, axis=1, keepdims=0), to="float32"
    ),
    "choice": lambda b, x: b.layer("Where", b.layer("Greater", x, b.constant(0.0)), x, b.weight(1)),
    "rounding": lambda b, x: b.layer("Round", b.layer("Ceil", b.layer("Sin", x))),
    "three maxima": lambda b, x: b.layer("Max", x, b.layer("Neg", x), b.weight(10)),
    **{op: literals(op) for op in ("Softplus", "Softsign", "Selu")},
    "Celu": literals("Celu", alpha=2.0),
    "reciprocal": lambda b, x: b.layer("Reciprocal", b.layer("Exp", x)),
    "norm": literals("ReduceL2", axes=[1]),
    "tile": literals("Tile", [1, 2, 1, 3]),
    "last row": lambda b, x: b.layer("Gather", x, b.constant(-1), axis=2),
    "attention": lambda b, x: b.layer("Einsum", x, x, equation="bhqd,bhkd->bhqk"),
    "relative positions": lambda b, x: b.layer(
        "Einsum", x, b.weight(6, 5, 10), equation="bhwc,hkc->bhwk"
    ),
    "chain of products": lambda b, x: b.layer(
        "Einsum", b.weight(10, 3), x, b.weight(6, 2), equation="dk,bcwd,cj->kj"
    ),
    "signal": lambda b, x: b.layer(
        "Resize", b.reshape(x, 1, 6, 80), None, None, b.constant([1, 6, 160]), mode="linear"
    ),
    "nearest": lambda b, x: b.upsample(x),
    "linear": lambda b, x: b.upsample(x, mode="linear"),
    "identity": lambda b, x: b.activation(b.layer("Identity", x), "leaky_relu"),
    "channels last": lambda b, x: b.transpose(
        b.add(b.layer("MatMul", b.transpose(x, 0, 2, 3, 1), b.weight(6, 5)), b.weight(5)),
        0,
        3,
        1,
        2,
    ),
}


def assert_accounts_for_every_layer(lowered, graph):
    names = [name for layer in (*lowered.layers, *lowered.folded) for name in layer.stands_for]
    assert sorted(names) == sorted(layer.name for layer in (*graph.layers, *graph.folded))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_litert_and_a_file_read_back_compute_what_onnx_does(runner, litert, case, tmp_path):
    b = GraphBuilder()
    graph = with_values(b.build(case(b, b.conv(b.input((1, 3, 8, 10)), 6))))
    expected = output_of(runner, graph)
    for naive in (True, False):
        lowered = lower(graph, Dialect.LITERT, naive=naive)
        assert_accounts_for_every_layer(lowered, graph)
        assert_same(output_of(litert, lowered), expected)

    file = write_tflite(lowered)
    (tmp_path / "m.tflite").write_bytes(with_appended_weights(file.data, file.appended))
    read = load_model(tmp_path / "m.tflite").graph
    fed = replace(read.inputs[0], value=lowered.inputs[0].value)
    first = replace(read.layers[0], inputs=(fed, *read.layers[0].inputs[1:]))
    read = replace(read, inputs=(fed,), layers=(first, *read.layers[1:]))
    assert_accounts_for_every_layer(lower(read, Dialect.ONNX), read)
    assert_same(output_of(runner, read), expected)


def test_every_layer_of_any_model_is_accounted_for(shared, exported_models):
    files = [*exported_models.glob("*.onnx"), *(shared / "models/third-party").glob("*.tflite")]
    files += [shared / f"models/third-party/{name}.onnx" for name in ("mnist", "basic_pitch")]
    for graph in (*(load_model(file).graph for file in files), *map(random_network, range(30))):
        assert_accounts_for_every_layer(
            lower(graph, next(x for x in Dialect if x is not graph.dialect)), graph
        )


def test_a_plain_cnn_gets_no_transposition_and_no_lone_activation():
    lowered = lower(load_model("zoo:mobilenet_v2").graph, Dialect.LITERT)
    assert lowered.inputs[0].shape == (1, 224, 224, 3)
    assert Counter(layer.op for layer in lowered.layers) == {
        "Conv": 52,
        "Add": 10,
        "Pad": 5,
        "ReduceMean": 1,
        "Reshape": 1,
        "Gemm": 1,
    }


def test_a_naive_converters_transpositions_cancel_on_the_way_back(shared):
    graph = load_model(shared / "models/third-party/yolox_nano_fp16.tflite").graph
    before, after = (
        sum(layer.op == "Transpose" for layer in each.layers)
        for each in (graph, lower(graph, Dialect.ONNX))
    )
    assert (before, after) == (218, 1)
