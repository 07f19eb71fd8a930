"""What breaks other tools on ordinary ONNX files, from the file to the prediction.

Free and repeated dimensions, stale shapes, deep graphs, control flow and files that are no models
are in test_onnx_reader.py, test_onnx_control_flow.py and tests/loading.
"""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import latpred
from latpred.errors import ModelError
from latpred.graph.operators import macs_of
from latpred.loading.models import load_model
from tests.onnx_models import assert_shapes_are_the_runtimes, parsed

IMAGE = "float[1, 4, 9, 9] x"
GRID = "<float s = {0.1}, uint8 z = {0}>"


def model(inputs, body, literals="", dtype="float32", **weights):
    made = parsed(f"g ({inputs}) => (float[?] y) {literals} {{ {body} }}")
    made.graph.output[0].type.tensor_type.ClearField("shape")
    for name, shape in weights.items():
        made.graph.initializer.append(numpy_helper.from_array(np.ones(shape, dtype), name))
    return made


def with_constant_nodes(made):
    nodes = [
        onnx.helper.make_node("Constant", [], [weight.name], value=weight)
        for weight in made.graph.initializer
    ]
    for node in nodes:
        made.graph.node.insert(0, node)
    made.graph.ClearField("initializer")
    return made


def with_one_name(made):
    for node in made.graph.node:
        node.name = "same"
    return made


# Each model, and the multiply-adds of its heaviest layer.
CASES = {
    "one node": (model(IMAGE, "y = Relu(x)"), 324),
    "symbolic batch": (model("float[N, 8] x", "y = MatMul(x, w)", w=(8, 3)), 24),
    "repeated names": (with_one_name(model(IMAGE, "a = Relu(x) b = Neg(a) y = Add(a, b)")), 324),
    "initializer as input": (
        model("float[2, 8] x, float[8, 3] w", "y = MatMul(x, w)", w=(8, 3)),
        48,
    ),
    "weights in nodes": (
        with_constant_nodes(model(IMAGE, "y = Conv(x, w)", w=(40, 4, 3, 3))),
        40 * 49 * 36,
    ),
    "conv1d": (
        model("float[1, 4, 20] x", "y = Conv<strides = [2]>(x, w)", w=(6, 4, 3)),
        6 * 9 * 12,
    ),
    "conv3d": (model("float[1, 2, 5, 5, 5] x", "y = Conv(x, w)", w=(3, 2, 3, 3, 3)), 3 * 27 * 54),
    "transposed": (
        model(IMAGE, "y = ConvTranspose<strides = [2, 2]>(x, w)", w=(4, 6, 3, 3)),
        324 * 54,
    ),
    "dilation": (model(IMAGE, "y = Conv<dilations = [2, 3]>(x, w)", w=(6, 4, 3, 3)), 6 * 15 * 36),
    "groups": (model(IMAGE, "y = Conv<group = 2>(x, w)", w=(6, 2, 3, 3)), 6 * 49 * 18),
    "auto_pad": (
        model(IMAGE, 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)', w=(6, 4, 3, 3)),
        6 * 25 * 36,
    ),
    "ceil_mode": (
        model(IMAGE, "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)"),
        4 * 25 * 4,
    ),
    "batched product": (model(IMAGE, "y = MatMul(x, x)"), 324 * 9),
    "broadcast product": (model(IMAGE, "y = MatMul(x, w)", w=(3, 1, 9, 2)), 3 * 4 * 18 * 9),
    "many inputs": (model(IMAGE, f"y = Concat<axis = 1>({', '.join('x' * 40)})"), 324 * 40),
    "qdq": (
        model(
            IMAGE,
            """q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)
            k = DequantizeLinear(w, s, z) y = Conv(a, k)""",
            GRID,
            "uint8",
            w=(6, 4, 3, 3),
        ),
        6 * 49 * 36,
    ),
    "qlinear": (
        model(
            IMAGE,
            """q = QuantizeLinear(x, s, z) c = QLinearConv(q, s, z, w, s, z, s, z)
            y = DequantizeLinear(c, s, z)""",
            GRID,
            "uint8",
            w=(6, 4, 3, 3),
        ),
        6 * 49 * 36,
    ),
    "dynamic int8": (
        model(
            "float[2, 8] x",
            """q, s, z = DynamicQuantizeLinear(x) m = MatMulInteger(q, w, z)
            f = Cast<to = 1>(m) y = Mul(f, s)""",
            dtype="uint8",
            w=(8, 30),
        ),
        480,
    ),
    "float16 weights": (
        model(IMAGE, "k = Cast<to = 1>(w) y = Conv(x, k)", dtype="float16", w=(6, 4, 3, 3)),
        6 * 49 * 36,
    ),
    "channels last": (
        model(
            "float[1, 9, 9, 4] x",
            """t = Transpose<perm = [0, 3, 1, 2]>(x) c = Conv(t, w)
            y = Transpose<perm = [0, 2, 3, 1]>(c)""",
            w=(6, 4, 3, 3),
        ),
        6 * 49 * 36,
    ),
}


