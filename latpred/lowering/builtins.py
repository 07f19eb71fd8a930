"""Decomposes ONNX's operators into those that LiteRT has. Any other layer stays as it is."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from math import inf, isclose

import numpy as np

from latpred.graph import parameters as read
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS
from latpred.graph.operators import kind_of, operator_of
from latpred.graph.structure import Graph, Layer, Shape, Tensor
from latpred.graph.traits import Category
from latpred.lowering import einsum, formulas, indexing, resampling, spectra
from latpred.lowering.rewriting import Rewriter, without

NO_OPS = (
    *("Identity", "Dropout", "Cast.same", "Slice.whole"),
    *("Add.neutral", "Mul.neutral", "Div.neutral"),
)
_LOWEST = float(np.finfo(np.float32).min)


def with_builtin_operators(graph: Graph) -> Graph:
    """The graph in LiteRT's operators, still in ONNX's layout."""
    out, exposed = Rewriter(graph), set(graph.outputs)
    for layer in graph.layers:
        kind = kind_of(layer)
        others = () if layer.op == "TopK" else layer.outputs[1:]
        if others and any(graph.consumers[tensor] or tensor in exposed for tensor in others):
            out.keep(layer)
        elif kind in NO_OPS and layer.output not in exposed:
            out.bypass(layer)
        else:
            count = len(out.layers)
            try:
                _decomposition(kind, layer.op)(out, layer)
            except (read.UnknownShapeError, *MALFORMED_MODEL_ERRORS):
                del out.layers[count:]
                out.keep(layer)
    return out.finish()


def _reshape(out: Rewriter, layer: Layer) -> None:
    out.become(layer, "Reshape", layer.input(), out.constant(layer.output.shape, "int64"))


def _global_pool(out: Rewriter, layer: Layer) -> None:
    op = "ReduceMean" if layer.op == "GlobalAveragePool" else "ReduceMax"
    out.become(layer, op, layer.input(), axes=list(range(2, len(layer.input().shape))))


def _in_pairs(out: Rewriter, layer: Layer) -> None:
    op = "Add" if layer.op == "Sum" else layer.op
    if len(layer.inputs) == 1:
        return _reshape(out, layer)
    total = layer.input()
    for term in layer.inputs[1:-1]:
        total = out.insert(op, total, term)
    return out.become(layer, op, total, layer.inputs[-1])


def _position(out: Rewriter, layer: Layer) -> None:
    """LiteRT's ArgMax and ArgMin drop their axis."""
    if not layer.attrs.get("keepdims", 1):
        return out.keep(layer)
    found = out.insert(layer.op, layer.input(), **{**layer.attrs, "keepdims": 0})
    out.name_last_after(layer)
    return out.make(
        "Reshape", (found, out.constant(layer.output.shape, "int64")), layer.outputs, {}
    )


def _matmul(out: Rewriter, layer: Layer) -> None:
    if len(layer.input(1).shape) == 2:
        out.become(layer, "Gemm", *layer.inputs)
    else:
        out.keep(layer)


def _hard_sigmoid(out: Rewriter, layer: Layer) -> None:
    x, slope = layer.input(), 6 * layer.attrs.get("alpha", 0.2)
    x = x if isclose(slope, 1, rel_tol=1e-3) else out.insert("Mul", x, out.constant(slope))
    x = out.insert("Add", x, out.constant(6 * layer.attrs.get("beta", 0.5)))
    x = out.insert("Clip", x, out.constant(0), out.constant(6))
    out.become(layer, "Mul", x, out.constant(1 / 6))


def _clip(out: Rewriter, layer: Layer) -> None:
    (low,), (high,) = (
        read.numbers(layer, "min", 1) or [-inf],
        read.numbers(layer, "max", 2) or [inf],
    )
    if (low, high) == (0, 6):
        out.become(layer, "Clip", layer.input(), out.constant(0), out.constant(6))
    elif (low, high) == (0, inf):
        out.become(layer, "Relu", layer.input())
    else:
        raised = out.insert("Max", layer.input(), out.constant(low))
        out.become(layer, "Min", raised, out.constant(high))


