"""The LiteRT operator that each layer is written as."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from latpred.graph import parameters as read
from latpred.graph.operators import operator_of
from latpred.graph.precision import EIGHT_BIT
from latpred.graph.structure import Layer, Tensor

# Operators that differ only in name.
SAME_MEANING = {
    "RELU": "Relu",
    "LOGISTIC": "Sigmoid",
    "TANH": "Tanh",
    "ELU": "Elu",
    "HARD_SWISH": "HardSwish",
    "PRELU": "PRelu",
    "EXP": "Exp",
    "LOG": "Log",
    "SQRT": "Sqrt",
    "ABS": "Abs",
    "NEG": "Neg",
    "FLOOR": "Floor",
    "SIN": "Sin",
    "COS": "Cos",
    "POW": "Pow",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "LOG_SOFTMAX": "LogSoftmax",
    "SELECT_V2": "Where",
    "GREATER": "Greater",
    "LESS": "Less",
    "EQUAL": "Equal",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS_EQUAL": "LessOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_OR": "Or",
    "LOGICAL_NOT": "Not",
    "CEIL": "Ceil",
    "ROUND": "Round",
    "SIGN": "Sign",
    "BITWISE_XOR": "BitwiseXor",
}
REDUCTIONS = {
    "MEAN": "ReduceMean",
    "SUM": "ReduceSum",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
}
OWN_NAME = "tflite:"  # before the name of an operator that has no counterpart
CUSTOM = "custom "  # before the name of an operator that is not built in
DETECTION = f"{CUSTOM}TFLite_Detection_PostProcess"
# The schema's ActivationFunctionType and Padding.
FUSED_ACTIVATIONS = {1: "Relu", 3: "Clip", 4: "Tanh"}
SAME, VALID = 0, 1
_TANH = 4
_INDEX_TYPES = {"int32": 2, "int64": 4}  # in TensorType
_BIAS_TYPES = {**dict.fromkeys(EIGHT_BIT, "int32"), "int16": "int64"}


@dataclass(frozen=True)
class Builtin:
    code: str
    inputs: Sequence[Tensor | None]
    options: str = ""  # the name of the schema's table
    fields: Mapping[str, Any] = field(default_factory=dict)
    version: int = 1
    states: Sequence[Tensor] = ()  # inputs that the runtime keeps from one call to the next


def builtin_for(layer: Layer) -> Builtin:
    """LiteRT's operator for the layer. Raises ValueError to say why there is none."""
    if layer.op in _CODES:
        return Builtin(_CODES[layer.op], layer.inputs)
    if layer.op.startswith(OWN_NAME):
        return _as_read(layer)
    if layer.op not in _WRITERS:
        raise ValueError("latpred knows no LiteRT operator for it")
    builtin = _WRITERS[layer.op](layer)
    if "activation" not in layer.attrs:
        return builtin
    (code,) = (key for key, op in FUSED_ACTIVATIONS.items() if op == layer.attrs["activation"])
    return replace(builtin, fields={**builtin.fields, "FusedActivationFunction": code})


def _as_read(layer: Layer) -> Builtin:
    """Its attributes are its options, but for `options` and the places of its `states`."""
    fields, inputs = dict(layer.attrs), list(layer.inputs)
    options, places = fields.pop("options", ""), fields.pop("states", ())
    has_vector = any(isinstance(value, list) for value in fields.values())
    if operator_of(layer.op).is_opaque or has_vector or "STABLEHLO" in layer.op:
        raise ValueError("latpred cannot write its options")
    states = [replace(layer.input(index), constant=False) for index in places]
    for index, state in zip(places, states, strict=True):
        inputs[index] = state
    return Builtin(layer.op.removeprefix(OWN_NAME), inputs, options, fields, states=states)


def _integers(values: Any) -> Tensor:
    array = np.asarray(values, np.int32)
    return Tensor("", array.shape, "int32", True, array)


def _permuted(weight: Tensor, *order: int) -> Tensor:
    if not weight.constant:
        raise ValueError("its weights are computed")
    value = None if weight.value is None else weight.value.transpose(order)
    return replace(weight, shape=tuple(weight.shape[axis] for axis in order), value=value)