def assert_each_node_is_listed_once(given, nodes):
    for runtime in ("onnxruntime", "openvino", "litert"):
        p = latpred.predict(given, "amd-epyc", runtime=runtime)
        listed = [*p.eliminated, *(name for kernel in p.kernels for name in kernel.layers)]
        assert sorted(listed) == sorted(node.output[0] for node in nodes)
        assert sum(kernel.latency_ms for kernel in p.kernels) == pytest.approx(p.latency_ms)


@pytest.mark.parametrize(("made", "macs"), CASES.values(), ids=CASES)
def test_shapes_and_macs_are_right_and_each_layer_is_listed_once(made, macs, tmp_path):
    onnx.save(made, path := tmp_path / "m.onnx")
    graph = load_model(path).graph
    assert not graph.warnings and max(map(macs_of, graph.layers)) == macs
    assert_each_node_is_listed_once(path, made.graph.node)
    for number, node in enumerate(made.graph.node):  # ONNX Runtime refuses repeated names
        node.name = str(number)
    assert_shapes_are_the_runtimes(made, graph)


def test_a_custom_operator_is_listed_once():
    made = model(IMAGE, "a = acme.Blur(x) y = Relu(a)")
    assert_each_node_is_listed_once(made, made.graph.node)


def test_external_weights_change_nothing_whether_present_or_missing(tmp_path):
    made, path = model(IMAGE, "y = Conv(x, w)", w=(64, 4, 3, 3)), tmp_path / "m.onnx"
    inside = latpred.predict(made, "amd-epyc").kernels
    onnx.save(made, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert latpred.predict(path, "amd-epyc").kernels == inside
    (tmp_path / "weights").unlink()
    assert latpred.predict(path, "amd-epyc").kernels == inside


def test_a_model_may_be_over_2_gb_if_its_weights_are_outside(tmp_path):
    made, path = model("float[1, 32768] x", "y = MatMul(x, w)"), tmp_path / "m.onnx"
    weight = made.graph.initializer.add(name="w", dims=[32768] * 2, data_type=1, data_location=1)
    weight.external_data.add(key="location", value="weights")
    path.write_bytes(made.SerializeToString())
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(2**32)
    assert load_model(path).graph.weight_bytes == 2**32
    assert_each_node_is_listed_once(path, made.graph.node)
    with path.open("ab") as file:
        file.truncate(2**31)
    with pytest.raises(ModelError, match=r"over 2 GB.*external data"):
        load_model(path)


def test_a_deep_graph_is_predicted():
    body = " ".join(f"t{i + 1} = Relu(t{i})" for i in range(1500))
    made = model("float[1, 4, 2, 2] t0", f"{body} y = Neg(t1500)")
    assert_each_node_is_listed_once(made, made.graph.node)
