"""ONNX's types and operator definitions, and what onnx infers from them."""

import onnx
from onnx import helper, numpy_helper

from latpred.graph.structure import Container, Layer, Tensor

_USUAL_OPSET, _LARGEST_OPSET = 17, 2**31 - 1
# NumPy lacks these, so onnx before 1.19 calls them float32, int8 or uint8, like the real ones.
_NARROW_NAMES = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
}
_DTYPE_NAMES = {
    code: _NARROW_NAMES.get(code) or helper.tensor_dtype_to_np_dtype(code).name
    for code in helper.get_all_tensor_dtypes()
}
DTYPE_CODES = {name: code for code, name in _DTYPE_NAMES.items()}


def dtype_name(code: int) -> str:
    """The name of an element type."""
    return _DTYPE_NAMES.get(code, "float32")


def unwrapped(declared: onnx.TypeProto) -> tuple[Container | None, onnx.TypeProto]:
    """The containers around a type's tensors, if any, and the type of those tensors."""
    nesting, key_dtype = [], ""
    while (kind := declared.WhichOneof("value")) in ("optional_type", "sequence_type", "map_type"):
        nesting.append(kind.removesuffix("_type"))
        if kind == "map_type":
            key_dtype, declared = (
                dtype_name(declared.map_type.key_type),
                declared.map_type.value_type,
            )
        else:
            declared = getattr(declared, kind).elem_type
    return Container(tuple(nesting), (), key_dtype) if nesting else None, declared


def type_of(tensor: Tensor) -> onnx.TypeProto:
    """A value's type. The tensors in a sequence or an optional may have any shape."""
    code = DTYPE_CODES[tensor.dtype]
    if tensor.container is None:
        return helper.make_tensor_type_proto(code, tensor.shape)
    nesting = tensor.container.nesting
    made = helper.make_tensor_type_proto(code, [] if "map" in nesting else None)
    for kind in reversed(nesting):
        if kind == "map":
            made = helper.make_map_type_proto(DTYPE_CODES[tensor.container.key_dtype], made)
        elif kind == "sequence":
            made = helper.make_sequence_type_proto(made)
        else:
            made = helper.make_optional_type_proto(made)
    return made


def declared_shape(declared: onnx.TypeProto) -> list[int | str] | None:
    """A free dimension is its name, which may be empty. None stands for an unknown rank.

    A container has the shape of the tensors in it.
    """
    container, held = unwrapped(declared)
    if not held.tensor_type.HasField("shape"):
        return [] if container and "map" in container.nesting else None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param)
        for dim in held.tensor_type.shape.dim
    ]


class Opsets:
    """The versions of the operators that a model uses."""

    def __init__(self, model: onnx.ModelProto) -> None:
        """A function may import what the model does not."""
        owners = (*model.functions, model)
        self.imports = list({x.domain: x for owner in owners for x in owner.opset_import}.values())
        self._versions = {_plain(x.domain): x.version for x in self.imports}

    def version(self, domain: str = "") -> int:
        """The version that holds in a domain."""
        return int(self._versions.get(_plain(domain), _USUAL_OPSET))

    def schema(self, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
        """The definition of a node's operator, if onnx has one."""
        version = min(max(self.version(node.domain), 0), _LARGEST_OPSET)
        try:
            return onnx.defs.get_schema(node.op_type, version, _plain(node.domain))
        except onnx.defs.SchemaError:
            return None


def _plain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def inferred_types(node: onnx.NodeProto, layer: Layer, opsets: Opsets) -> dict[str, onnx.TypeProto]:
    """What onnx can tell of a node's outputs."""
    if (schema := opsets.schema(node)) is None:
        return {}
    given = {name: t for name, t in zip(node.input, layer.inputs, strict=False) if t}
    given |= {t.name: t for t in layer.inputs[len(node.input) :] if t}
    try:
        types = {name: type_of(t) for name, t in given.items()}
        values = {
            name: numpy_helper.from_array(t.value)
            for name, t in given.items()
            if t.value is not None
        }
        return onnx.shape_inference.infer_node_outputs(
            schema, node, types, values, None, opsets.imports
        )
    except Exception:  # onnx raises many unrelated types; each means that it cannot tell
        return {}