def _bias(layer: Layer, features: int) -> Tensor:
    dtype = _BIAS_TYPES.get(layer.input().dtype, "float32")
    bias = layer.optional(2)
    if bias is None or dtype != "float32":
        return Tensor("", (features,), dtype, True, np.zeros(features, dtype))
    if bias.elements != features:
        raise ValueError("its bias is not one value for each feature")
    return replace(bias, shape=(features,)) if bias.constant else bias


def _window_fields(layer: Layer) -> dict[str, int]:
    if len(layer.input().shape) != 4:
        raise ValueError("its window does not have two dimensions")
    window = read.window(layer)
    padding = SAME if any(window.pads) else VALID
    return {"Padding": padding, "StrideH": window.strides[0], "StrideW": window.strides[1]}


def _conv(layer: Layer) -> Builtin:
    fields, weight, groups = _window_fields(layer), layer.input(1), layer.attrs.get("group", 1)
    fields["DilationHFactor"], fields["DilationWFactor"] = read.window(layer).dilations
    bias = _bias(layer, weight.shape[0])
    if groups > 1 and weight.shape[1] == 1:
        fields["DepthMultiplier"] = weight.shape[0] // groups
        inputs = [layer.input(), _permuted(weight, 1, 2, 3, 0), bias]
        return Builtin("DEPTHWISE_CONV_2D", inputs, "DepthwiseConv2DOptions", fields)
    inputs = [layer.input(), _permuted(weight, 0, 2, 3, 1), bias]
    return Builtin("CONV_2D", inputs, "Conv2DOptions", fields)


def _conv_transpose(layer: Layer) -> Builtin:
    fields, weight = _window_fields(layer), _permuted(layer.input(1), 1, 2, 3, 0)
    if layer.attrs.get("group", 1) > 1 or max(read.window(layer).dilations) > 1:
        raise ValueError("it has groups or dilation")
    fields["Padding"] = SAME if layer.attrs.get("auto_pad", "").startswith("SAME") else VALID
    inputs = [_integers(layer.output.shape), weight, layer.input(), _bias(layer, weight.shape[0])]
    return Builtin("TRANSPOSE_CONV", inputs, "TransposeConvOptions", fields, version=3)


def _pool(layer: Layer) -> Builtin:
    if len(layer.outputs) > 1 or max(read.window(layer).dilations) > 1:
        raise ValueError("LiteRT's pooling has no indices and no dilation")
    fields = _window_fields(layer)
    fields["FilterHeight"], fields["FilterWidth"] = read.window(layer).size
    code = "MAX_POOL_2D" if layer.op == "MaxPool" else "AVERAGE_POOL_2D"
    return Builtin(code, layer.inputs, "Pool2DOptions", fields)


def _product(layer: Layer) -> Builtin:
    weight, attrs = layer.input(1), layer.attrs
    if layer.op == "MatMul" and not (weight.constant and len(weight.shape) == 2):
        return Builtin("BATCH_MATMUL", layer.inputs, "BatchMatMulOptions")
    if attrs.get("transA") or (attrs.get("alpha", 1), attrs.get("beta", 1)) != (1, 1):
        raise ValueError("it scales or transposes its input")
    weight = weight if attrs.get("transB") else _permuted(weight, 1, 0)
    inputs = [layer.input(), weight, _bias(layer, weight.shape[0])]
    fields = {"KeepNumDims": layer.op == "MatMul"}
    return Builtin("FULLY_CONNECTED", inputs, "FullyConnectedOptions", fields)


def _reduction(layer: Layer) -> Builtin:
    (code,) = (key for key, op in REDUCTIONS.items() if op == layer.op)
    rank = len(layer.input().shape)
    inputs = [layer.input(), _integers(read.axes(layer, rank) or range(rank))]
    return Builtin(code, inputs, "ReducerOptions", {"KeepDims": layer.attrs.get("keepdims", 1)})


def _split(layer: Layer) -> Builtin:
    axis = layer.attrs.get("axis", 0) % len(layer.input().shape)
    sizes, fields = [t.shape[axis] for t in layer.outputs], {"NumSplits": len(layer.outputs)}
    if len(set(sizes)) == 1:
        return Builtin("SPLIT", [_integers(axis), layer.input()], "SplitOptions", fields)
    inputs = [layer.input(), _integers(sizes), _integers(axis)]
    return Builtin("SPLIT_V", inputs, "SplitVOptions", fields)


