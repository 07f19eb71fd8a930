"""Small ONNX models for tests."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from latpred.agent.measure.random_data import fill_weight_pools
from latpred.formats.onnx.writer import write_onnx


def parsed(text, opset=17, **weights):
    """A model from ONNX's text syntax. Each keyword is a weight's shape."""
    header = f'<ir_version: 8, opset_import: ["": {opset}, "acme": 1]>'
    model = onnx.parser.parse_model(f"{header} {text}")
    for name, shape in weights.items():
        values = np.random.default_rng(0).standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


def standalone(graph, folder):
    """A built graph as an ordinary model, with its weights inside."""
    written = write_onnx(graph)
    fill_weight_pools(folder, written.pools)
    model = onnx.load_from_string(written.data)
    onnx.load_external_data_for_model(model, str(folder))
    return model


def run_for_shapes(model, graph):
    """What ONNX Runtime computes for every activation of the graph."""
    from latpred.agent.measure.random_data import make_feeds
    from latpred.agent.runtimes.onnxruntime import ort

    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    top_level = {name for node in model.graph.node for name in node.output}
    names = [tensor.name for tensor in graph.producers if tensor.name in top_level]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = ort.InferenceSession(exposed.SerializeToString(), options)
    inputs = [
        {"name": t.name, "shape": t.shape, "dtype": t.dtype, "value": t.value} for t in graph.inputs
    ]
    return dict(zip(names, session.run(names, make_feeds(inputs)), strict=True))


def assert_shapes_are_the_runtimes(model, graph):
    computed = run_for_shapes(model, graph)
    inferred = {t.name: t.shape for t in graph.producers if t.name in computed}
    assert inferred == {name: value.shape for name, value in computed.items()}
    return computed


def with_modules(*modules):
    """A chain of equal convolutions, named as PyTorch's exporter names those of these modules."""
    last = len(modules)
    lines = " ".join(f"x{n + 1} = Conv(x{n}, w)" for n in range(last))
    text = f"g (float[1, 32, 56, 56] x0) => (float[1, 32, 56, 56] x{last}) {{ {lines} }}"
    model = parsed(text, w=(32, 32, 1, 1))
    for node, module in zip(model.graph.node, modules, strict=True):
        node.name = f"/{module}/Conv"
    return model
