"""Weights that make ONNX Runtime slow: those listed as inputs, and denormal ones."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from latpred.formats.options import InputOptions
from latpred.formats.stage_parts import divide
from latpred.formats.table import FORMATS
from latpred.loading.models import load_model


def saved(path, weight, listed=False, ir_version=8, raw=True):
    """A product with a transposed weight, and a reshape."""
    code = helper.np_dtype_to_tensor_dtype(weight.dtype)
    stored = [
        helper.make_tensor("w", code, weight.shape, weight.tobytes() if raw else weight, raw),
        numpy_helper.from_array(np.array([-1]), "flat"),
    ]
    nodes = [
        helper.make_node("Transpose", ["w"], ["t"]),
        helper.make_node("MatMul", ["x", "t"], ["p"]),
        helper.make_node("Reshape", ["p", "flat"], ["y"]),
    ]
    inputs = [helper.make_tensor_value_info("x", code, (1, weight.shape[1]))]
    inputs += [helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in stored] * listed
    output = helper.make_tensor_value_info("y", code, weight.shape[:1])
    graph = helper.make_graph(nodes, "m", inputs, [output], stored)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, ir_version=ir_version, opset_imports=opsets), path)
    return path


@pytest.mark.parametrize(
    ("runtime", "ir_version", "is_slow"),
    [("onnxruntime", 4, True), ("onnxruntime", 3, False), ("openvino", 8, False)],
)
def test_listed_weights_are_inputs_only_to_onnx_runtime(tmp_path, runtime, ir_version, is_slow):
    path = saved(tmp_path / "m.onnx", np.ones((4, 6), np.float32), True, ir_version)
    graph = load_model(path).for_runtime(runtime).for_runtime(runtime).graph
    assert [x.op for x in graph.layers] == ["Transpose"] * is_slow + ["MatMul", "Reshape"]
    assert [x.name for x in graph.inputs] == ["x"] + ["w"] * is_slow
    assert len(graph.layers[-2].activations) == 1 + is_slow
    assert ["Remove the weights" in x for x in graph.cautions] == [True] * is_slow


def test_listed_weights_are_neither_fed_nor_sent_between_stages(shared, runner):
    path = shared / "cases" / "weights_as_inputs.onnx"
    file = FORMATS["onnx"].slicer(path, InputOptions())
    stages = [int(index > 2) for index in range(len(file.graph.layers))]
    assert [x.inputs for x in divide(file, stages, file.outputs)] == [("x",), ("Relu2_0",)]
    model = load_model(path)
    assert len(model.as_staged().for_runtime("onnxruntime").graph.inputs) == 1
    executed = runner.inspect(model, 60).kernels
    assert len(executed) == len(model.for_runtime("onnxruntime").graph.layers) == 38


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("rows", [40, 2000])
def test_denormal_weights_get_a_caution(tmp_path, rows, raw):
    weight = np.ones((rows, 64), np.float32)
    weight[:, ::2] = [[0], [-0.0]] * (rows // 2)
    # Small integers have the bits of denormal floats.
    for usual in (weight, weight.astype(np.int32)):
        assert not load_model(saved(tmp_path / "m.onnx", usual, raw=raw)).graph.cautions
    weight[:, 1::16] = -1e-40
    (caution,) = load_model(saved(tmp_path / "m.onnx", weight, raw=raw)).graph.cautions
    assert "denormal" in caution


@pytest.mark.parametrize("is_external", [False, True])
def test_a_run_finds_denormals_anywhere_in_a_weight(tmp_path, is_external):
    weight = np.ones((400, 64), np.float32)
    weight[300:] = 1e-40
    path = saved(tmp_path / "m.onnx", weight)
    onnx.save(onnx.load(path), path, save_as_external_data=is_external, location="m.data")
    model = load_model(path)
    assert "denormal" in model.cautions_after_run("onnxruntime")[0]
    assert not model.cautions_after_run("openvino")