def _slice(layer: Layer) -> Builtin:
    starts, stops, steps = zip(
        *((r.start, r.stop, r.step) for r in read.slices(layer)), strict=True
    )
    if set(steps) == {1}:
        return Builtin("SLICE", [layer.input(), _integers(starts), _integers(layer.output.shape)])
    to_the_front = sum(1 << axis for axis, stop in enumerate(stops) if stop < 0)
    inputs = [layer.input(), *map(_integers, (starts, stops, steps))]
    return Builtin("STRIDED_SLICE", inputs, "StridedSliceOptions", {"EndMask": to_the_front})


def _pad(layer: Layer) -> Builtin:
    inputs = [layer.input(), _integers(np.reshape(read.integers(layer, "pads", 1), (2, -1)).T)]
    mode = layer.attrs.get("mode", "constant")
    if mode == "reflect":
        return Builtin("MIRROR_PAD", inputs, "MirrorPadOptions")
    if mode != "constant":
        raise ValueError(f"it pads in the mode '{mode}'")
    filling = np.array(read.numbers(layer, "value", 2) or [0], np.float32)
    if not filling.any() or layer.output.dtype in EIGHT_BIT:
        return Builtin("PAD", inputs)
    return Builtin("PADV2", [*inputs, Tensor("", (1,), constant=True, value=filling)])


def _resize(layer: Layer) -> Builtin:
    if len(layer.output.shape) != 4 or layer.output.shape[::3] != layer.input().shape[::3]:
        raise ValueError("it resizes more than an image's height and width")
    if layer.attrs.get("mode") == "cubic" or layer.attrs.get("antialias"):
        raise ValueError("LiteRT resizes only by the nearest pixel or bilinearly")
    grid = layer.attrs.get("coordinate_transformation_mode", "half_pixel")
    fields = {"AlignCorners": grid == "align_corners", "HalfPixelCenters": "half_pixel" in grid}
    inputs = [layer.input(), _integers(layer.output.shape[1:3])]
    if layer.attrs.get("mode", "nearest") == "nearest":
        return Builtin("RESIZE_NEAREST_NEIGHBOR", inputs, "ResizeNearestNeighborOptions", fields)
    return Builtin("RESIZE_BILINEAR", inputs, "ResizeBilinearOptions", fields)


