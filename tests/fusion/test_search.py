from dataclasses import replace

import pytest

from latpred import GraphBuilder
from latpred.fusion.rules import (
    BranchRule,
    Follower,
    FusionRule,
    LeaderRule,
    PatternRule,
    RemovalRule,
    Rules,
)
from latpred.fusion.search import find_kernels
from latpred.profiler.networks.generator import random_network
from latpred.profiler.probes.graphs import pattern_layers

LINKS = [
    Follower("Relu"),
    Follower("Clip"),
    Follower("Add", 0, "plain"),
    Follower("Add", 1, "plain"),
]
RULES = Rules(
    fusions=tuple(FusionRule("plain", ("Conv",), link, ("Conv", link.kind), "") for link in LINKS),
    patterns=(PatternRule("Swish", pattern_layers("Swish"), True, ""),),
    leaders=(LeaderRule("Pad", "Conv", ""),),
    removals=(RemovalRule("Identity", ""),),
)


def kernels_of(describe, **choices):
    b = GraphBuilder()
    graph = b.build(*describe(b, b.input((1, 8, 4, 4))))
    rules = replace(RULES, **{key: BranchRule(choice, "") for key, choice in choices.items()})
    return [
        "+".join(x.name for x in kernel.layers) for kernel in find_kernels(graph, rules).kernels
    ]


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("none", ["conv1", "relu1", "clip1"]),
        ("first", ["conv1+relu1", "clip1"]),
        ("last", ["conv1+clip1", "relu1"]),
    ],
)
def test_several_consumers(choice, expected):
    def describe(b, x):
        y = b.conv(x, 8)
        return b.activation(y, "relu"), b.activation(y, "relu6")

    assert kernels_of(describe, several_consumers=choice) == expected


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("first", ["conv2", "conv1+add1"]), ("last", ["conv1", "conv2+add1"])],
)
def test_several_inputs(choice, expected):
    found = kernels_of(lambda b, x: [b.add(b.conv(x, 8), b.conv(x, 8))], several_inputs=choice)
    assert found == expected


def test_a_graph_output_is_not_fused_away():
    assert kernels_of(lambda b, x: (y := b.conv(x, 8), b.activation(y, "relu"))) == [
        "conv1",
        "relu1",
    ]


def test_fusion_reaches_through_dropped_layers_and_takes_in_a_pad():
    def describe(b, x):
        y = b.conv(b.layer("Pad", x, b.constant([0, 0, 1, 1] * 2)), 8)
        return [b.activation(b.layer("Identity", b.layer("Identity", y)), "relu")]

    assert kernels_of(describe) == ["pad1+conv1+relu1"]


def test_a_pattern_matches_in_either_order_but_not_on_two_tensors():
    assert kernels_of(lambda b, x: [b.multiply(b.activation(x, "sigmoid"), x)]) == ["sigmoid1+mul1"]
    gated = kernels_of(lambda b, x: [b.multiply(b.activation(x, "sigmoid"), b.layer("Neg", x))])
    assert gated == ["sigmoid1", "neg1", "mul1"]


@pytest.mark.parametrize("choice", ["none", "first", "last"])
def test_kernels_hold_each_layer_once_and_come_in_running_order(choice):
    rules = replace(RULES, several_consumers=BranchRule(choice, ""))
    for graph in map(random_network, range(40)):
        kernels, ready = find_kernels(graph, rules).kernels, set(graph.inputs)
        assert sorted(x.name for k in kernels for x in k.layers) == sorted(
            x.name for x in graph.layers
        )
        for kernel in kernels:
            assert ready.issuperset(kernel.inputs)
            ready.update(kernel.outputs)
