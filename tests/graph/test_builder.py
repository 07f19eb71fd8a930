import json

import numpy as np
import pytest

import latpred
from latpred import GraphBuilder, ModelError
from latpred.graph.serial import graph_from_data, graph_to_data
from latpred.profiler.networks.generator import random_network


def test_layers_get_shapes_and_unique_names():
    b = GraphBuilder()
    x = b.conv(b.input((1, 3, 32, 32)), 16, 3, 2, activation="swish")
    graph = b.build(b.dense(b.max_pool(b.add(x, b.depthwise(x))), 10))
    names = ["conv1", "sigmoid1", "mul1", "conv2", "add1", "maxpool1", "flatten1", "gemm1"]
    assert [layer.name for layer in graph.layers] == names
    assert graph.layers[-2].output.shape == (1, 16 * 8 * 8)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: b.conv(x, 8, groups=2), "2 groups do not divide 3"),
        (lambda b, x: b.conv(x, 0), "is empty"),
        (lambda b, x: b.activation(x, "rleu"), "Did you mean 'relu'"),
        (lambda b, x: b.layer("Convolve", x), "Unknown operator"),
        (lambda b, x: b.add(x, GraphBuilder().input(x.shape)), "not from this builder"),
        (lambda b, x: b.build(), "needs an output"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    b = GraphBuilder()
    with pytest.raises(ModelError, match=message):
        mistake(b, b.input((1, 3, 8, 8)))


def test_a_graph_survives_json():
    for seed in range(20):
        text = json.dumps(graph_to_data(random_network(seed)))
        restored = graph_from_data(json.loads(text))
        assert json.dumps(graph_to_data(restored)) == text
        assert restored.weight_bytes == random_network(seed).weight_bytes


def test_a_builder_goes_on_after_it_has_built():
    b = GraphBuilder()
    x = b.conv(b.input((1, 3, 8, 8)), 4, activation="relu6")
    short = b.build(x)
    long = b.build(b.conv(b.multiply(x, b.weight(4, 1, 1)), 4))
    assert [layer.name for layer in short.layers] == ["conv1", "clip1"]
    weights = [tensor.name for layer in long.layers for tensor in layer.weights]
    assert weights == [
        "weight1",
        "weight2",
        "constant1",
        "constant2",
        *(f"weight{n}" for n in "345"),
    ]


def test_sizes_may_come_from_numpy():
    def built(size, pair):
        b = GraphBuilder()
        x = b.conv(b.input((1, 3, 8, 8)), size(8), size(3), pair(2, 1), dilation=size(1))
        return json.dumps(graph_to_data(b.build(b.dense(b.max_pool(x, size(2)), size(4)))))

    plain = built(int, lambda *x: x)
    assert built(np.int64, lambda *x: list(x)) == built(np.array, lambda *x: np.array(x)) == plain


def test_a_graph_is_cut_where_one_tensor_is_live():
    b = GraphBuilder()
    x = b.conv(b.input((1, 3, 8, 8)), 4)  # step 1
    x = b.add(x, b.conv(b.batch_norm(x), 4))  # 2 to 4, which read x twice
    x = b.conv(b.activation(x, "relu"), 4)  # 5 has one reader and may be fused; 6
    assert b.build(x).bounds == ((1, 2, 6, 7), (1, 6, 7))


def test_an_image_that_is_cropped_to_nothing_is_predicted():
    b = GraphBuilder()
    x, weight = b.input((1, 16, 1, 1)), b.weight(16, 16, 2, 2)
    y = b.layer("ConvTranspose", x, weight, strides=[2, 2], pads=[1] * 4)
    assert y.shape == (1, 16, 0, 0)
    assert 0 < latpred.predict(b.build(y), "amd-epyc").latency_ms < 1
