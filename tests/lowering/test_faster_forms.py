"""The rewrites that advice prices give the graph that a user would build by following it."""

from dataclasses import replace

import pytest

from latpred import GraphBuilder
from latpred.graph.structure import Dialect
from latpred.lowering import transposes
from latpred.lowering.conversion import lower
from latpred.lowering.rectifying import find_rectifiers, with_relu
from latpred.lowering.widening import widened


def structure(graph):
    assert set(graph.outputs) <= graph.consumers.keys()  # and every layer's inputs exist
    return [
        (x.op, [t.shape for t in x.inputs if t], x.output.shape, x.attrs.get("group", 1))
        for x in graph.layers
    ]


def tanh_gelu(b, x):
    cubic = b.multiply(b.multiply(x, b.multiply(x, x)), b.constant(0.044715))
    gate = b.layer("Tanh", b.multiply(b.add(x, cubic), b.constant(0.7979)))
    return b.multiply(b.multiply(x, b.constant(0.5)), b.add(gate, b.constant(1.0)))


def gated_block(activation):
    b = GraphBuilder()
    x = b.conv(b.input((1, 8, 6, 6)), 8)
    x = activation(b, x) if callable(activation) else b.activation(x, activation)
    x = b.multiply(x, b.conv(b.global_average_pool(x), 8, activation="sigmoid"))
    return b.build(b.activation(x, "sigmoid"))


@pytest.mark.parametrize(
    ("activation", "name"),
    [
        *(("swish", "SiLU"), ("gelu", "GELU"), (tanh_gelu, "GELU"), ("prelu", "PReLU")),
        ("hard_swish", "HardSwish"),
        (lambda b, x: b.multiply(x, b.layer("Tanh", b.layer("Softplus", x))), "Mish"),
    ],
)
def test_an_activation_becomes_relu_however_it_is_written_and_gates_stay(activation, name):
    graph = gated_block(activation)
    found = find_rectifiers(graph)
    assert list(found) == [name]
    assert structure(with_relu(graph, found[name])) == structure(gated_block("relu"))


def test_a_gate_that_is_read_elsewhere_is_no_activation():
    b = GraphBuilder()
    x = b.input((1, 8))
    gate = b.activation(x, "sigmoid")
    assert not find_rectifiers(b.build(b.multiply(x, gate), b.dense(gate, 2)))


def residual_network(narrow, wide, group_width=8):
    b = GraphBuilder()
    x = b.batch_norm(b.conv(b.input((1, 3, 16, 16)), narrow, 3, activation="prelu"))
    y = b.depthwise(b.conv(x, wide), activation="relu6")
    y = b.conv(y, wide, 3, groups=wide // group_width)
    y = b.multiply(y, b.conv(y, 1, activation="sigmoid"))
    x = b.concat(b.add(x, b.conv(y, narrow)), x)
    return b.build(b.conv(x, 21), b.dense(b.global_average_pool(x), 10))


@pytest.mark.parametrize(("merges", "group_width"), [(False, 8), (True, 16)])
def test_widening_reaches_every_layer_that_shares_the_channels_but_no_output(merges, group_width):
    found = widened(residual_network(10, 40), 16, merges)
    assert found.counts == {10: 16, 40: 48}
    assert structure(found.graph) == structure(residual_network(16, 48, group_width))


def test_widening_knows_litert_s_layout():
    def network(channels):
        b = GraphBuilder()
        x = b.conv(b.input((1, 3, 10, 10)), channels, 3, activation="relu")
        return lower(b.build(b.conv(b.add(x, b.depthwise(x)), 5)), Dialect.LITERT)

    assert structure(widened(network(10), 8).graph) == structure(network(16))


def test_channels_stay_where_a_layer_would_not_ignore_more():
    b = GraphBuilder()
    x = b.layer("Softmax", b.conv(b.input((1, 3, 8, 8)), 10), axis=1)
    halves = b.split(b.conv(x, 12), [6, 6])
    x = b.reshape(b.conv(b.add(*halves), 14), 1, 2, 7, 8, 8)
    assert widened(b.build(x), 16) is None


def test_a_stretch_in_nhwc_becomes_batch_norm_and_convolutions():
    b = GraphBuilder()
    x = b.transpose(b.input((1, 8, 6, 4)), 0, 2, 3, 1)
    x = b.layer("LayerNormalization", x, b.weight(8), b.weight(8))
    x = b.activation(b.add(b.layer("MatMul", x, b.weight(8, 32)), b.weight(32)), "swish")
    graph = b.build(b.max_pool(b.transpose(x, 0, 3, 1, 2)))
    b = GraphBuilder()
    x = b.conv(b.batch_norm(b.input((1, 8, 6, 4))), 32, bias=False)
    expected = b.build(b.max_pool(b.activation(b.add(x, b.weight(32, 1, 1)), "swish")))
    stretches = transposes.channels_last_layers(graph)
    assert structure(transposes.kept_channels_first(graph, stretches)) == structure(expected)
    leaking = replace(graph, outputs=(*graph.outputs, stretches[1].output))
    assert not transposes.channels_last_layers(leaking)


def test_transposes_at_the_ends_give_way_to_other_shapes():
    b = GraphBuilder()
    x = b.conv(b.transpose(b.input((1, 6, 4, 3)), 0, 3, 1, 2), 8)
    graph = b.build(b.transpose(x, 0, 2, 3, 1))
    lean = transposes.without_boundary_transposes(graph, transposes.boundary_transposes(graph))
    assert [x.shape for x in (*lean.inputs, *lean.outputs)] == [(1, 3, 6, 4), (1, 8, 6, 4)]
    assert [row[0] for row in structure(lean)] == ["Conv"]
