"""Merges scales, shifts and simple activations into the layer before them, and takes them out."""

from dataclasses import replace

import numpy as np

from latpred.graph.operators import operator_of
from latpred.graph.precision import EIGHT_BIT
from latpred.graph.structure import Array, Graph, Layer, Tensor
from latpred.lowering.rewriting import (
    Rewriter,
    only_reader,
    origins_of,
    rewired,
    scalar_of,
    without,
)


def merge_followers(graph: Graph) -> Graph:
    """The graph with scales, shifts and clamps fused into the layer before them."""
    out, absorbed = Rewriter(graph), set[Layer]()
    for layer in graph.layers:
        if layer in absorbed:
            continue
        while (follower := only_reader(graph, layer.output)) and (
            merged := _merged(out, layer, follower)
        ):
            absorbed.add(follower)
            merged.outputs, merged.origins = follower.outputs, origins_of((layer, follower))
            layer = merged
        out.keep(layer)
    return out.finish() if absorbed else graph


def _merged(out: Rewriter, layer: Layer, follower: Layer) -> Layer | None:
    """A new layer that does the work of both, but still has the outputs of the first."""
    operator = operator_of(layer.op)
    if not operator.takes_activation or "activation" in layer.attrs:
        return None
    if operator.affine and not _has_fixed_weights(layer):
        return None
    if follower.op == "Relu" or (follower.op == "Clip" and scalar_of(follower.optional(2)) == 6):
        return rewired(layer, layer.inputs, {**layer.attrs, "activation": follower.op})
    is_float = operator.affine and layer.input(1).dtype not in EIGHT_BIT
    if is_float and follower.op in ("Add", "Mul") and _is_per_feature(layer, follower):
        return _folded(out, layer, follower.op, follower.weights[0].value)
    return None


def _has_fixed_weights(layer: Layer) -> bool:
    matrix = layer.op == "Conv" or len(layer.input(1).shape) == 2
    scaled = (layer.attrs.get("alpha", 1), layer.attrs.get("beta", 1)) != (1, 1)
    return matrix and not scaled and layer.activations == layer.inputs[:1]


def _is_per_feature(layer: Layer, follower: Layer) -> bool:
    if not follower.weights or follower.output.shape != layer.output.shape:
        return False
    constant, shape, bias = follower.weights[0], layer.output.shape, layer.optional(2)
    axis = 1 if layer.op == "Conv" else -1
    aligned = (1,) * (len(shape) - len(constant.shape)) + constant.shape
    return aligned[axis] == constant.elements and (bias is None or bias.elements == shape[axis])


def _folded(out: Rewriter, layer: Layer, op: str, operand: Array | None) -> Layer:
    """Values are carried along where they are known. Only the shapes matter for time."""
    weight, bias = layer.input(1), layer.optional(2)
    features = layer.output.shape[1 if layer.op == "Conv" else -1]
    old_bias = np.zeros(features) if bias is None else bias.value
    new_weight = new_bias = None
    if operand is not None and old_bias is not None:
        new_bias = (np.add if op == "Add" else np.multiply)(old_bias.ravel(), operand.ravel())
    if op == "Mul":
        if operand is not None and weight.value is not None:
            features_first = layer.op == "Conv" or layer.attrs.get("transB")
            factors = operand.ravel()
            new_weight = (weight.value.T * factors).T if features_first else weight.value * factors
        weight = out.weight(weight.shape, new_weight)
    return rewired(layer, (layer.input(), weight, out.weight((features,), new_bias)))


def separate_followers(graph: Graph) -> Graph:
    """ONNX has no fused activation, no Gemm that flattens, no MatMul bias, and at 17 no Gelu."""
    out = Rewriter(graph)
    for layer in graph.layers:
        steps: list[tuple[str, tuple[Tensor | None, ...]]] = []
        if layer.op == "Gemm":
            shape = (layer.output.shape[0], layer.input().elements // layer.output.shape[0])
            if layer.input().shape != shape:
                rows = out.insert("Reshape", layer.input(), out.constant(shape, "int64"))
                layer = replace(layer, inputs=(rows, *layer.inputs[1:]))
        if layer.op == "MatMul" and layer.optional(2):
            steps.append(("Add", layer.inputs[2:]))
            layer = replace(layer, inputs=layer.inputs[:2])
        if layer.op in ("ArgMax", "ArgMin") and layer.output.dtype != "int64":
            wide = out.insert(layer.op, *layer.inputs, **layer.attrs)
            out.name_last_after(layer)
            out.make("Cast", [wide], layer.outputs, {"to": layer.output.dtype})
            continue
        if layer.op == "LSTM":
            layer = _with_states(out, layer)
        # The range of an integer result does the work of its activation.
        if (activation := layer.attrs.get("activation")) and layer.output.dtype not in EIGHT_BIT:
            bounds = (out.constant(0), out.constant(6)) if activation == "Clip" else ()
            steps.append((activation, bounds))
        if layer.op == "Gelu":
            steps += [("Erf", ()), ("Add", (out.constant(1),)), ("Mul", layer.inputs)]
            steps.append(("Mul", (out.constant(0.5),)))
            layer = replace(layer, op="Div", inputs=(layer.input(), out.constant(2**0.5)))
        layer = replace(layer, attrs=without(layer.attrs, "activation"))
        results = layer.outputs
        for op, operands in steps:
            between = replace(results[0], name=out.fresh_name())
            out.keep(replace(layer, outputs=(between,)))
            layer = Layer(out.fresh_name(), op, (between, *operands), results, {}, ())
        out.keep(layer)
    return out.finish()


def _with_states(out: Rewriter, layer: Layer) -> Layer:
    """Adds ONNX's LSTM, and returns the layer that gives its result LiteRT's shape."""
    x, order = layer.input(), [0, 1, 2] if layer.attrs.get("time_major") else [1, 0, 2]
    x = out.insert("Transpose", x, perm=order) if order[0] else x
    (steps, batch, _), hidden = x.shape, layer.output.shape[2]
    shapes = (steps, 1, batch, hidden), (1, batch, hidden), (1, batch, hidden)
    results = tuple(Tensor(out.fresh_name(), shape) for shape in shapes)
    out.make("LSTM", (x, layer.input(1), layer.input(2)), results, {"hidden_size": hidden})
    out.name_last_after(layer)
    y = out.insert("Reshape", results[0], out.constant((steps, batch, hidden), "int64"))
    return Layer(out.fresh_name(), "Transpose", (y,), layer.outputs, {"perm": order}, ())
