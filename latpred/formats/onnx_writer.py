"""Writes a built graph as an ONNX model whose weights are stretches of shared random files.

The device fills those files once. That is far quicker than making and sending every weight.
"""

from dataclasses import dataclass
from math import log2, prod
from typing import TypedDict

import onnx
from onnx import helper, numpy_helper

from latpred.formats.onnx_inference import DTYPE_CODES
from latpred.graph.structure import Graph, Layer, Tensor

# Old enough for the runtimes on users' devices.
_OPSET = 17
_IR_VERSION = 8
_ALIGNMENT_BYTES = 64


class WeightPool(TypedDict):
    """A file of normally distributed float32 values."""

    mean: float
    deviation: float
    size_bytes: int


@dataclass(frozen=True)
class WrittenModel:
    data: bytes
    pools: dict[str, WeightPool]  # by the name of the file, which belongs beside the model


def _distribution(tensor: Tensor, layer: Layer) -> tuple[int, int]:
    """The mean, and the deviation as a power of 1/2, that keep activations clear of denormals."""
    if layer.op in ("Conv", "ConvTranspose", "Gemm", "MatMul") and len(tensor.shape) > 1:
        fan_in = tensor.shape[-2] if layer.op == "MatMul" else prod(tensor.shape[1:])
        return 0, round(log2(fan_in) / 2)
    scale_or_variance = layer.op.endswith("Normalization") and tensor in layer.inputs[1::3]
    return int(scale_or_variance or layer.op in ("Mul", "Div")), 3


def _pooled_weight(tensor: Tensor, layer: Layer, pools: dict[str, WeightPool]) -> onnx.TensorProto:
    """No two weights overlap, so the runtime merges none and the caches see them all."""
    mean, exponent = _distribution(tensor, layer)
    name = f"weights-{mean}-{exponent}.bin"
    pool = pools.setdefault(name, WeightPool(mean=mean, deviation=0.5**exponent, size_bytes=0))
    weight = onnx.TensorProto(name=tensor.name, dims=tensor.shape, data_type=onnx.TensorProto.FLOAT)
    weight.data_location = onnx.TensorProto.EXTERNAL
    place = {"location": name, "offset": pool["size_bytes"], "length": tensor.size_bytes}
    for key, value in place.items():
        weight.external_data.add(key=key, value=str(value))
    pool["size_bytes"] += tensor.size_bytes + -tensor.size_bytes % _ALIGNMENT_BYTES
    return weight


def _declare(tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, DTYPE_CODES[tensor.dtype], tensor.shape)


def write_onnx(graph: Graph) -> WrittenModel:
    model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="latpred")
    model.opset_import.add(version=_OPSET)
    proto = model.graph
    proto.name = "built"
    proto.input.extend(map(_declare, graph.inputs))
    proto.output.extend(map(_declare, graph.outputs))
    pools: dict[str, WeightPool] = {}
    written: set[Tensor] = set()
    for layer in graph.layers:
        attrs = dict(layer.attrs)
        if layer.op == "Cast":
            attrs["to"] = DTYPE_CODES[attrs["to"]]
        inputs = [tensor.name if tensor else "" for tensor in layer.inputs]
        outputs = [tensor.name for tensor in layer.outputs]
        proto.node.append(helper.make_node(layer.op, inputs, outputs, layer.name, **attrs))
        for tensor in layer.weights:
            if tensor not in written:
                written.add(tensor)
                proto.initializer.append(
                    _pooled_weight(tensor, layer, pools)
                    if tensor.value is None
                    else numpy_helper.from_array(tensor.value, tensor.name)
                )
    return WrittenModel(model.SerializeToString(), pools)
