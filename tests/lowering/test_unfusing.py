"""A file that ONNX Runtime's optimiser saved has the kernels of the graph that it came from."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from benchmarks.random_cuts import split_difference
from latpred.agent.runtimes.onnxruntime import ort
from latpred.fusion.search import find_kernels
from latpred.graph.operators import operator_of
from latpred.loading.models import load_model
from latpred.lowering.rewriting import origins_of
from latpred.lowering.unfusing import unfused
from latpred.profiles.library import choose_profile
from latpred.profiles.target import TargetQuery
from tests.onnx_models import parsed

CNN = """g (float[1, 12, 16, 16] x) => (float[1, 16, 16, 20] y, float[1, 10] z) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
    b = Relu(a)
    c = Conv(b, w2, b1)
    d = Add(c, b)
    e = LeakyRelu(d)
    f = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(e)
    g = Conv(f, w2)
    gate = Sigmoid(g)
    h = Mul(g, gate)
    scales = Constant<value = float[4] {1, 1, 2, 2}>()
    i = Resize(h, , scales)
    j = Conv(i, w3)
    y = Transpose<perm = [0, 2, 3, 1]>(j)
    k = GlobalAveragePool(h)
    l = Flatten(k)
    m = Gemm(l, w4)
    z = Tanh(m)
}"""
CNN_WEIGHTS = {
    "w1": (32, 12, 3, 3),
    "b1": (32,),
    "w2": (32, 32, 1, 1),
    "w3": (20, 32, 1, 1),
    "w4": (32, 10),
}
SCORES = """g (float[2, 5, 8] q, float[2, 7, 8] k) => (float[2, 5, 7] y) {
    t = Transpose<perm = [0, 2, 1]>(k)
    y = MatMul(q, t)
}"""
DYNAMIC = """g (float[1, 5, 8] x) => (float[1, 5, 8] y) {
    a = MatMul(x, w1)
    b = MatMul(x, w2)
    c = Mul(a, b)
    y = MatMul(c, w3)
}"""


def optimised(model, path, level):
    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    ort.InferenceSession(model.SerializeToString(), options)
    return load_model(path).graph


def checked(saved):
    """Its plain form, in which each layer's shapes follow from its inputs'."""
    plain = unfused(saved)
    assert any(":" in layer.op for layer in saved.layers)
    assert not saved.warnings
    for layer in (x for x in plain.layers if x.op != "DynamicQuantizeLinear"):
        expected = operator_of(layer.op).outputs(layer)[: len(layer.outputs)]
        assert [(tensor.shape, tensor.dtype) for tensor in layer.outputs] == expected
    names = origins_of((*plain.layers, *plain.folded))
    assert sorted(names) == sorted(origins_of((*saved.layers, *saved.folded)))
    return plain


def labels(graph, ignored=()):
    rules = choose_profile(TargetQuery("amd-epyc", "onnxruntime")).record.rules
    kernels = find_kernels(graph, rules).kernels
    return sorted(x.label for x in kernels if x.kind.partition(".")[0] not in ignored)


@pytest.mark.parametrize("level", ["EXTENDED", "ALL"])
def test_convolutions_keep_their_kernels(tmp_path, level):
    model = parsed(CNN, **CNN_WEIGHTS)
    plain = checked(optimised(model, tmp_path / "saved.onnx", level))
    padding = ("Pad", "Slice", "ToPlain") if level == "ALL" else ()
    found, expected = (labels(x, (*padding, "Transpose")) for x in (plain, load_model(model).graph))
    assert found == expected
    assert {"Conv+Add", "Gemm+Tanh", "Swish"} <= set(found)


def test_a_fused_transposition_costs_no_copy(tmp_path):
    plain = checked(optimised(parsed(SCORES), tmp_path / "saved.onnx", "EXTENDED"))
    assert labels(plain) == ["MatMul.dynamic", "Reshape"]


def test_dynamically_quantised_products(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(parsed(DYNAMIC, w1=(8, 8), w2=(8, 1), w3=(8, 8)), path := tmp_path / "q.onnx")
    plain = checked(optimised(onnx.load(path), tmp_path / "saved.onnx", "EXTENDED"))
    assert labels(plain) == ["MatMul.batched[dynamic_int8]"] * 3 + ["Mul.broadcast"]


def test_quantised_convolutions_with_their_channels_last(tmp_path):
    text = """g (uint8[1, 8, 9, 9] x) => (uint8[1, 8, 3, 3] y)
        <float s = {0.5}, uint8 z = {3}, int8 none = {0}> {
        a = QLinearConv(x, s, z, w, s, none, s, z)
        b = MaxPool<kernel_shape = [3, 3]>(a)
        y = QLinearConv(b, s, z, w, s, none, s, z)
    }"""
    model = parsed(text)
    model.graph.initializer.append(numpy_helper.from_array(np.ones((8, 8, 3, 3), np.int8), "w"))
    plain = checked(optimised(model, tmp_path / "saved.onnx", "ALL"))
    assert labels(plain, ("Transpose", "Reshape")) == labels(load_model(model).graph)


def test_a_blocked_tensor_crosses_with_this_processors_padding(tmp_path):
    text = "g (float[1, 24, 8, 8] x) => (float[1, 32, 8, 8] y) { a = Neg(x)  y = Conv(a, w) }"
    optimised(parsed(text, w=(32, 24, 1, 1)), path := tmp_path / "saved.onnx", "ALL")
    assert split_difference(path, 0, 5)[0] == 0
