"""Follows advice as a user would: with ONNX Runtime's quantiser, or by editing the ONNX file.

It reads only an item's words and its layers' names, and uses none of latpred's rewrites.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

Item = dict[str, Any]  # as in the JSON


def follow(item: Item, source: Path, result: Path) -> None:
    if item["kind"] == "precision":
        _quantise(item["action"], source, result)
        return
    model = onnx.load(source)
    edit = {"activation": _use_relu, "channels": _pad_channels, "layout": _stay_in_nchw}
    edit[item["kind"]](model.graph, item)
    del model.graph.value_info[:]
    onnx.save(model, result)


def sample_inputs(path: Path) -> dict[str, Any]:
    feeds, random = {}, np.random.default_rng(0)
    for given in onnx.load(path).graph.input:
        tensor = given.type.tensor_type
        values = random.random([size.dim_value for size in tensor.shape.dim]) + 0.5
        feeds[given.name] = values.astype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return feeds


def _quantise(action: str, source: Path, result: Path) -> None:
    if "quantize_dynamic" in action:
        quantization.quantize_dynamic(source, result, op_types_to_quantize=["MatMul"])
        return
    samples = [sample_inputs(source)]

    class OneSample(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Any] | None:
            return samples.pop() if samples else None

    activations = quantization.QuantType[re.findall(r"QuantType\.(\w+)", action)[0]]
    quantization.quantize_static(source, result, OneSample(), activation_type=activations)


def _become(node: onnx.NodeProto, op: str, *inputs: str) -> None:
    node.CopyFrom(helper.make_node(op, inputs, node.output, node.name))


def _new_weight(graph: onnx.GraphProto, values: Any) -> str:
    name = f"edited{len(graph.initializer)}"
    graph.initializer.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
    return name


def _weights(graph: onnx.GraphProto) -> dict[str, Any]:
    """An exporter gives equal weights further names, with Identity nodes."""
    found = {x.name: numpy_helper.to_array(x) for x in graph.initializer}
    aliases = (x for x in graph.node if x.op_type == "Identity" and x.input[0] in found)
    return found | {x.output[0]: found[x.input[0]] for x in aliases}


def _use_relu(graph: onnx.GraphProto, item: Item) -> None:
    named = [node for node in graph.node if node.name in item["layers"]]
    sources: dict[str, str] = {}
    for node in named:
        inner = [sources[name] for name in node.input if name in sources]
        sources[node.output[0]] = inner[0] if inner else node.input[0]
    read = {name for node in named for name in node.input}
    for node in named:
        if node.output[0] in read:
            graph.node.remove(node)
        else:
            _become(node, "Relu", sources[node.output[0]])


def _stay_in_nchw(graph: onnx.GraphProto, item: Item) -> None:
    weights = _weights(graph)
    for node in (node for node in graph.node if node.name in item["layers"]):
        if node.op_type == "LayerNormalization":
            ones = np.ones_like(weights[node.input[1]])
            statistics = _new_weight(graph, 0 * ones), _new_weight(graph, ones)
            _become(node, "BatchNormalization", *node.input, *statistics)
        else:
            assert node.op_type == "Transpose", node.op_type
            _become(node, "Identity", node.input[0])


def _padded(values: Any, *sizes: int) -> Any:
    extra = [(0, new - old) for new, old in zip(sizes, values.shape, strict=False)]
    return np.pad(values, extra + [(0, 0)] * (values.ndim - len(sizes)))


def _pad_channels(graph: onnx.GraphProto, item: Item) -> None:
    block = int(re.findall(r"(?:multiples of|convolutions) (\d+)", item["action"])[0])
    weights, channels = _weights(graph), dict[str, int]()
    for node in graph.node:
        given = max((channels.get(name, 0) for name in node.input), default=0)
        if node.op_type == "Gemm":
            old = weights[node.input[1]]
            node.input[1] = _new_weight(graph, _padded(old, len(old), given or old.shape[1]))
            given = 0
        elif node.op_type == "Conv":
            old, is_named = weights[node.input[1]], node.name in item["layers"]
            (group,) = (x for x in node.attribute if x.name == "group")
            if group.i == 1:
                new = _padded(old, len(old) + is_named * (-len(old) % block), given or old.shape[1])
            else:
                new = _padded(old, given)
                new = _in_wider_groups(new, block) if is_named else new
                group.i = given // new.shape[1]
            given, node.input[1] = len(new), _new_weight(graph, new)
            node.input[2] = _new_weight(graph, _padded(weights[node.input[2]], given))
        channels[node.output[0]] = given


def _in_wider_groups(weight: Any, block: int) -> Any:
    """Each new group has the old ones along its diagonal."""
    width = weight.shape[1]
    wider = np.zeros((len(weight), block, *weight.shape[2:]), weight.dtype)
    for row in range(len(weight)):
        start = row % block // width * width
        wider[row, start : start + width] = weight[row]
    return wider
