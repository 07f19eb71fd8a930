"""The constants and attributes of an ONNX model, as plain values."""

from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from latpred.formats.onnx_inference import dtype_name
from latpred.graph.assembler import MAX_VALUE_ELEMENTS, check_shape
from latpred.graph.structure import Tensor


def check_text(*names: str | bytes) -> None:
    """Protobuf hands over bytes where a name is not valid UTF-8."""
    if any(isinstance(name, bytes) for name in names):
        raise ValueError("a name in it is not text")


def constant_of(name: str, proto: onnx.TensorProto) -> Tensor:
    shape, dtype = tuple(proto.dims), dtype_name(proto.data_type)
    check_shape(shape, f"The constant '{name}'")
    # External data is never opened, so a path in the file leads nowhere.
    inside = proto.data_location != onnx.TensorProto.EXTERNAL
    small = inside and prod(shape) <= MAX_VALUE_ELEMENTS
    return Tensor(name, shape, dtype, True, numpy_helper.to_array(proto) if small else None)


def literal_of(name: str, node: onnx.NodeProto) -> Tensor:
    attribute = node.attribute[0]
    if attribute.type == AttributeProto.TENSOR:
        return constant_of(name, attribute.t)
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        return Tensor(name, tuple(attribute.sparse_tensor.dims), constant=True)
    value = np.asarray(attribute_of(attribute))
    value = value.astype(np.float32) if value.dtype.kind == "f" else value
    return Tensor(name, value.shape, value.dtype.name, True, value)


def attribute_of(attribute: AttributeProto) -> Any:
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.INTS:
            return list(attribute.ints)
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.FLOATS:
            return list(attribute.floats)
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.TENSOR:
            return constant_of(attribute.name, attribute.t).value
    return None
