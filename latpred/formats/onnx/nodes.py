"""Turns ONNX nodes into layers."""

import weakref
from collections import Counter
from collections.abc import Sequence

import onnx

from latpred.errors import ModelError
from latpred.formats.onnx.control_flow import ControlFlow, Use
from latpred.formats.onnx.inference import ForeignShapes, dtype_name
from latpred.formats.onnx.order import OnnxNode, in_running_order
from latpred.formats.onnx.scope import Scope
from latpred.formats.onnx.values import attribute_of, check_text, constant_of, literal_of
from latpred.graph.assembler import Assembler, check_shape
from latpred.graph.structure import Tensor

_RENAMED = {"Upsample": "Resize"}


class NodeReader:
    def __init__(self, model: onnx.ModelProto, assembler: Assembler) -> None:
        """Start on one model."""
        self._assembler = assembler
        self._foreign = ForeignShapes(model, assembler.warnings)
        # A cycle would keep the whole model alive until the next full garbage collection.
        self._control_flow = ControlFlow(model, assembler, weakref.proxy(self))
        self._layer_names: set[str] = set()
        self._constants: dict[tuple[str, str], Tensor] = {}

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
            self._add_node(node, Use(name, own, node.proto, inputs, scope))

    def claim_name(self, own: str, scope: Scope) -> str:
        """Reserve a layer name that is unique in the model."""
        name = own if scope.keeps_names and own not in self._layer_names else scope.full_name(own)
        while name in self._layer_names:
            name += "'"
        self._layer_names.add(name)
        return name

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
            tensors.update((name, results[i]) for i, name in enumerate(node.outputs) if name)
        else:
            tensors.update(zip(outputs, self._add_layer(op, node, use, outputs), strict=True))

    def _add_layer(
        self, op: str, node: OnnxNode, use: Use, outputs: list[str]
    ) -> tuple[Tensor, ...]:
        attrs = {a.name: attribute_of(a) for a in node.attributes}
        if op == "Cast":
            attrs["to"] = dtype_name(attrs["to"])
        made = list(map(use.scope.full_name, outputs))
        is_uncertain = self._foreign.propagate_uncertainty(use.inputs, made)
        source = self._foreign.source_for(use.node)
        return self._assembler.add_layer(
            use.name, op, use.inputs, made, attrs, source, is_uncertain
        )


def _own_name(node: OnnxNode, unique: set[str]) -> str:
    check_text(node.name, node.op_type, node.domain, *node.outputs)
    if node.name in unique:
        return str(node.name)
    name = str(next(filter(None, node.outputs), node.op_type))
    while name in unique:
        name += "'"
    return name


def _operator_of(node: OnnxNode) -> str:
    if node.domain in ("", "ai.onnx"):
        return str(_RENAMED.get(node.op_type, node.op_type))
    return f"{node.domain}:{node.op_type}"
