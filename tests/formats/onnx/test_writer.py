"""Graphs are written with the opsets, domains and weights that their layers need."""

import numpy as np
import onnx
import pytest

from latpred.agent.measure.random_data import fill_weight_pools
from latpred.formats.onnx.writer import write_onnx
from latpred.graph.structure import Graph, Layer, Tensor

X, Y = Tensor("x", (4, 64)), Tensor("y", (4, 64))
AXES = Tensor("axes", (1,), "int64", True, np.array([1]))


def file_of(op, *inputs, **attrs):
    return write_onnx(Graph("one", (X,), (Y,), (Layer("layer", op, (X, *inputs), (Y,), attrs),)))


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "opsets"),
    [
        ("Relu", (), {}, {"": 17}),
        ("ReduceMean", (), {"axes": [1]}, {"": 17}),
        ("ReduceMean", (AXES,), {}, {"": 18}),
        ("Mish", (), {}, {"": 18}),
        ("Squeeze", (), {"axes": [0]}, {"": 12}),
        ("com.microsoft:QuickGelu", (), {}, {"": 17, "com.microsoft": 1}),
    ],
)
def test_the_opset_is_the_nearest_to_17_that_has_the_layers_form(op, inputs, attrs, opsets):
    model = onnx.load_from_string(file_of(op, *inputs, **attrs).data)
    assert {x.domain: x.version for x in model.opset_import} == opsets


@pytest.mark.parametrize(
    ("op", "dtype", "value"),
    [("MatMul", "float16", 1 / 64), ("MatMul", "float64", 1 / 64), ("Gather", "int64", 0)],
)
def test_weights_of_other_types_keep_activations_and_indices_in_range(op, dtype, value, tmp_path):
    file = file_of(op, Tensor("w", (64, 64), dtype, True))
    fill_weight_pools(tmp_path, file.pools)
    (name,) = file.pools
    assert np.fromfile(tmp_path / name, dtype, 64 * 64) == pytest.approx(value, rel=1e-3, abs=0)
