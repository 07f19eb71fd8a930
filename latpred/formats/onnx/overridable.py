"""Weights that an ONNX model also lists as inputs, so that a caller may replace them."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from latpred.graph.operators import operator_of
from latpred.graph.structure import Graph, Layer, Tensor

if TYPE_CHECKING:
    from onnx import ModelProto

    from latpred.formats.onnx.scope import Scope

_FIRST_IR_VERSION = 4  # before it every weight had to be an input, which meant nothing
_SETTINGS = ("int64", "bool")  # shapes, axes and flags, which cost nothing either way


@dataclass(frozen=True, eq=False, repr=False)
class OverridableGraph(Graph):
    """As a runtime sees it that takes those weights for constants."""

    overridable: tuple[Tensor, ...] = ()

    def with_constant_weights(self) -> Graph:
        """As its stages are written, for any runtime."""
        note = (
            "Stage files do not list their weights as inputs, as this model does, so on ONNX "
            "Runtime they can be far faster than the file itself."
        )
        return replace(Graph(**_fields_of(self)), assumptions=(*self.assumptions, note))

    def with_weights_as_inputs(self) -> Graph:
        """As ONNX Runtime sees it: nothing that reads them is folded, fused or packed."""
        varying = {x: replace(x, constant=False) for x in self.overridable}
        inputs = (*self.inputs, *varying.values())

        def rewired(layer: Layer) -> Layer:
            reads = tuple(x and varying.get(x, x) for x in layer.inputs)
            outputs = tuple(varying.get(x, x) for x in layer.outputs)
            return replace(layer, inputs=reads, outputs=outputs)

        folded, running = [], []
        for layer in self.folded:
            if operator_of(layer.op).reads_values and not varying.keys().isdisjoint(layer.inputs):
                varying |= {x: replace(x, constant=False) for x in layer.outputs}
                running.append(rewired(layer))
            else:
                folded.append(layer)
        caution = (
            f"Remove the weights from the model's inputs, where {len(self.overridable)} are "
            "listed: ONNX Runtime does not fold, fuse or pack such weights, which can make it ten "
            "times slower. Export with keep_initializers_as_inputs=False, or run `python -m "
            "onnxruntime.tools.remove_initializer_from_input --input IN.onnx --output OUT.onnx`."
        )
        return replace(
            Graph(**_fields_of(self)),
            inputs=inputs,
            outputs=tuple(varying.get(x, x) for x in self.outputs),
            layers=(*running, *map(rewired, self.layers)),
            folded=tuple(folded),
            cautions=(caution, *self.cautions),
        )


def marking_overridable(graph: Graph, model: "ModelProto", scope: "Scope") -> Graph:
    """The graph, which knows such weights if it has any."""
    if model.ir_version < _FIRST_IR_VERSION or len(model.graph.input) == len(graph.inputs):
        return graph
    listed = {scope.tensors[x.name] for x in model.graph.input}.difference(graph.inputs)
    read = (x for layer in (*graph.folded, *graph.layers) for x in layer.weights)
    weights = tuple(dict.fromkeys(x for x in read if x in listed and x.dtype not in _SETTINGS))
    return OverridableGraph(**_fields_of(graph), overridable=weights) if weights else graph


def _fields_of(graph: Graph) -> dict[str, Any]:
    return {x.name: getattr(graph, x.name) for x in fields(Graph)}
