"""Shapes for layers outside the table of operators: from onnx, from the file, or by a guess."""

from collections.abc import Sequence
from functools import cached_property, partial

import onnx
from onnx import helper, numpy_helper

from latpred.graph.assembler import ShapeSource, Typed
from latpred.graph.structure import Layer, Tensor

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


def declared_shape(declared: onnx.TypeProto) -> list[int | str] | None:
    """A free dimension is its name, which may be empty. None stands for an unknown rank."""
    if not declared.tensor_type.HasField("shape"):
        return None
    dims = declared.tensor_type.shape.dim
    return [dim.dim_value if dim.dim_value > 0 else str(dim.dim_param) for dim in dims]


class ForeignShapes:
    def __init__(self, model: onnx.ModelProto, warnings: list[str]) -> None:
        """Start on one model."""
        self._model = model
        self._warnings = warnings
        self._uncertain: set[str] = set()
        self._guessed_ops: set[str] = set()

    @cached_property
    def _declared(self) -> dict[str, onnx.TypeProto]:
        graph = self._model.graph
        return {value.name: value.type for value in (*graph.value_info, *graph.output)}

    @cached_property
    def _opsets(self) -> list[onnx.OperatorSetIdProto]:
        owners = (*self._model.functions, self._model)
        return list({x.domain: x for owner in owners for x in owner.opset_import}.values())

    def source_for(self, node: onnx.NodeProto) -> ShapeSource:
        """The function that gives a node's output shapes where the table of operators cannot."""
        return partial(self._shapes, node)

    def propagate_uncertainty(self, inputs: Sequence[Tensor | None], outputs: list[str]) -> bool:
        """Whether an input's shape depends on a guess. If so, the outputs are marked too."""
        if not self._uncertain or self._uncertain.isdisjoint(t.name for t in inputs if t):
            return False
        self._uncertain.update(outputs)
        return True

    def _shapes(self, node: onnx.NodeProto, layer: Layer) -> list[Typed]:
        inferred = self._infer(node, layer)
        own_names = [name for name in node.output if name] or [""]
        pairs = zip(own_names, layer.outputs, strict=True)
        return [self._best(layer, tensor.name, inferred.get(own)) for own, tensor in pairs]

    def _infer(self, node: onnx.NodeProto, layer: Layer) -> dict[str, onnx.TypeProto]:
        opsets = self._opsets
        version = next((opset.version for opset in opsets if opset.domain == node.domain), 17)
        given = {name: t for name, t in zip(node.input, layer.inputs, strict=False) if t}
        given |= {t.name: t for t in layer.inputs if t}
        try:
            schema = onnx.defs.get_schema(node.op_type, version, node.domain)
            types = {
                name: helper.make_tensor_type_proto(DTYPE_CODES[t.dtype], t.shape)
                for name, t in given.items()
            }
            values = {
                name: numpy_helper.from_array(t.value)
                for name, t in given.items()
                if t.value is not None
            }
            return onnx.shape_inference.infer_node_outputs(
                schema, node, types, values, None, opsets
            )
        except Exception:  # onnx raises many unrelated types; each means that it cannot tell
            return {}

    def _best(self, layer: Layer, output: str, inferred: onnx.TypeProto | None) -> Typed:
        known = [type_ for type_ in (inferred, self._declared.get(output)) if type_ is not None]
        codes = [type_.tensor_type.elem_type for type_ in known if type_.tensor_type.elem_type]
        like = max(layer.activations, key=lambda t: t.elements, default=Tensor("", ()))
        dtype = dtype_name(codes[0]) if codes else like.dtype
        shapes = [shape for shape in map(declared_shape, known) if shape is not None]
        for shape in shapes:
            if all(isinstance(size, int) for size in shape):
                return tuple(map(int, shape)), dtype
        guess = like.shape
        if shapes:
            stand_ins = guess if len(guess) == len(shapes[0]) else (1,) * len(shapes[0])
            pairs = zip(shapes[0], stand_ins, strict=True)
            guess = tuple(size if isinstance(size, int) else other for size, other in pairs)
        self._uncertain.add(output)
        if layer.op not in self._guessed_ops:
            self._guessed_ops.add(layer.op)
            self._warnings.append(
                f"The output shape of layer '{layer.name}' ({layer.op}) cannot be worked out, and "
                f"is taken as {list(guess)}; others of its type are guessed too. If the guess is "
                "wrong, the layers after it put the true time far outside the interval."
            )
        return guess, dtype
