"""Turns ONNX nodes into layers."""

import weakref
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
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
from latpred.formats.onnx.values import attributes_of, check_text, constant_of, literal_of
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS, Assembler, check_shape
from latpred.graph.operators.token_mixing import MODIFIERS
from latpred.graph.structure import MalformedLayerError, Shape, Tensor

_FLATTENED_UNTIL_13 = ("Softmax", "LogSoftmax", "Hardmax")
_ADAPTED = frozenset(("Cast", "CastLike", "DFT", FLEX_ATTENTION, *_FLATTENED_UNTIL_13))
_Inputs = tuple[Tensor | None, ...]


class NodeReader:
    def __init__(self, model: onnx.ModelProto, assembler: Assembler) -> None:
        """Start on one model."""
        self._assembler = assembler
        self._opsets = Opsets(model)
        self._foreign = ForeignShapes(model, self._opsets, assembler)
        # A cycle would keep the whole model alive until the next full garbage collection.
        self._control_flow = ControlFlow(model, self._opsets, assembler, weakref.proxy(self))
        self._layer_names: set[str] = set()
        self._constants = defaultdict[str, dict[str, Tensor]](dict)  # by site, then by name
        self._has_functions = bool(model.functions)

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
        protos, known = graph.initializer[:], self._constants[scope.site]
        check_text(*(names := [proto.name for proto in protos]))
        for name, proto in zip(names, protos, strict=True):
            if name not in known:
                known[name] = constant_of(scope.full_name(name) if scope.path else name, proto)
            scope.tensors[name] = known[name]
        for sparse in graph.sparse_initializer:
            name, dtype = sparse.values.name, dtype_name(sparse.values.data_type)
            check_shape(tuple(sparse.dims), f"The constant '{name}'")
            scope.tensors[name] = Tensor(scope.full_name(name), tuple(sparse.dims), dtype, True)

    def add_nodes(self, nodes: Sequence[onnx.NodeProto], scope: Scope) -> None:
        """Add the layers that nodes stand for."""
        protos = map(scope.resolved, nodes) if scope.depth else nodes[:]
        ordered = in_running_order(list(map(OnnxNode, protos)), scope.tensors)
        # All are named first, so that no layer of a subgraph takes the name of a later one.
        own_names = _own_names(ordered)
        names = self._claim_names(own_names, scope)
        for node, own, name in zip(ordered, own_names, names, strict=True):
            try:
                self._add_node(node, name, own, scope)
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

    def _claim_names(self, own_names: list[str], scope: Scope) -> list[str]:
        free = set(own_names) - self._layer_names
        if not scope.keeps_names or len(free) < len(own_names):
            return [self.claim_name(own, scope) for own in own_names]
        self._layer_names |= free
        return own_names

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

    def _add_node(self, node: OnnxNode, name: str, own: str, scope: Scope) -> None:
        tensors, op = scope.tensors, node.op
        inputs = tuple([tensors[source] if source else None for source in node.reads])
        outputs = made = node.outputs
        if scope.path or not outputs or "" in outputs:
            outputs, made = list(filter(None, outputs)) or [own], _full_names(outputs, own, scope)
        for output in outputs:
            if output in tensors and output:
                raise ModelError(f"The tensor '{output}' is made twice. Export the model again.")
        if op == "Constant":
            known, output = self._constants[scope.site], outputs[0]
            if output not in known:
                known[output] = literal_of(scope.full_name(output), node.attributes)
            (tensors[output],) = self._assembler.add_constant(name, known[output])
            return
        may_hold_nodes = not node.is_plain or self._has_functions
        if may_hold_nodes and self._inline(node, Use(name, own, node.proto, inputs, scope)):
            return
        results = self._add_layer(node, name, inputs, made)
        if len(results) == len(outputs) == 1:
            tensors[outputs[0]] = results[0]
        else:
            tensors.update(zip(outputs, results, strict=True))

    def _inline(self, node: OnnxNode, use: Use) -> bool:
        """Add the nodes that this one stands for, if it is a call, a branch or a loop."""
        if (results := self._control_flow.inline(node.op, use, bool(node.bodies))) is None:
            return False
        if len(results) < len(node.outputs):
            raise MalformedLayerError(
                f"it has {len(node.outputs)} outputs, and its body gives {len(results)}"
            )
        use.scope.tensors.update((name, results[i]) for i, name in enumerate(node.outputs) if name)
        return True

    def _add_layer(
        self, node: OnnxNode, name: str, inputs: _Inputs, made: Sequence[str | None]
    ) -> tuple[Tensor, ...]:
        op, attrs = node.op, attributes_of(node.attributes) if node.attributes else {}
        if op in _ADAPTED:
            op, attrs, inputs = self._adapted(node, attrs, inputs)
        is_uncertain = self._foreign.propagate_uncertainty(inputs, made)
        source = self._foreign.source_for(node.proto)
        module = _module_noted(notes) if (notes := node.proto.metadata_props) else ""
        outputs = self._assembler.add_layer(
            name, op, inputs, made, attrs, source, is_uncertain, module
        )
        cap = inputs[2] if op == "NonMaxSuppression" and len(inputs) > 2 else None
        if cap is not None and cap.value is not None and outputs[0].elements:
            self._foreign.note_cap(name, op, outputs[0])
        return outputs

    def _adapted(
        self, node: OnnxNode, attrs: Mapping[str, Any], inputs: _Inputs
    ) -> tuple[str, Mapping[str, Any], _Inputs]:
        """One of the `_ADAPTED` as the table of operators reads it, which is as in opset 17."""
        op, changes = node.op, dict[str, Any]()
        if op == "CastLike" and len(inputs) == 2:
            given, like = inputs
            if given and like and given.value is not None:  # a constant, whatever the other holds
                return "Cast", {"to": like.dtype}, (given,)
        elif op == "Cast":
            to = attrs["to"]
            code = onnx.TensorProto.DataType.Value(to) if type(to) is str else to
            changes["to"] = dtype_name(code)
        elif op == FLEX_ATTENTION:
            changes[MODIFIERS] = sum(len(body.node) for body in node.bodies.values())
        elif op == "DFT" and self._opsets.version() >= 20 and not any(inputs[2:]):
            changes["axis"] = -2
        elif op in _FLATTENED_UNTIL_13 and self._opsets.version() < 13:
            # It works on all axes from that one on, whose elements are neighbours.
            shape = inputs[0].shape if inputs and inputs[0] else ()
            if prod(shape[attrs.get("axis", 1) :][1:]) > 1:
                changes["axis"] = -1
        return op, {**attrs, **changes} if changes else attrs, inputs


