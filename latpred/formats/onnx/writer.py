"""Writes a graph as an ONNX model whose weights are stretches of shared random files."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from latpred.errors import ModelError
from latpred.formats.onnx.inference import DTYPE_CODES
from latpred.formats.written import Noise, WrittenModel, noise_for
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS
from latpred.graph.operators import operator_of
from latpred.graph.parameters import UnknownShapeError, window
from latpred.graph.structure import Graph, Layer, Tensor

# Old enough for the runtimes on users' devices.
_USUAL_OPSET, _OLDEST_OPSET = 17, 7
_IR_VERSION = 8
_DOMAIN_VERSIONS = {"ai.onnx.ml": 3}  # any other has only one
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
    attrs = {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in layer.attrs.items()
        if value is not None and not (isinstance(value, list | tuple) and not value)
    }
    if layer.op == "Cast":
        attrs["to"] = DTYPE_CODES[attrs["to"]]
    # ONNX Runtime refuses a dilated convolution that leaves its padding to the runtime.
    if layer.op in ("Conv", "ConvInteger") and attrs.pop("auto_pad", "").startswith("SAME"):
        attrs["pads"] = window(layer).pads
    return attrs


def _output_names(layer: Layer) -> list[str]:
    """A layer lacks the optional outputs that were left out, so their shapes tell the places."""
    names = [tensor.name for tensor in layer.outputs]
    if len(names) > 1:
        with suppress(*MALFORMED_MODEL_ERRORS, UnknownShapeError):
            waiting, placed = list(layer.outputs), []
            for shape in operator_of(layer.op).shapes(layer):
                if waiting:
                    placed.append(waiting.pop(0).name if waiting[0].shape == shape else "")
            return names if waiting else placed
    return names


@lru_cache(maxsize=4096)
def _is_valid_in(opset: int, op: str, inputs: int, attributes: tuple[str, ...]) -> bool:
    if not defs.has(op):
        return True  # ONNX Runtime has operators of its own in the standard domain
    try:
        schema = defs.get_schema(op, opset)
    except defs.SchemaError:
        return False
    takes_inputs = schema.min_input <= inputs <= schema.max_input
    return takes_inputs and not schema.deprecated and set(attributes) <= set(schema.attributes)


def _opsets(graph: onnx.GraphProto) -> list[onnx.OperatorSetIdProto]:
    """The usual opset, or else the nearest in which every node has the form that it has here."""
    forms = {
        (node.op_type, len(node.input), tuple(x.name for x in node.attribute))
        for node in graph.node
        if not node.domain
    }
    newer = range(_USUAL_OPSET, defs.onnx_opset_version() + 1)
    choices = (*newer, *reversed(range(_OLDEST_OPSET, _USUAL_OPSET)))
    valid = (opset for opset in choices if all(_is_valid_in(opset, *form) for form in forms))
    versions = {node.domain: _DOMAIN_VERSIONS.get(node.domain, 1) for node in graph.node}
    versions[""] = next(valid, _USUAL_OPSET)
    return [
        onnx.OperatorSetIdProto(domain=x or None, version=versions[x]) for x in sorted(versions)
    ]


def write_onnx(graph: Graph) -> WrittenModel:
    """The ONNX file of a graph, and the random weights that belong beside it."""
    model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="latpred")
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
        outputs = _output_names(layer)
        domain, _, op = layer.op.rpartition(":")
        node = helper.make_node(op, inputs, outputs, layer.name, domain=domain or None, **attrs)
        proto.node.append(node)
        for tensor in layer.weights:
            if tensor.name not in written:
                written.add(tensor.name)
                proto.initializer.append(
                    _pooled_weight(tensor, layer, pools)
                    if tensor.value is None
                    else numpy_helper.from_array(tensor.value, tensor.name)
                )
    model.opset_import.extend(_opsets(proto))
    least_version = helper.find_min_ir_version_for(model.opset_import[:1])
    model.ir_version = max(_IR_VERSION, least_version)
    return WrittenModel(model.SerializeToString(), pools)
