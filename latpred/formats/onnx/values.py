"""The constants and attributes of an ONNX model, as plain values."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from latpred.errors import ModelError
from latpred.formats.onnx.inference import dtype_name
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS, MAX_VALUE_ELEMENTS, check_shape
from latpred.graph.structure import STRING, Array, MalformedLayerError, Shape, Tensor

# Protobuf is slow to look its own constants up, and to iterate: `[:]` makes a list at once.
_EXTERNAL = onnx.TensorProto.EXTERNAL
_PLAIN_TYPES: dict[int, np.dtype[Any]] = {
    onnx.TensorProto.FLOAT: np.dtype("<f4"),
    onnx.TensorProto.INT64: np.dtype("<i8"),
}
_ATTRIBUTE_READERS: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.INT: lambda x: x.i,
    AttributeProto.INTS: lambda x: x.ints[:],
    AttributeProto.FLOAT: lambda x: x.f,
    AttributeProto.FLOATS: lambda x: x.floats[:],
    AttributeProto.STRING: lambda x: x.s.decode(errors="replace"),
    AttributeProto.STRINGS: lambda x: [text.decode(errors="replace") for text in x.strings[:]],
    AttributeProto.TYPE_PROTO: lambda x: (
        x.tp.SerializeToString().hex()
    ),  # attributes are plain data
    AttributeProto.TENSOR: lambda x: constant_of(x.name, x.t).value,
}
_MOST_SCALES = 4 * MAX_VALUE_ELEMENTS  # a quantised layer's scales can decide how it runs


def check_text(*names: str | bytes) -> None:
    """Refuse a name that is not UTF-8, which Protobuf hands over as bytes."""
    if bytes in map(type, names):
        raise ModelError("The ONNX file is damaged (a name in it is not text). Export it again.")


def constant_of(name: str, proto: onnx.TensorProto) -> Tensor:
    """A stored tensor, with its values if it is small."""
    shape, dtype = tuple(proto.dims[:]), dtype_name(proto.data_type)
    check_shape(shape, f"The constant '{name}'")
    # External data is never opened, so a path in the file leads nowhere.
    most = _MOST_SCALES if len(shape) == 1 and dtype == "float32" else MAX_VALUE_ELEMENTS
    small = prod(shape) <= most and proto.data_location != _EXTERNAL
    try:
        return Tensor(name, shape, dtype, True, _value_of(proto, shape) if small else None)
    except MALFORMED_MODEL_ERRORS as error:
        raise ModelError(
            f"The constant '{name}' is damaged: its data does not suit its type and its shape, "
            f"{list(shape)}. Export the model again."
        ) from error


def _value_of(proto: onnx.TensorProto, shape: Shape) -> Array:
    """onnx's own decoder takes what is unusual."""
    dtype, raw = _PLAIN_TYPES.get(proto.data_type), proto.raw_data
    if dtype is None or len(raw) != prod(shape) * dtype.itemsize or proto.HasField("segment"):
        return numpy_helper.to_array(proto)
    return np.ndarray(shape, dtype, raw)


def literal_of(name: str, node: onnx.NodeProto) -> Tensor:
    """The tensor that a `Constant` node makes."""
    if not node.attribute:
        raise MalformedLayerError("it has no value")
    attribute = node.attribute[0]
    if attribute.type == AttributeProto.TENSOR:
        return constant_of(name, attribute.t)
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        shape = tuple(attribute.sparse_tensor.dims)
        check_shape(shape, f"The constant '{name}'")
        return Tensor(name, shape, dtype_name(attribute.sparse_tensor.values.data_type), True)
    value = np.asarray(attribute_of(attribute))
    value = value.astype(np.float32) if value.dtype.kind == "f" else value
    value = value.astype(STRING) if value.dtype.kind == "U" else value
    return Tensor(name, value.shape, value.dtype.name, True, value)


def attribute_of(attribute: AttributeProto) -> Any:
    """An attribute's value, or None for a kind that is not read."""
    reader = _ATTRIBUTE_READERS.get(attribute.type)
    return reader(attribute) if reader else None
