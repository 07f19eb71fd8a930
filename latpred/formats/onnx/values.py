"""The constants and attributes of an ONNX model, as plain values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from latpred.errors import ModelError
from latpred.formats.onnx.inference import dtype_name
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS, MAX_VALUE_ELEMENTS, check_shape
from latpred.graph.attributes import SharedAttributes
from latpred.graph.memo import Memo
from latpred.graph.structure import STRING, MalformedLayerError, Tensor

# Protobuf is slow to look its own constants up, and to iterate: `[:]` makes a list at once.
_EXTERNAL, _TENSOR = onnx.TensorProto.EXTERNAL, AttributeProto.TENSOR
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
_MOST_SHARED_BYTES = 500


class _Form(NamedTuple):
    """What follows from a stored tensor's type and shape."""

    like: Tensor
    is_small: bool  # enough to keep its values
    plain_type: np.dtype[Any] | None  # if NumPy can read its bytes as they are


# Networks repeat a few shapes of weights and a few sets of attributes, such as a 3x3 convolution's.
_FORMS: Memo[tuple[int, ...], _Form] = Memo(4096)
_ATTRIBUTES: Memo[tuple[bytes, ...], SharedAttributes] = Memo(4096)


def check_text(*names: str | bytes) -> None:
    """Refuse a name that is not UTF-8, which Protobuf hands over as bytes."""
    if bytes in map(type, names):
        raise ModelError("The ONNX file is damaged (a name in it is not text). Export it again.")


def constant_of(name: str, proto: onnx.TensorProto) -> Tensor:
    """A stored tensor, with its values if it is small."""
    key = proto.data_type, *proto.dims[:]
    like, is_small, plain_type = _FORMS.get(key) or _FORMS.keep(key, _form_of(name, *key))
    tensor = like.renamed(name)
    # External data is never opened, so a path in the file leads nowhere.
    if not is_small or proto.data_location == _EXTERNAL:
        return tensor
    raw = proto.raw_data
    if plain_type is not None and len(raw) == like.size_bytes and not proto.HasField("segment"):
        tensor.value = np.ndarray(like.shape, plain_type, raw)
        return tensor
    try:
        tensor.value = numpy_helper.to_array(proto)  # onnx's own decoder takes what is unusual
    except MALFORMED_MODEL_ERRORS as error:
        raise ModelError(
            f"The constant '{name}' is damaged: its data does not suit its type and its shape, "
            f"{list(like.shape)}. Export the model again."
        ) from error
    return tensor


def _form_of(name: str, code: int, *shape: int) -> _Form:
    check_shape(shape, f"The constant '{name}'")
    like = Tensor("", shape, dtype_name(code), True)
    most = _MOST_SCALES if len(shape) == 1 and like.dtype == "float32" else MAX_VALUE_ELEMENTS
    return _Form(like, like.elements <= most, _PLAIN_TYPES.get(code))


def literal_of(name: str, attributes: Sequence[AttributeProto]) -> Tensor:
    """The tensor that a `Constant` node makes."""
    if not attributes:
        raise MalformedLayerError("it has no value")
    attribute = attributes[0]
    if attribute.type == _TENSOR:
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


def attributes_of(attributes: Sequence[AttributeProto]) -> Mapping[str, Any]:
    """A node's attributes by name. Writing them out for a key is far quicker than reading them."""
    key = tuple([x.SerializeToString() for x in attributes])
    if (found := _ATTRIBUTES.get(key)) is not None:
        return found
    items = [(x.name, attribute_of(x)) for x in attributes]
    if sum(map(len, key)) > _MOST_SHARED_BYTES:
        return dict(items)
    return _ATTRIBUTES.keep(key, SharedAttributes(items))
