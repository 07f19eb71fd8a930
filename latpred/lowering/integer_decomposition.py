"""Decomposes integer layers as ONNX Runtime's quantiser does. The scales are made up."""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from latpred.graph.operators import operator_of
from latpred.graph.precision import DYNAMIC, EIGHT_BIT, precision_of
from latpred.graph.structure import Graph, Layer, Tensor
from latpred.lowering.rewriting import Rewriter, without

_SCALE, _WEIGHT_SCALE = 2**-5, 2**-10
_ZERO_POINTS = {"int8": 3, "uint8": 131}


def decompose_integers(
    graph: Graph, odd_biases: Container[str] = (), by_channel: bool = True
) -> Graph:
    """The graph with QuantizeLinear and DequantizeLinear around each integer layer."""
    if not any(precision_of(x) or x.op == "QuantizeLinear" for x in graph.layers):
        return graph
    return _Decomposer(graph, odd_biases, by_channel).run()


class _Decomposer:
    def __init__(self, graph: Graph, odd_biases: Container[str], by_channel: bool) -> None:
        self._out, self._odd_biases, self._by_channel = Rewriter(graph), odd_biases, by_channel
        self._floats: dict[Tensor, Tensor] = {}
        self._dynamic: dict[Tensor, list[Tensor]] = {}

    def run(self) -> Graph:
        for layer in self._out.graph.layers:
            if layer.op == "DequantizeLinear":
                self._out.become(layer, layer.op, layer.input(), *self._grid(layer.input()))
            elif layer.op == "QuantizeLinear":
                self._out.become(
                    layer, layer.op, self._real(layer.input()), *self._grid(layer.output)
                )
            elif precision_of(layer) == DYNAMIC:
                self._dynamic_product(layer)
            elif precision_of(layer):
                self._between_conversions(layer)
            else:
                self._out.keep(layer)
        return self._out.finish()

    def _grid(self, integers: Tensor) -> tuple[Tensor, Tensor]:
        zero_point = _ZERO_POINTS.get(integers.dtype, 0)
        return self._out.constant(_SCALE), self._out.constant(zero_point, integers.dtype)

    def _real(self, tensor: Tensor) -> Tensor:
        if tensor.dtype in EIGHT_BIT and tensor not in self._floats:
            self._floats[tensor] = self._out.insert("DequantizeLinear", tensor, *self._grid(tensor))
        return self._floats.get(tensor, tensor)

    def _operand(self, layer: Layer, index: int, tensor: Tensor) -> Tensor:
        out, is_affine = self._out, operator_of(layer.op).affine
        is_bias = tensor.dtype == "int32" and (is_affine or layer.op == "Add")
        if not tensor.constant:
            return self._real(tensor)
        if tensor.dtype not in EIGHT_BIT and not is_bias:
            return tensor
        grid, attrs = self._grid(tensor), {}
        if is_affine and index:
            bias_factor = _SCALE * (2 if layer.name in self._odd_biases else 1)
            scale = _WEIGHT_SCALE * (bias_factor if is_bias else 1)
            by_rows = layer.op == "Conv" or layer.attrs.get("transB")
            shape = tensor.shape[:1] if self._by_channel and by_rows else ()
            zeros = np.full(shape, 128 * (tensor.dtype == "uint8"))
            grid = out.constant(np.full(shape, scale)), out.constant(zeros, tensor.dtype)
            attrs = {"axis": 0} if shape else {}
        real = out.weight(tensor.shape, None)
        out.fold("DequantizeLinear", (tensor, *grid), real, **attrs)
        return real

    def _between_conversions(self, layer: Layer) -> None:
        inputs = tuple(t and self._operand(layer, i, t) for i, t in enumerate(layer.inputs))
        floats = {
            tensor: Tensor(self._out.fresh_name(), tensor.shape)
            for tensor in layer.outputs
            if tensor.dtype in EIGHT_BIT
        }
        outputs = tuple(floats.get(tensor, tensor) for tensor in layer.outputs)
        self._out.keep(replace(layer, inputs=inputs, outputs=outputs))
        for integers, real in floats.items():
            self._out.make("QuantizeLinear", (real, *self._grid(integers)), [integers], {})

    def _dynamic_product(self, layer: Layer) -> None:
        out, x, weight, bias = self._out, layer.input(), layer.input(1), layer.optional(2)
        if x not in self._dynamic:
            parts = (x.shape, "uint8"), ((), "float32"), ((), "uint8")
            self._dynamic[x] = [Tensor(out.fresh_name(), *part) for part in parts]
            out.make("DynamicQuantizeLinear", [x], self._dynamic[x], {})
        integers, scale, zero_point = self._dynamic[x]
        scales = out.insert("Mul", scale, out.constant(_WEIGHT_SCALE))
        if layer.attrs.get("transB"):
            weight = out.weight(weight.shape[::-1], None, weight.dtype)
        op = "ConvInteger" if layer.op == "Conv" else "MatMulInteger"
        attrs = without(layer.attrs, "transB", "transA", "alpha", "beta")
        sums = out.insert(op, integers, weight, zero_point, out.constant(0, weight.dtype), **attrs)
        out.name_last_after(layer)
        real = out.insert("Cast", sums, to="float32")
        if bias is None:
            return out.make("Mul", (real, scales), layer.outputs, {})
        trailing = (1,) * (len(x.shape) - 2) if layer.op == "Conv" else ()
        shift = out.weight((bias.elements, *trailing), None)
        return out.make("Add", (out.insert("Mul", real, scales), shift), layer.outputs, {})
