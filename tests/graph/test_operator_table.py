"""All that latpred knows of an operator is in its row."""

import ast
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import latpred
from latpred.fusion.rules import Rules
from latpred.fusion.search import find_kernels
from latpred.graph.learning import Memory, memory_of
from latpred.graph.operators import OPERATORS, macs_of, operator_of
from latpred.graph.traits import Category, Operator, Saved, first_input_type
from latpred.loading.models import load_model
from latpred.lowering.training_form import training_form
from latpred.predictors.features import describe_kernels

PACKAGE = Path(latpred.__file__).parent
MAY_LIST_OPERATORS = (
    "graph/operators/*",
    "formats/*/*",  # a format's rows for reading and writing
    "agent/*",  # a runtime's own rows: the agent cannot import the table
    "lowering/builtins.py",  # how LiteRT writes the operators that it lacks
    "graph/builder.py",  # the names that its methods take
    "profiler/networks/*",  # what the generators draw
)


def one_node_model(folder, node, shape, weights=()):
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    given = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("example", 1)]
    graph = helper.make_graph([node], "one", given, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets), folder / "one.onnx")
    return folder / "one.onnx"


def test_a_made_up_operator_needs_only_its_row(tmp_path, monkeypatch):
    row = Operator(
        Category.MATRIX_PRODUCT,
        shapes=lambda layer: [(layer.input().shape[0], layer.input(1).shape[0])] * 2,
        macs=lambda layer: 3 * layer.output.elements * layer.input().shape[1],
        dtypes=(first_input_type, lambda _: "int64"),
        weight_inputs=(1,),
        saved=Saved.OUTPUTS,
    )
    weight = numpy_helper.from_array(np.ones((500, 100), np.float32), "w")
    node = helper.make_node("Nearest", ["x", "w"], ["y", "where"], "nearest", domain="example")
    path = one_node_model(tmp_path, node, (1, 100), [weight])
    guessed = latpred.predict(path, "amd-epyc", method="flops")

    monkeypatch.setitem(OPERATORS, "example:Nearest", row)
    graph = load_model(path).graph
    (layer,) = graph.layers
    assert not graph.warnings
    assert [(t.shape, t.dtype) for t in layer.outputs] == [
        ((1, 500), "float32"),
        ((1, 500), "int64"),
    ]
    assert macs_of(layer) == 150_000
    assert operator_of(layer.op).mixes_values
    (described,) = describe_kernels(find_kernels(graph, Rules()))
    assert (described.terms.macs, described.terms.weight_bytes) == (150_000, 200_000)
    assert latpred.predict(path, "amd-epyc", method="flops").latency_ms > guessed.latency_ms
    kernel = latpred.predict(path, "amd-epyc").kernels[0]
    assert (kernel.type, kernel.layers, kernel.estimated) == (layer.op, ("nearest",), True)
    saved_bytes = 8 * 500 * (4 + 8)
    assert memory_of(training_form(graph, 8)) == Memory(saved_bytes, 200_000, 200_000, 400_000)


@pytest.mark.parametrize(
    ("op", "attrs", "second"),
    [("MaxPool", {"kernel_shape": [2, 2]}, "int64"), ("Dropout", {}, "bool")],
)
def test_each_output_has_its_own_type(tmp_path, op, attrs, second):
    node = helper.make_node(op, ["x"], ["y", "z"], **attrs)
    graph = load_model(one_node_model(tmp_path, node, (1, 2, 4, 4))).graph
    assert [tensor.dtype for tensor in graph.outputs] == ["float32", second]


def test_a_quantised_form_has_the_category_of_its_float_form():
    for row in OPERATORS.values():
        if op := row.float_form.op if row.float_form else row.dynamic_form_of:
            assert row.category is OPERATORS[op].category


def test_only_weighted_sums_mix_values():
    for op in ("Conv", "QLinearConv", "MatMulInteger", "GRU", "tflite:FULLY_CONNECTED"):
        assert operator_of(op).mixes_values
    for op in ("Concat", "Mul", "BatchNormalization", "MaxPool", "example:ConvLike"):
        assert not operator_of(op).mixes_values


def lists_of_operators(source):
    """The line of each literal that names three operators or more."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Dict):
            items = [*node.keys, *node.values]
        else:
            items = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
        texts = [x.value for x in items if isinstance(x, ast.Constant) and isinstance(x.value, str)]
        names = {word.partition(".")[0] for text in texts for word in text.split()}
        if len(names & OPERATORS.keys()) >= max(3, len(names) / 2):
            yield node.lineno


@pytest.mark.parametrize(
    "source",
    [
        '("Relu", "Tanh", "Elu")',
        '{"Add": 0, "Mul": 1, "Div": 1}',
        '"Conv.1d Gemm MatMul".split()',
    ],
)
def test_a_list_of_operators_is_recognised(source):
    assert list(lists_of_operators(source))


def test_no_other_file_keeps_a_list_of_operators():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    found = [
        f"{name}:{line}"
        for name, path in files.items()
        if not any(fnmatch(name, allowed) for allowed in MAY_LIST_OPERATORS)
        for line in lists_of_operators(path.read_text())
    ]
    assert not found, "Add a column to `Operator`, and fill it in graph/operators.py."