def _per_channel(layer: Layer) -> Shape:
    return (layer.input().channels, *[1] * (len(layer.input().shape) - 2))


def _batch_norm(out: Rewriter, layer: Layer) -> None:
    scale, offset, mean, variance = (layer.input(index).value for index in range(1, 5))
    factor = shift = None
    if not (scale is None or offset is None or mean is None or variance is None):
        factor = scale / np.sqrt(variance + layer.attrs.get("epsilon", 1e-5))
        shift = offset - mean * factor
    scaled = out.insert("Mul", layer.input(), out.weight(_per_channel(layer), factor))
    out.become(layer, "Add", scaled, out.weight(_per_channel(layer), shift))


def _normalisation(out: Rewriter, layer: Layer) -> None:
    x, rank = layer.input(), len(layer.input().shape)
    scale, offset = layer.input(1), layer.optional(2)
    if layer.op == "InstanceNormalization":
        axes = list(range(2, rank))
        scale, offset = (out.weight(_per_channel(layer), layer.input(i).value) for i in (1, 2))
    else:
        axes = list(range(layer.attrs.get("axis", -1) % rank, rank))
    centred = out.insert("Sub", x, out.insert("ReduceMean", x, axes=axes))
    variance = out.insert("ReduceMean", out.insert("Mul", centred, centred), axes=axes)
    padded = out.insert("Add", variance, out.constant(layer.attrs.get("epsilon", 1e-5)))
    unit = out.insert("Div", centred, out.insert("Sqrt", padded))
    if offset is None:
        out.become(layer, "Mul", unit, scale)
    else:
        out.become(layer, "Add", out.insert("Mul", unit, scale), offset)


def _windowed(out: Rewriter, layer: Layer) -> None:
    """LiteRT pads either not at all or in its one way. Other padding is a layer of its own."""
    x, window = layer.input(), read.window(layer)
    before, after, is_same = _padding(window, x.shape[2:], layer.output.shape[2:])
    attrs = without(layer.attrs, "auto_pad", "ceil_mode", "count_include_pad", "pads")
    if (is_same and not layer.attrs.get("count_include_pad")) or not any(before + after):
        return out.become(layer, layer.op, *layer.inputs, **attrs, pads=list(before + after))
    filling = [out.constant(_LOWEST)] if layer.op == "MaxPool" else []
    x = out.insert("Pad", x, out.constant([0, 0, *before, 0, 0, *after], "int64"), *filling)
    if layer.op == "AveragePool":
        shares = np.outer(_share_counted(layer, 0), _share_counted(layer, 1))
        if shares.min() < 1:
            pooled = out.insert(layer.op, x, **attrs)
            return out.become(layer, "Mul", pooled, out.constant(1 / shares.clip(1e-6)))
    return out.become(layer, layer.op, x, *layer.inputs[1:], **attrs)


@lru_cache(maxsize=4096)
def _padding(window: read.Window, extent: Shape, sizes: Shape) -> tuple[Shape, Shape, bool]:
    """What the window reads before and after the input, and whether that is LiteRT's way."""
    before = window.pads[:2]
    after = tuple(
        max((count - 1) * window.strides[i] + window.span(i) - extent[i] - before[i], 0)
        for i, count in enumerate(sizes)
    )
    return before, after, before + after == window.same_pads(extent)


