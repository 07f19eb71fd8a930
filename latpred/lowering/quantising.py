"""Gives a float graph the integer layers that a quantiser would. It has shapes, and no values."""

from collections.abc import Collection
from dataclasses import replace

from latpred.graph.operators import operator_of
from latpred.graph.structure import Dialect, Graph, Layer, Tensor
from latpred.graph.traits import Quantised
from latpred.lowering.rewriting import Rewriter, only_reader, origins_of

_LEAST_DYNAMIC_WEIGHTS = 1024  # as in LiteRT's converter


def quantised(graph: Graph, dtype: str, chosen: Collection[Layer] | None = None) -> Graph:
    """Inputs and outputs stay float. Without `chosen` layers, it takes all that it can."""
    return _Quantiser(graph, dtype).run(chosen)


def with_dynamic_weights(graph: Graph, convolutions: bool = True) -> Graph:
    """Only the weights of convolutions and matrix products become integers."""

    def changed(layer: Layer) -> Layer:
        operator = operator_of(layer.op)
        is_product = operator.affine and (
            not operator.windowed or (convolutions and layer.op == "Conv")
        )
        if not is_product or layer.activations != layer.inputs[:1]:
            return layer
        if layer.input(1).elements < _LEAST_DYNAMIC_WEIGHTS:
            return layer
        weight = replace(layer.input(1), dtype="int8", value=None)
        return replace(layer, inputs=(layer.input(), weight, *layer.inputs[2:]))

    return replace(graph, layers=tuple(map(changed, graph.layers)))


class _Quantiser:
    def __init__(self, graph: Graph, dtype: str) -> None:
        self._graph, self._dtype, self._out = graph, dtype, Rewriter(graph, graph.dialect)
        self._integers: dict[Tensor, Tensor] = {}
        self._only_integer: set[Tensor] = set()

    def run(self, chosen: Collection[Layer] | None) -> Graph:
        clamps: set[Layer] = set()
        for layer in self._graph.layers:
            if layer in clamps:
                continue
            if not (self._suits(layer) if chosen is None else layer in chosen):
                self._provide_floats(layer.activations)
                self._out.keep(layer)
                continue
            follower = only_reader(self._graph, layer.output) if len(layer.outputs) == 1 else None
            if chosen is None and follower and operator_of(follower.op).clamps:
                clamps.add(follower)  # the range of the integers does its work
                origins = origins_of((layer, follower))
                layer = replace(layer, outputs=follower.outputs, origins=origins)
            inputs = tuple(t and self._operand(layer, i, t) for i, t in enumerate(layer.inputs))
            outputs = tuple(map(self._result, layer.outputs))
            self._out.keep(replace(layer, inputs=inputs, outputs=outputs))
        self._provide_floats(self._graph.outputs)
        return self._out.finish()

    def _suits(self, layer: Layer) -> bool:
        if any(tensor.dtype != "float32" for tensor in layer.activations):
            return False
        is_litert = self._graph.dialect is Dialect.LITERT
        if is_litert and self._dtype == "uint8" and _needs_signs(layer):
            return False
        when = operator_of(layer.op).quantised
        follows = when is Quantised.AFTER_INTEGERS or (
            is_litert and when is Quantised.AFTER_INTEGERS_IN_LITERT
        )
        given = not self._only_integer.isdisjoint(layer.activations)
        return when is Quantised.ALWAYS or (follows and given)

    def _operand(self, layer: Layer, index: int, tensor: Tensor) -> Tensor:
        if not tensor.constant:
            if tensor not in self._integers:
                made = self._out.insert("QuantizeLinear", tensor, to=self._dtype)
                self._integers[tensor] = made
            return self._integers[tensor]
        operator = operator_of(layer.op)
        if operator.affine and index:
            weight_type = self._dtype if self._graph.dialect is Dialect.LITERT else "int8"
            return self._out.weight(tensor.shape, None, weight_type if index == 1 else "int32")
        if operator.affine or operator.quantises_constants:
            return self._out.weight(tensor.shape, None, self._dtype)
        return tensor

    def _result(self, tensor: Tensor) -> Tensor:
        if tensor.dtype != "float32":
            return tensor
        self._only_integer.add(tensor)
        self._integers[tensor] = Tensor(self._out.fresh_name(), tensor.shape, self._dtype)
        return self._integers[tensor]

    def _provide_floats(self, tensors: tuple[Tensor, ...]) -> None:
        for tensor in filter(self._only_integer.__contains__, tensors):
            self._only_integer.remove(tensor)
            self._out.make("DequantizeLinear", [self._integers[tensor]], [tensor], {})


def _needs_signs(layer: Layer) -> bool:
    """LiteRT's older, unsigned scheme lacks these."""
    grouped = layer.op == "Conv" and layer.attrs.get("group", 1) > 1 < layer.input(1).shape[1]
    return grouped or (layer.op == "MatMul" and not layer.input(1).constant)