def _response_norm(layer: Layer) -> Builtin:
    attrs = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0, **layer.attrs}
    fields = {"Radius": attrs["size"] // 2, "Alpha": attrs["alpha"] / attrs["size"]}
    fields |= {"Beta": attrs["beta"], "Bias": attrs["bias"]}
    options = "LocalResponseNormalizationOptions"
    return Builtin("LOCAL_RESPONSE_NORMALIZATION", layer.inputs, options, fields)


def _transposing_product(layer: Layer) -> Builtin:
    left, _, right = layer.attrs["equation"].removesuffix("->...ik").partition(",")
    if left not in ("...ij", "...ji") or right not in ("...jk", "...kj"):
        raise ValueError("it is no matrix product")
    fields = {"AdjX": left == "...ji", "AdjY": right == "...kj"}
    return Builtin("BATCH_MATMUL", layer.inputs, "BatchMatMulOptions", fields)


def _lstm(layer: Layer) -> Builtin:
    """Four matrices on the input, four on the state, four biases, and no optional part."""
    if len(layer.outputs) > 1:
        raise ValueError("its last states are used")
    is_time_major, hidden = bool(layer.attrs.get("time_major")), layer.output.shape[2]
    matrices = [
        replace(weight, shape=(hidden, weight.shape[2]), value=None)
        for weight in map(layer.input, (1, 2))
        for _ in range(4)
    ]
    biases = [replace(layer.input(1), shape=(hidden,), value=None) for _ in range(4)]
    states = [Tensor("", (layer.input().shape[is_time_major], hidden)) for _ in range(2)]
    inputs = [layer.input(), *matrices, *[None] * 3, *biases, None, None, *states, *[None] * 4]
    fields = {"TimeMajor": is_time_major, "FusedActivationFunction": _TANH}
    options = "UnidirectionalSequenceLSTMOptions"
    return Builtin("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, options, fields, states=states)


def _position(layer: Layer) -> Builtin:
    if layer.attrs.get("keepdims", 1):
        raise ValueError("it keeps its axis")
    inputs = [layer.input(), _integers(layer.attrs.get("axis", 0))]
    code = "ARG_MAX" if layer.op == "ArgMax" else "ARG_MIN"
    return Builtin(
        code, inputs, f"{layer.op}Options", {"OutputType": _INDEX_TYPES[layer.output.dtype]}
    )


def _gather(layer: Layer) -> Builtin:
    """LiteRT counts no index from the end."""
    axis, indices = layer.attrs.get("axis", 0), layer.input(1)
    if indices.value is not None:
        indices = replace(indices, value=indices.value % layer.input().shape[axis])
    return Builtin("GATHER", [layer.input(), indices], "GatherOptions", {"Axis": axis})


def _gather_nd(layer: Layer) -> Builtin:
    if layer.attrs.get("batch_dims"):
        raise ValueError("it has batch dimensions")
    return Builtin("GATHER_ND", layer.inputs)


def _running_sum(layer: Layer) -> Builtin:
    fields = {name.title(): bool(layer.attrs.get(name)) for name in ("exclusive", "reverse")}
    inputs = [layer.input(), _integers(read.integers(layer, "axis", 1)[0])]
    return Builtin("CUMSUM", inputs, "CumsumOptions", fields)


def _modulo(layer: Layer) -> Builtin:
    if layer.attrs.get("fmod"):
        raise ValueError("LiteRT's remainder has the divisor's sign")
    return Builtin("FLOOR_MOD", layer.inputs)


_CODES = {op: code for code, op in SAME_MEANING.items()}
_WRITERS: dict[str, Callable[[Layer], Builtin]] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _pool,
    "AveragePool": _pool,
    "Gemm": _product,
    "MatMul": _product,
    **dict.fromkeys(REDUCTIONS.values(), _reduction),
    **dict.fromkeys(
        ("Add", "Sub", "Mul", "Div"), lambda x: Builtin(x.op.upper(), x.inputs, f"{x.op}Options")
    ),
    "Einsum": _transposing_product,
    "Gelu": lambda x: Builtin(
        "GELU", x.inputs, "GeluOptions", {"Approximate": x.attrs.get("approximate") == "tanh"}
    ),
    "Sum": lambda x: Builtin("ADD_N", x.inputs),
    **dict.fromkeys(
        ("Reshape", "Squeeze", "Unsqueeze"),
        lambda x: Builtin("RESHAPE", [x.input(), _integers(x.output.shape)]),
    ),
    "LSTM": _lstm,
    **dict.fromkeys(("ArgMax", "ArgMin"), _position),
    "GatherND": _gather_nd,
    "CumSum": _running_sum,
    "Mod": _modulo,
    "Tile": lambda x: Builtin("TILE", [x.input(), _integers(read.integers(x, "repeats", 1))]),
    "QuantizeLinear": lambda x: Builtin("QUANTIZE", x.inputs[:1]),
    "DequantizeLinear": lambda x: Builtin("DEQUANTIZE", x.inputs[:1], version=2),
    "Cast": lambda x: Builtin("CAST", x.inputs),
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "Resize": _resize,
    "LRN": _response_norm,
    "Clip": lambda x: Builtin("RELU6", x.inputs[:1]),  # lowering leaves no other
    "LeakyRelu": lambda x: Builtin(
        "LEAKY_RELU", x.inputs, "LeakyReluOptions", {"Alpha": x.attrs.get("alpha", 0.01)}
    ),
    "Softmax": lambda x: Builtin("SOFTMAX", x.inputs, "SoftmaxOptions", {"Beta": 1.0}),
    "Concat": lambda x: Builtin(
        "CONCATENATION", x.inputs, "ConcatenationOptions", {"Axis": x.attrs.get("axis", 1)}
    ),
    "Gather": _gather,
    "Transpose": lambda x: Builtin("TRANSPOSE", [x.input(), _integers(read.permutation(x))]),
    "Expand": lambda x: Builtin("BROADCAST_TO", [x.input(), _integers(x.output.shape)], version=2),
}