def _as_one_row(out: Rewriter, layer: Layer) -> None:
    """LiteRT convolves and pools only images."""
    window, rest = read.window(layer), layer.inputs[1:]

    def raised(shape: Shape) -> Shape:
        return (*shape[:2], 1, shape[2])

    x = out.insert("Reshape", layer.input(), out.constant(raised(layer.input().shape), "int64"))
    if layer.op == "Conv":
        if not layer.input(1).constant:
            raise ValueError("its weights are computed")
        rest = (out.weight(raised(layer.input(1).shape), layer.input(1).value), *rest[1:])
    sizes = {"kernel_shape": window.size, "strides": window.strides}
    sizes |= {"dilations": window.dilations} if layer.op != "AveragePool" else {}
    attrs = without(layer.attrs, "auto_pad") | {key: [1, *size] for key, size in sizes.items()}
    attrs["pads"] = [0, window.pads[0], 0, window.pads[1]]
    image = replace(layer.output, name=out.fresh_name(), shape=raised(layer.output.shape))
    _windowed(out, replace(layer, inputs=(x, *rest), outputs=(image,), attrs=attrs))
    shape = out.constant(layer.output.shape, "int64")
    out.make("Reshape", (image, shape), layer.outputs, {})


def _volume_conv(out: Rewriter, layer: Layer) -> None:
    window, weight, sizes = read.window(layer), layer.input(1), layer.output.shape[2:]
    if layer.attrs.get("group", 1) > 1 or not weight.constant:
        raise ValueError("LiteRT has no such convolution")
    x = out.insert("Transpose", layer.input(), perm=[0, 2, 3, 4, 1])
    is_same = any(window.pads) and window.pads == window.same_pads(layer.input().shape[2:])
    if any(window.pads) and not is_same:
        pads = [0, *window.pads[:3], 0, 0, *window.pads[3:], 0]
        x = out.insert("Pad", x, out.constant(pads, "int64"))
    values = None if weight.value is None else weight.value.transpose(2, 3, 4, 1, 0)
    turned = out.weight((*weight.shape[2:], *weight.shape[1::-1]), values)
    result = Tensor(out.fresh_name(), (x.shape[0], *sizes, weight.shape[0]))
    attrs = {"options": "Conv3DOptions", "Padding": int(not is_same)}
    for axis, stride, dilation in zip("DHW", window.strides, window.dilations, strict=True):
        attrs |= {f"Stride{axis}": stride, f"Dilation{axis}Factor": dilation}
    out.make("tflite:CONV_3D", (x, turned, *filter(None, layer.inputs[2:])), [result], attrs)
    out.name_last_after(layer)
    out.make("Transpose", [result], layer.outputs, {"perm": [0, 4, 1, 2, 3]})


def _lstm(out: Rewriter, layer: Layer) -> None:
    """LiteRT's runs in one direction."""
    if layer.attrs.get("layout"):
        raise ValueError("its batch comes first")
    steps, directions, batch, hidden = layer.output.shape
    backwards = [out.constant([number], "int64") for number in (-1, -steps - 1, 0, -1)]
    results = []
    for direction in range(directions):
        x = out.insert("Slice", layer.input(), *backwards) if direction else layer.input()
        weights = [out.weight((1, *layer.input(index).shape[1:]), None) for index in (1, 2)]
        y = Tensor(out.fresh_name(), (steps, batch, hidden))
        out.make("LSTM", (x, *weights), [y], {"time_major": 1})
        if not direction:
            out.name_last_after(layer)
        results.append(out.insert("Slice", y, *backwards) if direction else y)
    y = out.insert("Concat", *results, axis=1) if directions > 1 else results[0]
    shape = out.constant(layer.output.shape, "int64")
    out.make("Reshape", (y, shape), layer.outputs[:1], {})


def _share_counted(layer: Layer, axis: int) -> list[float]:
    """For each output along an axis, the part of the window that ONNX divides by."""
    window, extent = read.window(layer), layer.input().shape[2 + axis]
    low, high = window.pads[axis], window.pads[axis] + extent
    if layer.attrs.get("count_include_pad"):
        low, high = 0, extent + window.padding(axis)
    starts = (index * window.strides[axis] for index in range(layer.output.shape[2 + axis]))
    return [(min(s + window.size[axis], high) - max(s, low)) / window.size[axis] for s in starts]


