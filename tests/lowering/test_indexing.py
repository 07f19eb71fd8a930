"""Operators that LiteRT has only in another form compute the same after lowering."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

from latpred.graph.structure import Dialect
from latpred.loading.models import load_model
from latpred.lowering.conversion import lower
from tests.lowering.test_lowering import assert_accounts_for_every_layer
from tests.valued_graphs import assert_same, output_of, with_values

IMAGE = (1, 8, 4, 6)


def case(op, *inputs, shape=IMAGE, outputs=("y",), before=(), after=(), **attrs):
    """Texts name tensors, and anything else is a constant."""
    constants, names = [], []
    for given in inputs:
        names.append(given if isinstance(given, str) else f"c{len(names)}")
        if not isinstance(given, str):
            array = np.asarray(given)
            array = array.astype("f4") if array.dtype.kind == "f" else array
            constants.append(numpy_helper.from_array(array, names[-1]))
    nodes = [*before, make_node(op, names, outputs, **attrs), *after]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    graph = helper.make_graph(nodes, op, [x], [helper.make_empty_tensor_value_info("y")], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def as_float(name):
    return [make_node("Cast", [name], ["y"], to=TensorProto.FLOAT)]


BEST = [make_node("ArgMax", ["x"], ["i"], axis=2)]
LEAST = [*BEST, make_node("ReduceMin", ["x"], ["u"], axes=[2])]
BOXES = [[[0.0, n, 1, n + 4] for n in range(0, 40, 4)]]
CASES = {
    "top k": case("TopK", "x", [3], outputs=("y", "i")),
    "least k": case("TopK", "x", [3], outputs=("y", "i"), axis=1, largest=0),
    "top indices": case("TopK", "x", [3], outputs=("v", "i"), axis=2, after=as_float("i")),
    "gather elements": case("GatherElements", "x", "i", axis=2, before=BEST),
    "gather fixed elements": case("GatherElements", "x", [[[[-1, 0, 2]]]], axis=2),
    "gather slices": case("GatherND", "x", [[0, 3], [0, 1]]),
    "scatter elements": case("ScatterElements", "x", "i", "u", axis=2, before=LEAST),
    "scatter rows": case("ScatterND", "x", [[2], [0], [1]], "x", shape=(3, 4)),
    "scatter into a constant": case("ScatterND", np.ones((5, 4)), [[4], [0]], "x", shape=(2, 4)),
    "scatter and add": case("ScatterND", "x", [[0], [0]], "x", shape=(2, 4), reduction="add"),
    "running sum": case("CumSum", "x", 2, reverse=1),
    "triangle": case("Trilu", "x", 1, upper=0),
    "not a number": case(
        "IsNaN", "r", outputs=("n",), before=[make_node("Sqrt", ["x"], ["r"])], after=as_float("n")
    ),
    "depth to space": case("DepthToSpace", "x", blocksize=2),
    "pixel shuffle": case("DepthToSpace", "x", blocksize=2, mode="CRD"),
    "space to depth": case("SpaceToDepth", "x", blocksize=2),
    "spectrogram": case("STFT", "x", 4, np.hanning(16), shape=(2, 40, 1)),
    "odd spectrogram": case("STFT", "x", 4, "", 10, shape=(1, 40, 1)),
    "spectrum": case("DFT", "x", shape=(3, 16, 1), onesided=1, axis=1),
    "sum of magnitudes": case("ReduceL1", "x", axes=[1]),
    "soft maximum": case("ReduceLogSumExp", "x", axes=[2], keepdims=0),
    "unit length": case("LpNormalization", "x", axis=1),
    "suppression": case(
        "NonMaxSuppression",
        BOXES,
        "x",
        [3],
        [0.5],
        shape=(1, 2, 10),
        outputs=("i",),
        after=as_float("i"),
    ),
    "integer division": case("Div", "i", 2, outputs=("q",), before=BEST, after=as_float("q")),
    "cubic": case("Resize", "x", "", "", [1, 8, 7, 5], mode="cubic"),
}


@pytest.mark.parametrize("model", CASES.values(), ids=CASES)
def test_litert_computes_what_onnx_runtime_does(runner, litert, model):
    graph = with_values(load_model(model).graph)
    lowered = lower(graph, Dialect.LITERT, naive=True)
    assert_accounts_for_every_layer(lowered, graph)
    assert_same(output_of(litert, lowered), output_of(runner, graph))
