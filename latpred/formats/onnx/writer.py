"""Writes a graph as an ONNX model whose weights are stretches of shared random files."""

from typing import Any

import onnx
from onnx import helper, numpy_helper

from latpred.errors import ModelError
from latpred.formats.onnx.inference import DTYPE_CODES
from latpred.formats.written import Noise, WrittenModel, noise_for
from latpred.graph.parameters import window
from latpred.graph.structure import Graph, Layer, Tensor

# Old enough for the runtimes on users' devices.
_OPSET = 17
_IR_VERSION = 8
_ALIGNMENT_BYTES = 64


def _pooled_weight(tensor: Tensor, layer: Layer, pools: dict[str, Noise]) -> onnx.TensorProto:
    """No two weights overlap, so the runtime merges none and the caches see them all."""
    noise = noise_for(tensor, layer)
    name = f"weights-{noise['mean']}-{noise['deviation']}.bin"
    pool = pools.setdefault(name, {**noise, "size_bytes": 0})
    weight = onnx.TensorProto(
        name=tensor.name, dims=tensor.shape, data_type=DTYPE_CODES[tensor.dtype]
    )
    weight.data_location = onnx.TensorProto.EXTERNAL
    place = {"location": name, "offset": pool["size_bytes"], "length": tensor.size_bytes}
    for key, value in place.items():
        weight.external_data.add(key=key, value=str(value))
    pool["size_bytes"] += tensor.size_bytes + -tensor.size_bytes % _ALIGNMENT_BYTES
    return weight


def _declare(tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, DTYPE_CODES[tensor.dtype], tensor.shape)


def _attributes(layer: Layer) -> dict[str, Any]:
    attrs = dict(layer.attrs)
    if layer.op == "Cast":
        attrs["to"] = DTYPE_CODES[attrs["to"]]
    # ONNX Runtime refuses a dilated convolution that leaves its padding to the runtime.
    if layer.op in ("Conv", "ConvInteger") and attrs.pop("auto_pad", "").startswith("SAME"):
        attrs["pads"] = window(layer).pads
    return attrs


def write_onnx(graph: Graph) -> WrittenModel:
    """The ONNX file of a graph, and the random weights that belong beside it."""
    model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="latpred")
    model.opset_import.add(version=_OPSET)
    proto = model.graph
    proto.name = "built"
    proto.input.extend(map(_declare, graph.inputs))
    proto.output.extend(_declare(tensor) for tensor in graph.outputs if not tensor.constant)
    pools: dict[str, Noise] = {}
    written = {tensor.name for tensor in graph.dequantisers}
    for layer in (*graph.dequantisers.values(), *graph.layers):
        if layer.op.startswith("tflite:"):
            raise ModelError(f"layer '{layer.name}' ({layer.op}) has no counterpart in ONNX")
        attrs = _attributes(layer)
        inputs = [tensor.name if tensor else "" for tensor in layer.inputs]
        outputs = [tensor.name for tensor in layer.outputs]
        proto.node.append(helper.make_node(layer.op, inputs, outputs, layer.name, **attrs))
        for tensor in layer.weights:
            if tensor.name not in written:
                written.add(tensor.name)
                proto.initializer.append(
                    _pooled_weight(tensor, layer, pools)
                    if tensor.value is None
                    else numpy_helper.from_array(tensor.value, tensor.name)
                )
    return WrittenModel(model.SerializeToString(), pools)
