"""Layers that are alike are worked out once. Those that only look alike must not be confused."""

import numpy as np
import pytest
from onnx import numpy_helper

from latpred.loading.models import load_model
from tests.onnx_models import parsed


def folded_value(model):
    return load_model(model).graph.layers[-1].weights[0].value


@pytest.mark.parametrize("count", [4, 100])  # the second counts as a weight
def test_a_folded_value_comes_from_its_own_constants(count):
    text = f"g (float[{count}] x) => (float[{count}] y) {{ k = Neg(w) y = Add(x, k) }}"
    for number in (1, 2, 1):
        model = parsed(text)
        model.graph.initializer.append(numpy_helper.from_array(np.full(count, number, "f4"), "w"))
        assert folded_value(model).tolist() == [-number] * count


def test_tensor_attributes_that_print_alike_are_told_apart():
    for number in (1.0000000001, 1.0000000002):
        model = parsed(f"""g (double[2] x) => (double[2] y) {{
            size = Shape(x)
            k = ConstantOfShape<value = double[1] {{{number}}}>(size)
            y = Add(x, k)
        }}""")
        assert folded_value(model).tolist() == [number] * 2


def test_the_same_attributes_follow_each_models_opset():
    text = "g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax<axis = 1>(x) }"
    graphs = [load_model(parsed(text, opset)).graph for opset in (11, 17, 11)]
    assert [graph.layers[0].attrs["axis"] for graph in graphs] == [-1, 1, -1]


def test_a_shape_that_a_weights_values_decide_comes_from_its_own_weight():
    text = "g (int64[1] x) => (int64[3, n] y) { k = NonZero(w) y = Add(x, k) }"
    for count in (900, 800, 5):  # the first two results are too large to keep their values
        model, weight = parsed(text), (np.arange(1000) < count).astype("f4").reshape(10, 10, 10)
        model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
        assert load_model(model).graph.outputs[0].shape == (3, count)
