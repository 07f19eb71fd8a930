"""Turns ONNX nodes into layers."""

import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import onnx

from latpred.errors import ModelError
from latpred.formats.onnx.containers import wrapped
from latpred.formats.onnx.control_flow import FLEX_ATTENTION, ControlFlow, Use
from latpred.formats.onnx.diagnosis import fault_of
from latpred.formats.onnx.foreign_shapes import ForeignShapes
from latpred.formats.onnx.inference import Opsets, dtype_name, unwrapped
from latpred.formats.onnx.order import OnnxNode, in_running_order
from latpred.formats.onnx.scope import Scope
from latpred.formats.onnx.values import attribute_of, check_text, constant_of, literal_of
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS, Assembler, check_shape
from latpred.graph.operators.token_mixing import MODIFIERS
from latpred.graph.structure import MalformedLayerError, Shape, Tensor

_RENAMED = {"Upsample": "Resize"}
_FLATTENED_UNTIL_13 = ("Softmax", "LogSoftmax", "Hardmax")


class NodeReader:
    def __init__(self, model: onnx.ModelProto, assembler: Assembler) -> None:
        """Start on one model."""
        self._assembler = assembler
        self._opsets = Opsets(model)
        self._foreign = ForeignShapes(model, self._opsets, assembler)
        # A cycle would keep the whole model alive until the next full garbage collection.
        self._control_flow = ControlFlow(model, self._opsets, assembler, weakref.proxy(self))
        self._layer_names: set[str] = set()
        self._constants: dict[tuple[str, str], Tensor] = {}

    def add_input(
        self, name: str, declared: onnx.TypeProto, shape: Shape, value: float | None
    ) -> Tensor:
        """Add one of the model's inputs. A container holds one tensor of this shape."""
        container, held = unwrapped(declared)
        tensor = self._assembler.add_input(
            name, shape, dtype_name(held.tensor_type.elem_type), value
        )
        if container is None:
            return tensor
        self._assembler.inputs[-1] = replace(wrapped(tensor, container), name=name)
        if container.nesting[0] == "optional":
            self._assembler.assumptions.append(f"The optional input '{name}' is taken as given.")
        if container.nesting != ("optional",):
            self._foreign.note_open_size(name, f"a {container.nesting[-1]}", name, "one item")
        return self._assembler.inputs[-1]

    def add_weights(self, graph: onnx.GraphProto, scope: Scope) -> None:
        """Add a graph's initializers to a scope."""
        for proto in graph.initializer:
            name = proto.name
            if (key := (scope.site, name)) not in self._constants:
                check_text(name)
                self._constants[key] = constant_of(scope.full_name(name), proto)
            scope.tensors[name] = self._constants[key]
        for sparse in graph.sparse_initializer:
            name, dtype = sparse.values.name, dtype_name(sparse.values.data_type)
            check_shape(tuple(sparse.dims), f"The constant '{name}'")
            scope.tensors[name] = Tensor(scope.full_name(name), tuple(sparse.dims), dtype, True)

    def add_nodes(self, nodes: Sequence[onnx.NodeProto], scope: Scope) -> None:
        """Add the layers that nodes stand for."""
        ordered = in_running_order(
            [OnnxNode(scope.resolved(node)) for node in nodes], scope.tensors
        )
        counts = Counter([node.name for node in ordered])
        unique = {name for name, count in counts.items() if name and count == 1}
        # All are named first, so that no layer of a subgraph takes the name of a later one.
        own_names = [_own_name(node, unique) for node in ordered]
        names = [self.claim_name(own, scope) for own in own_names]
        for node, own, name in zip(ordered, own_names, names, strict=True):
            inputs = [scope.tensors[source] if source else None for source in node.reads]
            try:
                self._add_node(node, Use(name, own, node.proto, inputs, scope))
            except ModelError as error:
                if isinstance(error.__cause__, MALFORMED_MODEL_ERRORS):
                    self._blame(name, node, error.__cause__, None)
                raise
            except MALFORMED_MODEL_ERRORS as error:
                self._blame(name, node, error, "its inputs, outputs and attributes do not agree")

    def claim_name(self, own: str, scope: Scope) -> str:
        """Reserve a layer name that is unique in the model."""
        name = own if scope.keeps_names and own not in self._layer_names else scope.full_name(own)
        while name in self._layer_names:
            name += "'"
        self._layer_names.add(name)
        return name

    def _blame(self, name: str, node: OnnxNode, error: Exception, vaguely: str | None) -> None:
        """Raise an error that says what is wrong with a node, if that can be told."""
        if isinstance(error, MalformedLayerError):
            fault = vaguely and str(error)
        else:
            fault = fault_of(node.proto, self._opsets.schema(node.proto)) or vaguely
        if fault:
            raise ModelError(
                f"Layer '{name}' ({node.op_type}) is damaged: {fault}. Export the model again."
            ) from None

    def _add_node(self, node: OnnxNode, use: Use) -> None:
        tensors = use.scope.tensors
        outputs = list(filter(None, node.outputs)) or [use.own_name]
        for output in outputs:
            if output and output in tensors:
                raise ModelError(f"The tensor '{output}' is made twice. Export the model again.")
        op = _operator_of(node)
        if op == "Constant":
            if (key := (use.scope.site, outputs[0])) not in self._constants:
                self._constants[key] = literal_of(use.scope.full_name(outputs[0]), use.node)
            (tensors[outputs[0]],) = self._assembler.add_constant(use.name, self._constants[key])
        elif (results := self._control_flow.inline(op, use, bool(node.bodies))) is not None:
            if len(results) < len(node.outputs):
                raise MalformedLayerError(
                    f"it has {len(node.outputs)} outputs, and its body gives {len(results)}"
                )
            tensors.update((name, results[i]) for i, name in enumerate(node.outputs) if name)
        else:
            tensors.update(zip(outputs, self._add_layer(op, node, use), strict=True))

    def _add_layer(self, op: str, node: OnnxNode, use: Use) -> tuple[Tensor, ...]:
        attrs = {a.name: attribute_of(a) for a in node.attributes} if node.attributes else {}
        self._adapt(op, attrs, use.inputs)
        if op == "CastLike" and len(use.inputs) == 2:
            given, like = use.inputs
            if given and like and given.value is not None:  # a constant, whatever the other holds
                op, attrs, use = "Cast", {"to": like.dtype}, replace(use, inputs=[given])
        if op == FLEX_ATTENTION:
            attrs[MODIFIERS] = sum(len(body.node) for body in node.bodies.values())
        names = node.outputs if any(node.outputs) else [use.own_name]
        made = [use.scope.full_name(name) if name else None for name in names]
        while len(made) > 1 and made[-1] is None:
            made.pop()
        is_uncertain = self._foreign.propagate_uncertainty(use.inputs, made)
        source = self._foreign.source_for(use.node)
        outputs = self._assembler.add_layer(
            use.name, op, use.inputs, made, attrs, source, is_uncertain, _module_noted(use.node)
        )
        cap = use.inputs[2] if op == "NonMaxSuppression" and len(use.inputs) > 2 else None
        if cap is not None and cap.value is not None and outputs[0].elements:
            self._foreign.note_cap(use.name, op, outputs[0])
        return outputs

    def _adapt(self, op: str, attrs: dict[str, Any], inputs: Sequence[Tensor | None]) -> None:
        """Give the attributes the form that the table of operators reads, which is opset 17's."""
        if op == "Cast":
            to = attrs["to"]
            attrs["to"] = dtype_name(onnx.TensorProto.DataType.Value(to) if type(to) is str else to)
        elif op == "DFT" and self._opsets.version() >= 20 and not any(inputs[2:]):
            attrs["axis"] = -2
        elif op in _FLATTENED_UNTIL_13 and self._opsets.version() < 13:
            # It works on all axes from that one on, whose elements are neighbours.
            shape = inputs[0].shape if inputs and inputs[0] else ()
            if prod(shape[attrs.get("axis", 1) :][1:]) > 1:
                attrs["axis"] = -1


def _own_name(node: OnnxNode, unique: set[str]) -> str:
    check_text(node.name, node.op_type, node.domain, *node.outputs)
    if node.name in unique:
        return str(node.name)
    name = str(next(filter(None, node.outputs), node.op_type))
    while name in unique:
        name += "'"
    return name


def _module_noted(node: onnx.NodeProto) -> str:
    """PyTorch's dynamo exporter lists the modules around a node, and then the node itself."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes" and isinstance(entry.value, str):
            return "".join(entry.value.split("'")[1::2][-2:-1])
    return ""


def _operator_of(node: OnnxNode) -> str:
    if node.domain in ("", "ai.onnx"):
        return str(_RENAMED.get(node.op_type, node.op_type))
    return f"{node.domain}:{node.op_type}"