def _own_names(nodes: Sequence[OnnxNode]) -> list[str]:
    """A node that has no name of its own takes that of its first output."""
    names = [node.name for node in nodes]
    check_text(*names, *[output for node in nodes for output in node.outputs])
    unusual = [node.proto for node in nodes if not node.is_plain]
    check_text(*[text for proto in unusual for text in (proto.op_type, proto.domain)])
    if all(names) and len(set(names)) == len(names):
        return names
    unique = {name for name, count in Counter(names).items() if name and count == 1}
    return [node.name if node.name in unique else _made_up_name(node, unique) for node in nodes]


def _made_up_name(node: OnnxNode, taken: set[str]) -> str:
    name = str(next(filter(None, node.outputs), node.op_type))
    while name in taken:
        name += "'"
    return name


def _full_names(outputs: Sequence[str], own: str, scope: Scope) -> list[Any]:
    """As the assembler takes a node's outputs: None for one that is left out before the last."""
    made = [scope.full_name(x) if x else None for x in (outputs if any(outputs) else [own])]
    while len(made) > 1 and made[-1] is None:
        made.pop()
    return made


def _module_noted(notes: Sequence[onnx.StringStringEntryProto]) -> str:
    """PyTorch's dynamo exporter lists the modules around a node, and then the node itself."""
    for entry in notes[:]:
        if entry.key == "pkg.torch.onnx.name_scopes" and isinstance(entry.value, str):
            return "".join(entry.value.split("'")[1::2][-2:-1])
    return ""
