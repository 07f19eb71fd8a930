"""The installed onnx package's own cases, with all inputs but the first as constants."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from latpred.errors import ModelError
from latpred.formats.onnx.inference import dtype_name
from latpred.formats.onnx.reader import read_onnx
from latpred.formats.options import InputOptions
from latpred.graph import macs
from latpred.graph.operators import OPERATORS

# The values of their first input decide a size, a branch or a number of rounds.
DATA_DECIDES = {
    *("NonZero", "Unique", "NonMaxSuppression", "ImageDecoder", "StringSplit", "StringNormalizer"),
    *("ConstantOfShape", "Range", "MelWeightMatrix", "If", "Loop"),
    *("BlackmanWindow", "HammingWindow", "HannWindow"),
}


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def stored(value, name=""):
    tensor = onnx.TensorProto()
    is_stored = isinstance(value, onnx.TensorProto)
    tensor.CopyFrom(value if is_stored else numpy_helper.from_array(np.asarray(value)))
    tensor.name = name
    return tensor


def read(case):
    """The file declares no output's shape or type, so these must all be worked out."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, shapes, inputs = model.graph, {}, []
    for index, (declared, value) in enumerate(zip(graph.input, case.data_sets[0][0], strict=False)):
        if index and declared.type.HasField("tensor_type"):
            graph.initializer.append(stored(value, declared.name))
            continue
        inputs.append(declared)
        first = next(iter(value), None) if isinstance(value, list) else value
        if first is not None:
            shapes[declared.name] = tuple(stored(first).dims)
    outputs = [onnx.ValueInfoProto(name=output.name) for output in graph.output]
    for field, values in (("input", inputs), ("output", outputs), ("value_info", [])):
        graph.ClearField(field)
        getattr(graph, field).extend(values)
    return read_onnx(model, case.name, InputOptions(shapes))


def described(value):
    if value is None or isinstance(value, list):
        return value and list(map(described, value))
    return tuple(stored(value).dims), dtype_name(stored(value).data_type)


def as_read(tensor):
    if tensor.container is None:
        return tensor.shape, tensor.dtype
    items = list(map(as_read, tensor.container.items))
    return next(iter(items), None) if tensor.container.nesting[0] == "optional" else items


def fault_of(case):
    try:
        graph = read(case)
    except ModelError as error:
        return f"refused: {error}"
    got, right = list(map(as_read, graph.outputs)), list(map(described, case.data_sets[0][1]))
    if not graph.warnings:
        return None if got == right else f"silently {got}, not {right}"
    pairs = [pair for pair in zip(got, right, strict=True) if type(pair[0]) is tuple]
    if any(ours[1] != theirs[1] for ours, theirs in pairs):
        return f"the types of {got}, not of {right}"
    has_container = any(tensor.container for tensor in graph.inputs)
    ops = {node.op_type for node in case.model.graph.node}
    is_guess = any("guess" in warning for warning in graph.warnings)
    if is_guess or not (has_container or ops & DATA_DECIDES):
        return f"a needless warning: {graph.warnings}"
    return None


def test_every_operator_of_onnx_has_a_row_with_a_true_count():
    names = {
        f"{schema.domain}:{schema.name}" if schema.domain else schema.name
        for schema in onnx.defs.get_all_schemas_with_history()
    }
    assert not names - OPERATORS.keys()
    guessed = {name for name in names if OPERATORS[name].macs is macs.unknown}
    assert guessed == {"ai.onnx.preview.training:Gradient"}  # it stands for a whole backward pass


def test_every_case_is_read_rightly_and_warns_only_where_data_decides(cases):
    assert len(cases) > 1000
    assert not {case.name: fault for case in cases if (fault := fault_of(case))}
