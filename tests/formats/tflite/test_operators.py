"""TFLite's operators have the runtime's shapes and types, and true operation counts."""

import numpy as np
import pytest
import tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import latpred
from latpred.agent.measure.random_data import with_appended_weights
from latpred.errors import ModelError
from latpred.formats.tflite.builtins import SAME_MEANING
from latpred.formats.tflite.control_flow import CALLERS
from latpred.formats.tflite.operators import _READERS
from latpred.formats.tflite.writer import write_tflite
from latpred.graph import macs
from latpred.graph.operators import OPERATORS, macs_of
from latpred.graph.structure import Dialect
from latpred.loading.models import load_model
from latpred.lowering.conversion import lower
from tests.tflite_models import TfliteModel

IMAGE, STEPS = (1, 6, 8, 4), (2, 5, 3)
WINDOW = {"padding": 1, "strideH": 2, "strideW": 1}
VOLUME = {**WINDOW, "strideD": 1}


def ones(*shape):
    return np.ones(shape)


def state(*shape):
    return {"shape": shape, "isVariable": True}


def case(*inputs, types="float32", options=None, count=None, **fields):
    """A tuple is a float input's shape, a dict a variable, and anything else a constant."""
    return inputs, types.split(), options, fields, count


GATES = [*[ones(4, 3)] * 4, *[ones(4, 2)] * 4, *[None] * 3, *[ones(4)] * 4, ones(2, 4), None]
CELL = [ones(4, 3), ones(4, 4), ones(4), state(2, 4)]
CASES = {
    "CONV_2D": case(IMAGE, (5, 3, 3, 4), ones(5), options="Conv2D", count=60 * 36, **WINDOW),
    "DEPTHWISE_CONV_2D": case(
        IMAGE, (1, 3, 3, 4), ones(4), options="DepthwiseConv2D", count=48 * 9, **WINDOW
    ),
    "CONV_3D": case((1, *STEPS, 4), ones(1, 3, 2, 4, 7), options="Conv3D", count=56 * 24, **VOLUME),
    "CONV_3D_TRANSPOSE": case(
        *([1, 2, 5, 3, 4], ones(1, 3, 2, 4, 7), (1, 2, 2, 2, 7)),
        options="Conv3D",
        count=56 * 24,
        **VOLUME,
    ),
    "FULLY_CONNECTED": case(STEPS, (7, 3), options="FullyConnected", count=210, keepNumDims=True),
    "BATCH_MATMUL": case(STEPS, (5, 7), options="BatchMatMul", count=210, adjX=True),
    "L2_POOL_2D": case(IMAGE, options="Pool2D", count=192, filterHeight=3, filterWidth=1, **WINDOW),
    "L2_NORMALIZATION": case(STEPS, options="L2Norm"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": case(
        *(STEPS, *GATES, state(2, 2), state(2, 4)),
        options="UnidirectionalSequenceLSTM",
        count=10 * (48 + 32 + 8),
    ),
    "RNN": case((2, 3), *CELL, options="RNN", count=2 * 28),
    "BIDIRECTIONAL_SEQUENCE_RNN": case(
        *(STEPS, *CELL, *CELL, None, None, None),
        options="BidirectionalSequenceRNN",
        count=20 * 28,
        mergeOutputs=True,
    ),
    "SVDF": case(
        (2, 3), ones(8, 3), ones(8, 5), None, state(2, 40), options="SVDF", count=128, rank=2
    ),
    "SQUARED_DIFFERENCE": case(STEPS, (5, 1)),
    "NOT_EQUAL": case(STEPS, 0.0, types="bool"),
    "SELECT": case([True, False], STEPS, STEPS),
    "ARG_MIN": case(STEPS, 1, types="int32", options="ArgMin", outputType=2),
    "CUMSUM": case(STEPS, 1, options="Cumsum"),
    "UNSORTED_SEGMENT_SUM": case(STEPS, [0, 3], 6),
    "SEGMENT_SUM": case((3, 4), [0, 0, 1]),
    "SPACE_TO_BATCH_ND": case(IMAGE, [2, 3], [[1, 1], [0, 1]]),
    "BATCH_TO_SPACE_ND": case((4, 3, 3, 2), [2, 2], [[1, 0], [0, 2]]),
    "PACK": case(STEPS, STEPS, options="Pack", valuesCount=2, axis=-2),
    "UNPACK": case(STEPS, types="float32 " * 3, options="Unpack", num=3, axis=2),
    "STRIDED_SLICE": case(
        *(IMAGE, [0, 0, 1, -1], [0, 0, 2, 0], [1, 1, 1, -2]),
        options="StridedSlice",
        **{"ellipsisMask": 1, "newAxisMask": 2, "shrinkAxisMask": 4, "endMask": 8},
    ),
    "GATHER": case(STEPS, [[0, 1], [4, 2]], options="Gather", axis=1, batchDims=1),
    "GATHER_ND": case(STEPS, [[0, 1], [1, 4], [1, 1]]),
    "EMBEDDING_LOOKUP": case([0, 1, 1], STEPS),
    "HASHTABLE_LOOKUP": case([7, 8, 9], [7, 9], STEPS, types="float32 uint8"),
    "SPARSE_TO_DENSE": case([1, 3], [9], (2,), 0.0, options="SparseToDense"),
    "FILL": case([2, 3], ()),
    "ONE_HOT": case([0, 2], 5, (), 0.0, options="OneHot", axis=0),
    "MATRIX_DIAG": case(STEPS),
    "DYNAMIC_UPDATE_SLICE": case(STEPS, (1, 1, 3), [0, 2, 0]),
    "DILATE": case(STEPS, [1, 2, 3], 0.0),
    "TOPK_V2": case(STEPS, 2, types="float32 int32"),
    "NON_MAX_SUPPRESSION_V5": case((9, 4), (9,), 4, 0.5, 0.0, 0.0, types="int32 float32 int32"),
    "RFFT2D": case(IMAGE, [4, 16], types="complex64"),
    "MULTINOMIAL": case((2, 3), 7, types="int64", options="Random"),
    "STABLEHLO_MULTIPLY": case(STEPS, STEPS),
}


