"""One suite for all rows of the operator table: shapes and folded values are ONNX Runtime's."""

import numpy as np
import onnx
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from latpred.errors import ModelError
from latpred.graph.operators import OPERATORS, kind_of, macs_of, standard
from latpred.loading.models import load_model
from tests.onnx_models import assert_shapes_are_the_runtimes


def floats(*shape):
    return np.random.default_rng(1).uniform(0.5, 3, shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def small(*shape):
    return np.ones(shape, np.uint8)


IMAGE, FLAGS = floats(1, 4, 7, 6), np.array([True, False, True])
TWICE = np.float32([1, 1, 2, 2])
QUANTISED = (np.float32(0.5), np.uint8(0))
# Opset 21 lacks these. onnx's own cases cover them.
NEWER_OR_OLDER = {"Expm1", "Log1p", "RMSNormalization", "Swish", "Upsample"}
SHAPED = {op for op, row in standard.ROWS.items() if not row.is_opaque} - NEWER_OR_OLDER
CASES = [
    ("Conv", [IMAGE, floats(6, 2, 3, 2)], {"group": 2, "strides": [2, 1], "pads": [1, 0, 2, 1]}),
    ("Conv", [floats(1, 2, 9), floats(3, 2, 3)], {"dilations": [2]}),
    ("Conv", [floats(1, 1, 4, 5, 6), floats(2, 1, 3, 3, 3)], {"auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", [IMAGE, floats(4, 3, 3, 3)], {"strides": [2, 2], "output_padding": [1, 0]}),
    ("ConvTranspose", [IMAGE, floats(4, 1, 3, 3)], {"auto_pad": "SAME_UPPER", "group": 2}),
    ("STFT", [floats(2, 62, 1), np.int64(5), floats(20)], {}),
    ("STFT", [floats(1, 30, 1), np.int64(4), None, np.int64(8)], {"onesided": 0}),
    ("ConvInteger", [small(1, 2, 5, 5), small(3, 2, 2, 2)], {}),
    ("QLinearConv", [small(1, 2, 5, 5), *QUANTISED, small(3, 2, 2, 2), *QUANTISED * 2], {}),
    ("QLinearMatMul", [small(2, 3), *QUANTISED, small(3, 4), *QUANTISED * 2], {}),
    (
        "com.microsoft:QGemm",
        [small(2, 3), *QUANTISED, small(3, 4), *QUANTISED, None, *QUANTISED],
        {},
    ),
    ("com.microsoft:QLinearAdd", [small(2, 1), *QUANTISED, small(3), *QUANTISED * 2], {}),
    ("com.microsoft:QLinearMul", [small(2, 1), *QUANTISED, small(3), *QUANTISED * 2], {}),
    ("com.microsoft:QLinearGlobalAveragePool", [small(1, 2, 3, 3), *QUANTISED * 2], {}),
    (
        "com.microsoft:QLinearAveragePool",
        [small(1, 2, 5, 5), *QUANTISED * 2],
        {"kernel_shape": [2, 2]},
    ),
    (
        "com.microsoft:QLinearConcat",
        [*QUANTISED, small(2, 3), *QUANTISED, small(2, 1), *QUANTISED],
        {"axis": 1},
    ),
    ("com.microsoft:QLinearLeakyRelu", [small(2, 3), *QUANTISED * 2], {}),
    ("com.microsoft:QLinearSigmoid", [small(2, 3), *QUANTISED * 2], {}),
    ("com.microsoft:QLinearSoftmax", [small(2, 3), *QUANTISED * 2], {"opset": 13}),
    ("QuantizeLinear", [IMAGE, np.float32(1)], {}),
    ("QuantizeLinear", [IMAGE, np.float32(1), np.int8(0)], {}),
    ("QuantizeLinear", [IMAGE, np.float32(1)], {"output_dtype": onnx.TensorProto.INT8}),
    ("DequantizeLinear", [small(2, 3), *QUANTISED], {}),
    *[
        (
            op,
            [floats(5, 2, 3), floats(1, gates * 4, 3), floats(1, gates * 4, 4)],
            {"hidden_size": 4},
        )
        for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4))
    ],
    ("ArgMax", [IMAGE], {"axis": -3, "keepdims": 0}),
    ("MatMulInteger", [small(2, 3), small(3, 4)], {}),
    ("Gemm", [floats(3, 2), floats(5, 3)], {"transA": 1, "transB": 1}),
    ("MatMul", [floats(2, 1, 3, 4), floats(5, 4, 6)], {}),
    ("Einsum", [floats(2, 3, 4), floats(2, 5, 4)], {"equation": "...ij, ...kj -> ...ki"}),
    ("Einsum", [floats(2, 3), floats(3, 4)], {"equation": "kj,ji"}),
    ("MatMul", [floats(4), floats(2, 4, 3)], {}),
    ("MatMul", [floats(2, 4), floats(4)], {}),
    ("MaxPool", [IMAGE], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("AveragePool", [IMAGE], {"kernel_shape": [2, 2], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ("BatchNormalization", [IMAGE, *[floats(4)] * 4], {}),
    ("InstanceNormalization", [IMAGE, floats(4), floats(4)], {}),
    ("GroupNormalization", [IMAGE, floats(4), floats(4)], {"num_groups": 2}),
    ("LayerNormalization", [IMAGE, floats(6)], {}),
    ("LRN", [IMAGE], {"size": 3}),
    ("PRelu", [IMAGE, floats(4, 1, 1)], {}),
    ("Clip", [IMAGE, np.float32(1), np.float32(2)], {}),
    ("Not", [FLAGS], {}),
    *[(op, [FLAGS, FLAGS[::-1]], {}) for op in ("And", "Or", "Xor")],
    *[(f"Bitwise{op}", [ints(5, 6), ints(3)], {}) for op in ("And", "Or", "Xor")],
    ("GatherElements", [floats(3, 4), np.array([[-1, 0], [2, 2]])], {"axis": 1}),
    ("Pad", [floats(2, 4), ints(2, -1), None, ints(-1)], {"mode": "edge"}),
    ("IsInf", [np.float32([np.inf, -np.inf, 1])], {"detect_negative": 0}),
    ("BitwiseNot", [ints(5, -6)], {}),
    ("BitShift", [small(2, 1), small(3)], {"direction": "LEFT"}),
    ("LpPool", [IMAGE], {"kernel_shape": [2, 3]}),
    ("NonZero", [ints(0, 3, 0, 4).reshape(2, 2)], {}),
    ("CumSum", [IMAGE, np.int64(-2)], {"exclusive": 1, "reverse": 1}),
    ("ScatterND", [floats(3, 2), ints(2, 0).reshape(2, 1), floats(2, 2)], {}),
    ("ScatterND", [floats(3), ints(2, 2).reshape(2, 1), floats(2)], {"reduction": "add"}),
    ("Where", [FLAGS, floats(2, 3), floats(1)], {}),
    *[(op, [ints(-7, 7, 6), ints(2, -2, 3)], {}) for op in ("Div", "Mod")],
    *[
        (op, [floats(2, 1, 3), floats(4, 1)], {})
        for op in "Add Sub Mul Div Pow Sum Min Max Equal Less LessOrEqual Greater".split()  # noqa: SIM905
    ],
    ("GreaterOrEqual", [floats(3), floats(1)], {}),
    *[
        (op, [IMAGE, ints(1, -1)], {"keepdims": 0})
        for op in sorted(SHAPED)
        if op.startswith("Reduce")
    ],
    ("ReduceMean", [IMAGE], {}),
    ("Reshape", [IMAGE, ints(0, -1, 3)], {}),
    ("Flatten", [IMAGE], {"axis": -1}),
    ("Squeeze", [floats(1, 3, 1)], {}),
    ("Unsqueeze", [floats(2, 3), ints(-1, 0)], {}),
    ("Transpose", [IMAGE], {"perm": [0, 2, 3, 1]}),
    ("Transpose", [IMAGE], {}),
    ("Concat", [IMAGE, floats(1, 4, 7, 2), IMAGE], {"axis": -1}),
    ("Split", [IMAGE, ints(2, 5)], {"axis": 2}),
    ("Split", [IMAGE], {"axis": 2, "num_outputs": 2}),
    ("Slice", [IMAGE, ints(1, -1), ints(2**62, -(2**62)), ints(1, 3), ints(2, -2)], {}),
    ("Slice", [floats(5), ints(-9), ints(-(2**62)), ints(0), ints(-1)], {}),
    ("Gather", [IMAGE, np.array([[0, -1]])], {"axis": 2}),
    ("Pad", [IMAGE, ints(0, 0, 1, 2, 0, 1, 0, -1)], {}),
    ("Resize", [floats(1, 1, 10, 6), None, np.float32([1, 1, 0.7, 2])], {}),
    ("Resize", [IMAGE, None, None, ints(1, 4, 9, 9)], {"mode": "linear"}),
    ("Expand", [floats(3, 1), ints(2, 1, 4)], {}),
    ("Tile", [floats(2, 3), ints(2, 2)], {}),
    ("Cast", [IMAGE], {"to": onnx.TensorProto.INT32}),
    ("CastLike", [IMAGE, ints(1)], {}),
    ("Shape", [IMAGE], {"start": -3, "end": 3}),
    ("Range", [np.int64(10), np.int64(1), np.int64(-4)], {}),
    ("ConstantOfShape", [ints(2, 3)], {"value": numpy_helper.from_array(ints(7))}),
]
CASES += [(op, [IMAGE], {}) for op in sorted(SHAPED - {op for op, _, _ in CASES})]
OUTPUTS = {"Split": 2, "GRU": 2, "LSTM": 3, "DynamicQuantizeLinear": 3}


def one_layer(op, inputs, attrs, constant):
    """With `constant`, even the first input is a constant, so the layer is folded."""
    names = ["" if value is None else f"in{index}" for index, value in enumerate(inputs)]
    tensors = [
        numpy_helper.from_array(np.asarray(v), n) for n, v in zip(names, inputs, strict=True) if n
    ]
    outputs = ["out", "more", "last"][: OUTPUTS.get(op, 1)]
    first = helper.make_tensor_value_info("in0", tensors[0].data_type, tensors[0].dims)
    domain, _, op = op.rpartition(":")
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **attrs)],
        "test",
        [] if constant else [first],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        tensors if constant else tensors[1:],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


@pytest.mark.parametrize(("op", "inputs", "attrs"), sorted(CASES, key=lambda case: case[0]))
def test_shapes_types_and_folded_values_are_the_runtimes(op, inputs, attrs):
    from latpred.agent.runtimes.onnxruntime import ort

    model = one_layer(op, inputs, attrs, constant=True)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = ort.InferenceSession(model.SerializeToString(), options).run(None, {})
    graph = load_model(model).graph
    assert not graph.layers
    for tensor, value in zip(graph.outputs, expected, strict=True):
        assert (tensor.shape, tensor.dtype) == (value.shape, value.dtype.name)
        if OPERATORS[op].fold:
            np.testing.assert_allclose(tensor.value, value, rtol=1e-5)


@given(
    op=st.sampled_from(["Conv", "MaxPool", "AveragePool"]),
    extent=st.integers(1, 20),
    size=st.integers(1, 5),
    stride=st.integers(1, 4),
    dilation=st.integers(1, 2),
    pads=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    ceil_mode=st.integers(0, 1),
)
def test_any_window_gives_the_runtimes_shape(op, extent, size, stride, dilation, pads, ceil_mode):
    assume(max(pads) < size and extent + sum(pads) > (size - 1) * dilation)
    attrs = {"kernel_shape": [size], "strides": [stride], "dilations": [dilation], "pads": pads}
    inputs = [floats(1, 2, extent)] + [floats(3, 2, size)] * (op == "Conv")
    model = one_layer(op, inputs, attrs | ({} if op == "Conv" else {"ceil_mode": ceil_mode}), False)
    assert_shapes_are_the_runtimes(model, load_model(model).graph)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "kind", "macs"),
    [
        ("Conv", [IMAGE, floats(8, 4, 3, 3)], {}, "Conv", 8 * 5 * 4 * 36),
        ("Conv", [IMAGE, floats(4, 1, 3, 3)], {"group": 4}, "Conv.depthwise", 4 * 5 * 4 * 9),
        ("Conv", [IMAGE, floats(8, 1, 1, 1)], {"group": 4}, "Conv.grouped", 8 * 42),
        ("Gemm", [floats(3, 2), floats(3, 5)], {"transA": 1}, "Gemm", 30),
        ("MatMul", [floats(2, 3, 4), floats(4, 5)], {}, "MatMul.batched", 120),
        ("Add", [IMAGE, floats(4, 1, 1)], {}, "Add.channel", 168),
        ("Add", [IMAGE, floats(6)], {}, "Add.constant", 168),
        ("Mul", [IMAGE, np.float32(1)], {}, "Mul.neutral", 168),
        ("Add", [IMAGE, np.float32(1)], {}, "Add.scalar", 168),
        ("ReduceSum", [IMAGE, ints(1)], {}, "ReduceSum.strided", 168),
        ("Einsum", [floats(2, 3), floats(3, 4)], {"equation": "ij,jk->ik"}, "Einsum", 24),
        ("Flatten", [IMAGE], {}, "Flatten", 0),
        ("Einsum", [floats(2, 3)] * 2, {"equation": "bi,bi->b"}, "Einsum.vector", 6),
        ("Einsum", [floats(2), floats(3)], {"equation": "i,j"}, "Einsum.outer", 6),
        ("Einsum", [floats(5, 5)] * 3, {"equation": "ij,jk,kl->il"}, "Einsum.chain", 2 * 125),
        ("Resize", [IMAGE, None, TWICE], {"mode": "linear"}, "Resize.linear", 672),
        ("Resize", [IMAGE, None, TWICE], {"mode": "cubic"}, "Resize.cubic", 16 * 672),
        (
            "Resize",
            [floats(1, 1, 8, 8), None, None, ints(1, 1, 2, 2)],
            {"mode": "linear", "antialias": 1},
            "Resize.antialiased",
            (16 + 4) * 8,
        ),
        ("Resize", [floats(1, 1, 2, 2, 2), None, None, ints(1, 1, 4, 4, 4)], {}, "Resize.3d", 64),
        ("Pad", [floats(3), ints(1, 1)], {"mode": "reflect"}, "Pad.reflect", 5),
        ("Pow", [IMAGE, np.float32(2)], {}, "Pow.scalar", 168),
        ("Pow", [IMAGE, np.float32(0.5)], {}, "Pow.general", 168),
        ("Softmax", [IMAGE], {"axis": 1}, "Softmax.strided", 168),
        ("Softmax", [floats(1, 9, 1, 1)], {"axis": 1}, "Softmax", 9),
        ("ReduceSum", [IMAGE, ints(1, 3)], {}, "ReduceSum.strided", 168),
        ("ReduceSum", [IMAGE, ints(0, 2, 3)], {}, "ReduceSum", 168),
        ("MaxPool", [IMAGE], {"kernel_shape": [2, 2], "dilations": [2, 2]}, "MaxPool.dilated", 320),
        ("ConvTranspose", [IMAGE, floats(4, 1, 2, 2)], {"group": 4}, "ConvTranspose.grouped", 672),
        ("Gather", [floats(1000, 3), ints(0, 2)], {"axis": 1}, "Gather.elements", 2000),
        (
            "Slice",
            [floats(4000), ints(0), ints(4000), ints(0), ints(2)],
            {},
            "Slice.elements",
            2000,
        ),
        (
            "ScatterND",
            [floats(5, 3), ints(1).reshape(1, 1), floats(1, 3)],
            {"reduction": "add"},
            "ScatterND.reducing",
            18,
        ),
        (
            "LSTM",
            [floats(5, 1, 3), floats(1, 8, 3), floats(1, 8, 2), *[None] * 4, floats(1, 6)],
            {"activations": ["HardSigmoid", "Tanh", "Tanh"]},
            "LSTM.peepholes_activations",
            5 * 40,
        ),
        ("DFT", [floats(3, 8, 1)], {}, "DFT", 3 * 2 * 8 * 3),
        ("DFT", [floats(3, 6, 1)], {}, "DFT.bluestein", 3 * 2 * (2 * 16 * 4)),
        ("STFT", [floats(1, 16, 1), np.int64(4), floats(8)], {}, "STFT", 3 * 2 * 8 * 3),
        ("GridSample", [IMAGE, floats(1, 2, 3, 2)], {"mode": "cubic"}, "GridSample.cubic", 16 * 24),
        (
            "GridSample",
            [IMAGE, floats(1, 2, 3, 2)],
            {"padding_mode": "border"},
            "GridSample.padded",
            4 * 24,
        ),
        ("Attention", [floats(1, 4, 5, 8), *[floats(1, 2, 7, 8)] * 2], {}, "Attention", 140 * 17),
        ("Det", [floats(2, 9, 9)], {}, "Det", 2 * 9**3 // 3),
        (
            "DeformConv",
            [IMAGE, floats(8, 4, 3, 3), floats(1, 18, 5, 4)],
            {},
            "DeformConv",
            20 * 36 * (8 + 4),
        ),
    ],
)
def test_kind_and_macs(op, inputs, attrs, kind, macs):
    (layer,) = load_model(one_layer(op, inputs, attrs, constant=False)).graph.layers
    assert (kind_of(layer), macs_of(layer)) == (kind, macs)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "cause"),
    [
        ("Conv", [IMAGE, floats(8, 3, 3, 3)], {}, "weights do not suit"),
        ("Conv", [IMAGE, floats(8, 4, 9, 9)], {}, "larger than the input"),
        ("Conv", [IMAGE, floats(8, 4, 1, 1)], {"strides": [0, 0]}, "must be positive"),
        ("Conv", [IMAGE], {}, "input 1 is missing"),
        ("Add", [IMAGE, floats(5)], {}, "do not broadcast"),
        ("Reshape", [IMAGE, ints(5, -1)], {}, "do not fit"),
        ("Tile", [IMAGE, ints(2)], {}, r"needs 4 number\(s\) as its repeats, and has 1"),
        ("Pad", [IMAGE, ints(1, 1, 1)], {}, r"needs 8 number\(s\) as its pads"),
        ("Resize", [IMAGE, None, floats(2)], {}, "as its scales"),
        ("Slice", [IMAGE, ints(0, 0), ints(1)], {}, "one start, one end"),
        ("Reshape", [IMAGE, np.float32([np.nan])], {}, "its shape cannot be nan"),
        ("Gemm", [IMAGE, IMAGE], {}, "input 1 needs 2 dimension"),
        ("Einsum", [IMAGE], {"equation": "ij,jk"}, "equation is for 2 input"),
        ("MaxPool", [IMAGE], {}, "'kernel_shape' is missing"),
        ("Cast", [IMAGE], {}, "'to' is missing"),
        ("Concat", [IMAGE], {"axis": "last"}, "'axis' must be a whole number"),
        ("Expand", [floats(1), ints(2**30, 2**30)], {}, "past the limit"),
    ],
)
def test_a_contradiction_names_the_layer_and_the_cause(op, inputs, attrs, cause):
    with pytest.raises(ModelError, match=f"ayer 'out' \\({op}\\).*{cause}"):
        load_model(one_layer(op, inputs, attrs, constant=False))
