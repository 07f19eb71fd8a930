"""Takes the operators that ONNX Runtime's optimiser saved back to those that they came from.

The runtime runs both with the same kernels, so the fusion rules and the predictors of the plain
operators hold for them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from latpred.graph.operators import OPERATORS, contrib_shapes
from latpred.graph.structure import Graph, Layer, Shape, Tensor
from latpred.lowering.rewriting import Rewriter, without

_OWN_ATTRIBUTES = (
    *("activation", "activation_params", "activation_alpha", "activation_beta"),
    *("activation_gamma", "channels_last"),
)


def unfused(graph: Graph) -> Graph:
    """Each of the old layers is among the `stands_for` of one new layer, or else is folded."""
    if _PLAIN_FORMS.keys().isdisjoint([layer.op for layer in graph.layers]):
        return graph
    out = _Unfuser(graph)
    for layer in graph.layers:
        _PLAIN_FORMS.get(layer.op, Rewriter.keep)(out, layer)
    return out.finish()


class _Unfuser(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.in_nchw: dict[Tensor, Tensor] = {}

    def start(self, layer: Layer, op: str, *inputs: Tensor | None, **attrs: Any) -> Tensor:
        """Add the layer that does this one's main work."""
        result = self.insert(op, *inputs, **attrs)
        self.name_last_after(layer)
        return result

    def end(self, layer: Layer) -> None:
        """The layer that was just added gives this one's outputs."""
        self.layers[-1] = replace(self.layers[-1], outputs=layer.outputs)

    def viewed(self, tensor: Tensor, shape: Shape) -> Tensor:
        """Stands for a transposition that a kernel makes as it reads, at no cost."""
        if tensor.shape == shape:
            return tensor
        if tensor.constant:
            return self.weight(shape, None, tensor.dtype)
        return self.insert("Reshape", tensor, self.constant(shape, "int64"), allowzero=1)


def _renamed(out: _Unfuser, layer: Layer, op: str) -> None:
    out.become(layer, op, *layer.inputs, **layer.attrs)


def _activated(out: _Unfuser, layer: Layer, op: str) -> None:
    """A convolution or a matrix product, perhaps a sum, and perhaps an activation."""
    activation, (data, weight) = layer.attrs.get("activation"), map(layer.input, (0, 1))
    is_padded = op == "Conv" and data.shape[1] != weight.shape[1] * layer.attrs.get("group", 1)
    if is_padded and layer.attrs.get("group", 1) == 1:
        weight = out.viewed(weight, (weight.shape[0], data.shape[1], *weight.shape[2:]))
    elif is_padded:
        data = _with_channels(out, data, weight.shape[1] * layer.attrs["group"])
    attrs = without(layer.attrs, *_OWN_ATTRIBUTES)
    result = out.start(layer, op, data, weight, *layer.inputs[2:3], **attrs)
    if residual := layer.optional(3):
        result = out.insert("Add", result, _with_channels(out, residual, result.shape[1]))
    if activation:
        out.make(activation, [result], layer.outputs, {})
    out.end(layer)


def _product(out: _Unfuser, layer: Layer) -> None:
    left, right = contrib_shapes.operands(layer)
    out.become(layer, "MatMul", out.viewed(layer.input(), left), out.viewed(layer.input(1), right))


def _swish(out: _Unfuser, layer: Layer) -> None:
    out.become(layer, "Mul", layer.input(), out.insert("Sigmoid", layer.input()))


def _dynamic_product(out: _Unfuser, layer: Layer) -> None:
    if not layer.input(1).constant:
        return out.keep(layer)
    return out.become(layer, "MatMul", *layer.inputs[:2], *filter(None, [layer.optional(4)]))


def _scaled_product(out: _Unfuser, layer: Layer) -> None:
    quantiser = out.graph.producers.get(layer.input())
    if not quantiser or quantiser.op != "DynamicQuantizeLinear" or not layer.input(1).constant:
        return out.keep(layer)
    scales = out.insert("Mul", layer.input(2), layer.input(3))
    sums = out.start(layer, "MatMulInteger", *layer.inputs[:2], *layer.inputs[4:6])
    result = out.insert("Mul", out.insert("Cast", sums, to=layer.output.dtype), scales)
    if bias := layer.optional(6):
        out.insert("Add", result, bias)
    return out.end(layer)