def _conv_transpose(out: Rewriter, layer: Layer) -> None:
    window, sizes = read.window(layer), layer.output.shape[2:]
    if "output_shape" in layer.attrs or layer.attrs.get("auto_pad", "").startswith("SAME"):
        return out.keep(layer)
    extra = layer.attrs.get("output_padding", (0, 0))
    if not any(window.pads) or any(extra[axis] > window.pads[2 + axis] for axis in (0, 1)):
        return out.keep(layer)
    whole = out.insert(layer.op, *layer.inputs, **without(layer.attrs, "pads", "output_padding"))
    starts = window.pads[:2]
    bounds: list[Tensor] = [
        out.constant(numbers, "int64") for numbers in (starts, np.add(starts, sizes), (2, 3))
    ]
    return out.become(layer, "Slice", whole, *bounds)


Decomposition = Callable[[Rewriter, Layer], None]
_BY_KIND: dict[str, Decomposition] = {
    **dict.fromkeys(NO_OPS, _reshape),
    **dict.fromkeys(("Conv", "Conv.depthwise", "Conv.grouped", "Conv.dynamic"), _windowed),
    **dict.fromkeys(("Conv.1d", "MaxPool.1d", "AveragePool.1d"), _as_one_row),
    "Conv.3d": _volume_conv,
    **dict.fromkeys(("MaxPool.1d_dilated", "AveragePool.1d_dilated"), _as_one_row),
    "Conv.dynamic_grouped": _windowed,
    "LSTM": _lstm,
    **dict.fromkeys(("MaxPool", "AveragePool"), _windowed),
    **dict.fromkeys(("MaxPool.dilated", "AveragePool.dilated"), _windowed),
    **dict.fromkeys(("ConvTranspose", "ConvTranspose.grouped"), _conv_transpose),
    "MatMul": _matmul,
}
_BY_OPERATOR: dict[str, Decomposition] = {
    "GlobalAveragePool": _global_pool,
    "GlobalMaxPool": _global_pool,
    **dict.fromkeys(("Sum", "Max", "Min"), _in_pairs),
    **dict.fromkeys(("ArgMax", "ArgMin"), _position),
    "Resize": resampling.resize,
    "Reciprocal": lambda out, x: out.become(x, "Div", out.constant(1, x.output.dtype), x.input()),
    "IsNaN": lambda out, x: out.become(x, "tflite:NOT_EQUAL", x.input(), x.input()),
    "Xor": lambda out, x: out.become(x, "tflite:NOT_EQUAL", *x.inputs),
    "Div": formulas.divide,
    "IsInf": formulas.is_infinite,
    "Softplus": formulas.softplus,
    "Softsign": formulas.softsign,
    "Mish": formulas.mish,
    "Selu": formulas.selu,
    "Celu": formulas.celu,
    "ReduceL1": formulas.l1_norm,
    "ReduceL2": formulas.l2_norm,
    "ReduceSumSquare": formulas.sum_of_squares,
    "ReduceLogSum": formulas.log_sum,
    "ReduceLogSumExp": formulas.log_sum_exp,
    "LpNormalization": formulas.lp_normalisation,
    "RMSNormalization": formulas.rms_normalisation,
    "Einsum": einsum.as_products,
    "GatherElements": indexing.gather_elements,
    "ScatterElements": indexing.scatter_elements,
    "ScatterND": indexing.scatter_nd,
    "TopK": indexing.top_k,
    "NonMaxSuppression": indexing.suppression,
    "Trilu": indexing.triangle,
    "DepthToSpace": indexing.depth_to_space,
    "SpaceToDepth": lambda out, x: out.become(
        x,
        "tflite:SPACE_TO_DEPTH",
        x.input(),
        options="SpaceToDepthOptions",
        BlockSize=x.attrs["blocksize"],
    ),
    "STFT": spectra.short_time_transform,
    "DFT": spectra.transform,
    "HardSigmoid": _hard_sigmoid,
    "Clip": _clip,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _normalisation,
    "InstanceNormalization": _normalisation,
}


@lru_cache(maxsize=1024)
def _decomposition(kind: str, op: str) -> Decomposition:
    if operator_of(op).category is Category.VIEW:
        return _reshape
    return _BY_KIND.get(kind) or _BY_OPERATOR.get(op, Rewriter.keep)