def results_of(**source):
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(**source, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for x in interpreter.get_input_details():
        interpreter.set_tensor(x["index"], np.zeros(x["shape"], x["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()]


def assert_runs_as_read(path):
    """And so does the graph when it is written again, as it is to time a missing kernel."""
    graph = load_model(path).graph
    read = [(x.shape, x.dtype, x.size_bytes) for x in graph.outputs]
    assert read == [(x.shape, x.dtype.name, x.nbytes) for x in results_of(model_path=str(path))]
    if "STABLEHLO" not in graph.layers[0].op:
        file = write_tflite(graph)
        again = results_of(model_content=with_appended_weights(file.data, file.appended))
        assert [x.shape for x in again] == [x.shape for x in graph.outputs]
    return graph


def test_every_builtin_is_mapped_or_has_a_row():
    codes = {name for name, code in vars(tflite.BuiltinOperator).items() if type(code) is int}
    counted = {
        op.removeprefix("tflite:") for op, x in OPERATORS.items() if x.macs is not macs.unknown
    }
    assert codes - counted - {*SAME_MEANING, *_READERS, *CALLERS} == {
        *("CUSTOM", "DELEGATE", "STABLEHLO_CUSTOM_CALL", "PLACEHOLDER_FOR_GREATER_OP_CODES"),
        *("CALL_ONCE", "HASHTABLE_IMPORT"),  # they run only while the model loads
    }
    assert set(SAME_MEANING.values()) <= OPERATORS.keys()


@pytest.mark.parametrize("code", CASES)
def test_an_operator_has_the_runtimes_shapes_whatever_its_file_declares(code, tmp_path):
    inputs, types, options, fields, count = CASES[code]
    m = TfliteModel()
    makers = {tuple: m.input, dict: lambda x: m.tensor(**x), type(None): lambda _: -1}
    given = [makers.get(type(x), m.constant)(x) for x in inputs]
    m.add(code, given, [m.tensor((), dtype) for dtype in types], options, **fields)
    graph = assert_runs_as_read(m.save(tmp_path))
    assert not graph.warnings and not graph.uncounted
    assert count in (None, macs_of(graph.layers[0]))


def test_detection_post_processing_gives_its_cap(shared):
    graph = assert_runs_as_read(shared / "cases/ssd_postprocess.tflite")
    assert [x.shape for x in graph.outputs] == [(1, 10, 4), (1, 10), (1, 10), (1,)]
    assert not graph.warnings and not graph.uncounted
    assert ["Data decides" in note for note in graph.assumptions] == [True]


def test_16_bit_activations_keep_their_size(shared):
    graph = assert_runs_as_read(shared / "cases/int16x8.tflite")
    assert {tensor.dtype for tensor in graph.producers} == {"int16"}


def test_a_computed_shape_follows_a_new_input_shape(tmp_path):
    m = TfliteModel()
    x = m.input(STEPS, shapeSignature=[-1, -1, 3], name="x")
    sizes = m.add("SHAPE", [x], [m.tensor([3], "int32")], "Shape", outType=2)
    parts = [m.tensor((), "int32") for _ in range(3)]
    m.add("UNPACK", [sizes], parts, "Unpack", num=3)
    turned = m.add("PACK", parts[::-1], [m.tensor([3], "int32")], "Pack", valuesCount=3)
    m.add("RESHAPE", [x, turned])
    result = latpred.predict(m.save(tmp_path), "pi4", shapes={"x": (4, 9, 3)})
    assert tuple(result.to_dict()["outputs"]["t1_6"]["shape"]) == (3, 9, 4)


def looping(folder, limit_is_input):
    m = TfliteModel()
    state = [
        m.constant(0),
        m.input((), "int32") if limit_is_input else m.constant(7),
        m.input((1, 8)),
    ]
    results = [m.tensor((), "int32"), m.tensor((), "int32"), m.tensor((1, 8))]
    m.add("WHILE", state, results, "While", condSubgraphIndex=1, bodySubgraphIndex=2)
    m.add("TANH", results[2:], [m.tensor((1, 8))])
    for is_body in (False, True):
        m.begin_graph()
        done, limit, x = m.input((), "int32"), m.input((), "int32"), m.input((1, 8))
        if is_body:
            y = m.add("FULLY_CONNECTED", [x, m.constant(ones(8, 8) / 9)], None, "FullyConnected")
            done = m.add("ADD", [done, m.constant(1)], [m.tensor((), "int32")], "Add")
            m.graph.outputs = [done, limit, y]
        else:
            m.add("LESS", [done, limit], [m.tensor((), "bool")])
    return m.save(folder)


def test_a_loop_is_counted_unless_data_decides_its_rounds(tmp_path):
    fixed = load_model(looping(tmp_path, False)).graph
    assert sum(macs_of(x) for x in fixed.layers if x.op == "Gemm") == 7 * 64
    assert not fixed.uncounted and len(fixed.blocks) == 1
    assert latpred.predict(looping(tmp_path, True), "pi4").is_lower_bound


def test_a_branch_that_data_decides_counts_its_cheaper_side(tmp_path):
    m = TfliteModel()
    given = [m.input((), "bool", name="which"), m.input((1, 8))]
    m.add("IF", given, None, "If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    m.begin_graph()
    m.add("FULLY_CONNECTED", [m.input((1, 8)), m.constant(ones(8, 8))], None, "FullyConnected")
    m.begin_graph()
    m.add("RELU", [m.input((1, 8))])
    path = m.save(tmp_path)
    for values, first, is_bound in (({}, "Relu", True), ({"which": 1}, "Gemm", False)):
        result = latpred.predict(path, "pi4", values=values)
        assert (result.kernels[0].type, result.is_lower_bound) == (first, is_bound)


@pytest.mark.parametrize("code", ["edgetpu-custom-op", "FlexErf", "WHERE"])
def test_what_cannot_be_counted_is_a_lower_bound_with_one_warning(code, tmp_path):
    m = TfliteModel()
    x = m.input(IMAGE)
    for _ in range(3):
        x = m.add(code, [x])
    graph = load_model(path := m.save(tmp_path)).graph
    assert len(graph.warnings) == 1 and latpred.predict(path, "pi4").is_lower_bound
    assert any("Edge TPU" in x for x in graph.cautions) == ("edgetpu" in code)


def test_a_damaged_layer_is_named_without_pythons_words(tmp_path):
    m = TfliteModel()
    m.add("SLICE", [m.input(STEPS), m.constant([0, 0]), m.constant([1])])
    with pytest.raises(ModelError, match=r"layer 't1_3' \(SLICE\)") as caught:
        load_model(m.save(tmp_path))
    assert "zip" not in str(caught.value)


@pytest.mark.parametrize("op", ["Sin", "Ceil", "Round", "Sign", "Reciprocal", "Softplus", "Selu"])
def test_no_transposition_surrounds_an_element_wise_operator(op):
    b = latpred.GraphBuilder()
    x = b.layer(op, b.conv(b.input((1, 3, 8, 8)), 4))
    x = b.layer("Where", b.layer("Not", b.layer("IsNaN", x)), x, b.constant(0.0))
    lowered = lower(b.build(b.conv(x, 4)), Dialect.LITERT)
    assert "Transpose" not in {layer.op for layer in lowered.layers}