def _upsampled(out: _Unfuser, layer: Layer) -> None:
    scales = out.constant(layer.attrs["scales"])
    out.become(layer, "Resize", layer.input(), None, scales, **without(layer.attrs, "scales"))


def _with_channels(out: _Unfuser, image: Tensor, channels: int) -> Tensor:
    """Blocks of channels are padded."""
    rank, extra = len(image.shape), channels - image.shape[1]
    if extra > 0:
        pads = [extra * (index == rank + 1) for index in range(2 * rank)]
        return out.insert("Pad", image, out.constant(pads, "int64"))
    bounds = (out.constant([bound], "int64") for bound in (0, channels, 1))
    return out.insert("Slice", image, *bounds) if extra else image


def _reordered(out: _Unfuser, layer: Layer, to_blocked: bool) -> None:
    """The rules of layouts put the conversion back."""
    result, turns = layer.input(), layer.attrs.get("channels_last")
    if turns and to_blocked:
        result = out.viewed(result, contrib_shapes.channels_first(result.shape))
    result = _with_channels(out, result, layer.output.shape[-1 if turns and not to_blocked else 1])
    if turns and not to_blocked:
        result = out.insert("Transpose", result, perm=[0, *range(2, len(result.shape)), 1])
    if result is layer.input():
        return out.bypass(layer)
    out.name_last_after(layer)
    return out.end(layer)


def _from_nhwc(out: _Unfuser, layer: Layer, op: str) -> None:
    """The runtime gives quantised layers this layout anyway."""
    if not _is_nhwc(layer):
        return _renamed(out, layer, op)
    data = layer.input()
    data = out.in_nchw.get(data) or out.viewed(data, contrib_shapes.channels_first(data.shape))
    result = out.start(layer, op, data, *layer.inputs[1:], **without(layer.attrs, "channels_last"))
    out.in_nchw[layer.output] = result
    if layer.output in out.graph.outputs or not all(
        map(_is_nhwc, out.graph.consumers[layer.output])
    ):
        out.make("Reshape", [result, out.constant(layer.output.shape, "int64")], layer.outputs, {})
    return None


def _is_nhwc(layer: Layer) -> bool:
    return layer.op in _NHWC and (layer.channels_last or layer.op == "com.microsoft:NhwcMaxPool")


_NHWC = {
    "com.microsoft:QLinearConv": "QLinearConv",
    "com.microsoft:NhwcMaxPool": "MaxPool",
    **{
        op: op
        for op in ("com.microsoft:QLinearAveragePool", "com.microsoft:QLinearGlobalAveragePool")
    },
}
_PLAIN_FORMS: dict[str, Callable[[_Unfuser, Layer], None]] = {
    "com.microsoft:FusedConv": partial(_activated, op="Conv"),
    "com.microsoft:FusedGemm": partial(_activated, op="Gemm"),
    "com.microsoft:FusedMatMul": _product,
    "com.microsoft:TransposeMatMul": _product,
    "com.microsoft:QuickGelu": _swish,
    "com.microsoft:DynamicQuantizeMatMul": _dynamic_product,
    "com.microsoft:MatMulIntegerToFloat": _scaled_product,
    "com.microsoft:Gelu": partial(_renamed, op="Gelu"),
    "com.microsoft:QuantizeLinear": partial(_renamed, op="QuantizeLinear"),
    "com.microsoft:DequantizeLinear": partial(_renamed, op="DequantizeLinear"),
    **{own: partial(_from_nhwc, op=op) for own, op in _NHWC.items()},
    **{
        own: partial(_renamed, op=own.partition(":")[2])
        for own in OPERATORS
        if own.startswith("com.microsoft.nchwc:") and own.endswith("Pool")
    },
    "com.microsoft.nchwc:Conv": partial(_activated, op="Conv"),
    "com.microsoft.nchwc:Upsample": _upsampled,
    "com.microsoft.nchwc:ReorderInput": partial(_reordered, to_blocked=True),
    "com.microsoft.nchwc:ReorderOutput": partial(_reordered, to_blocked=False),
}
