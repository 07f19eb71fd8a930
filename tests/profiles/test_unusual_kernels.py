"""A known operator at an odd shape, or an unknown algorithm, is not priced like an ordinary one."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import latpred
from latpred.fusion.rules import Rules
from latpred.fusion.search import find_kernels
from latpred.graph.operators import macs_of
from latpred.loading.models import load_model
from latpred.predictors.features import describe_kernels
from latpred.predictors.kernel_model import KernelModel
from latpred.predictors.odd_shapes import oddness_of
from tests.release.predictions import PROFILES


def one_layer(folder, op, shape, weights=(), **attrs):
    stored = [numpy_helper.from_array(np.ones(x, "f"), f"w{i}") for i, x in enumerate(weights)]
    node = helper.make_node(op, ["x", *(x.name for x in stored)], ["y"], **attrs)
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    graph = helper.make_graph([node], op, [x], [onnx.ValueInfoProto(name="y")], stored)
    path = folder / f"{op}.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def predicted(path, monkeypatch, is_format_1):
    fixed = property(lambda _: is_format_1, lambda _, given: None)
    monkeypatch.setattr(KernelModel, "is_format_1", fixed)
    return latpred.predict(path, "released", runtime="onnxruntime")


IMAGE = (1, 8, 32, 32)


@pytest.mark.parametrize(
    ("is_odd", "op", "shape", "weights", "attrs"),
    [
        (True, "Softmax", (9000, 2), (), {}),
        (False, "Softmax", (9000, 64), (), {}),
        (False, "Softmax", (1, 2), (), {}),
        (True, "LayerNormalization", (9000, 3), [(3,)], {}),
        (True, "AveragePool", IMAGE, (), {"kernel_shape": [21, 21]}),
        (False, "AveragePool", IMAGE, (), {"kernel_shape": [32, 32]}),
        (False, "MaxPool", IMAGE, (), {"kernel_shape": [13, 13]}),
        (True, "Conv", IMAGE, [(8, 8, 3, 3)], {"dilations": [24, 24], "pads": [24] * 4}),
        (False, "Conv", IMAGE, [(8, 8, 3, 3)], {"dilations": [2, 2]}),
        (True, "ConvTranspose", IMAGE, [(8, 8, 16, 16)], {"strides": [8, 8]}),
        (False, "ConvTranspose", IMAGE, [(8, 8, 4, 4)], {"strides": [2, 2]}),
        (True, "MatMul", (64, 64), [(64,)], {}),
        (True, "LSTM", (50, 1, 4), [(1, 16, 4)] * 2, {"hidden_size": 4}),
    ],
)
def test_odd_shapes_are_told_from_usual_ones(tmp_path, is_odd, op, shape, weights, attrs):
    graph = load_model(one_layer(tmp_path, op, shape, weights, **attrs)).graph
    (described,) = describe_kernels(find_kernels(graph, Rules()))
    assert (oddness_of(graph.layers[0], described) > 1) == is_odd


def test_an_odd_shape_is_named_and_widens_the_interval(released_profiles, tmp_path, monkeypatch):
    path = one_layer(tmp_path, "Softmax", (100_000, 2))
    released, present = (predicted(path, monkeypatch, x) for x in (True, False))
    assert present.interval_ms[1] > 5 * released.interval_ms[1]
    assert "Softmax have unusual shapes" in " ".join(present.warnings)
    assert "unusual shapes" not in " ".join(released.warnings)


def test_an_unmeasured_algorithm_costs_a_plain_loop(released_profiles, tmp_path, monkeypatch):
    path = one_layer(tmp_path, "Det", (64, 64, 64))
    released, present = (predicted(path, monkeypatch, x) for x in (True, False))
    assert present.latency_ms > 10 * released.latency_ms
    assert present.interval_ms == pytest.approx(released.interval_ms, rel=0.3)


def test_printing_a_number_is_many_operations(tmp_path):
    to_text, to_double = (
        macs_of(load_model(one_layer(tmp_path, "Cast", (1000,), to=to)).graph.layers[0])
        for to in (onnx.TensorProto.STRING, onnx.TensorProto.DOUBLE)
    )
    assert to_text > 50 * to_double


def test_a_newly_named_variant_keeps_its_time_in_an_older_profile(shared):
    latpred.import_profile(PROFILES / "onnxruntime.latpred", "released")
    model = shared / "models/third-party/yolox_nano.onnx"
    slices = [x for x in latpred.predict(model, "released").kernels if x.type.startswith("Slice")]
    assert any(x.type == "Slice.elements" and x.estimated for x in slices)
    assert sum(x.latency_ms for x in slices) == pytest.approx(0.37113, rel=1e-3)  # as released
