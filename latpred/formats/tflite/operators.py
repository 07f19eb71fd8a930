"""What each LiteRT operator means, in the graph's operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latpred.formats.tflite.builtins import (
    FUSED_ACTIVATIONS,
    OWN_NAME,
    REDUCTIONS,
    SAME,
    SAME_MEANING,
)
from latpred.graph.parameters import UnknownShapeError
from latpred.graph.structure import Tensor

Translation = tuple[str, Sequence[Tensor | None], dict[str, Any]]  # operator, inputs, attributes


@dataclass(frozen=True)
class OperatorCall:
    """One operator of the file."""

    code: str
    inputs: Sequence[Tensor | None]
    output_dtype: str
    options: Any  # a table of the schema, or None

    def tensor(self, index: int = 0) -> Tensor:
        """An input. Raises ValueError if it is missing."""
        tensor = self.inputs[index]
        if tensor is None:
            raise ValueError(f"input {index} of {self.code} is missing")
        return tensor

    def values(self, index: int) -> list[Any]:
        """A constant input's values. Raises `UnknownShapeError` if they are not known."""
        value = self.tensor(index).value
        if value is None:
            raise UnknownShapeError
        return list(value.ravel().tolist())

    def option(self, name: str, default: Any = 0) -> Any:
        """One of the operator's options."""
        return getattr(self.options, name)() if hasattr(self.options, name) else default


def translate(call: OperatorCall) -> Translation:
    """An operator that has no counterpart keeps its own name."""
    try:
        if call.code in SAME_MEANING:
            return SAME_MEANING[call.code], call.inputs, {}
        if call.code in _READERS:
            op, inputs, attrs = _READERS[call.code](call)
            if op != "LSTM" and (fused := call.option("FusedActivationFunction")):
                attrs["activation"] = FUSED_ACTIVATIONS.get(fused, "Clip")
            return op, inputs, attrs
    except UnknownShapeError:
        pass
    return OWN_NAME + call.code, call.inputs, {}


def literal(values: Any, dtype: str = "int64") -> Tensor:
    """A constant that the file holds in another form."""
    array = np.asarray(values, dtype)
    return Tensor(f"{dtype} {array.tolist()}", array.shape, dtype, True, array)


def _permuted(weight: Tensor, *order: int) -> Tensor:
    if not weight.constant:
        raise UnknownShapeError
    value = None if weight.value is None else weight.value.transpose(order)
    return replace(weight, shape=tuple(weight.shape[axis] for axis in order), value=value)


def _window(call: OperatorCall, size: Sequence[int]) -> dict[str, Any]:
    return {
        "kernel_shape": list(size),
        "strides": [call.option("StrideH"), call.option("StrideW")],
        "auto_pad": "SAME_UPPER" if call.option("Padding") == SAME else "VALID",
    }


def _conv(call: OperatorCall) -> Translation:
    order = (0, 3, 1, 2) if call.code == "CONV_2D" else (3, 0, 1, 2)
    weight = _permuted(call.tensor(1), *order)
    attrs = _window(call, weight.shape[2:])
    attrs["dilations"] = [call.option("DilationHFactor", 1), call.option("DilationWFactor", 1)]
    attrs["group"] = call.tensor().shape[3] // weight.shape[1]
    return "Conv", [call.tensor(), weight, *call.inputs[2:]], attrs


def _conv_transpose(call: OperatorCall) -> Translation:
    weight, x = _permuted(call.tensor(1), 3, 0, 1, 2), call.tensor(2)
    attrs = _window(call, weight.shape[2:])
    if call.tensor().value is not None:
        attrs["output_shape"] = call.values(0)[1:3]
    return "ConvTranspose", [x, weight, *call.inputs[3:]], attrs


def _pool(call: OperatorCall) -> Translation:
    size = call.option("FilterHeight"), call.option("FilterWidth")
    return "MaxPool" if "MAX" in call.code else "AveragePool", call.inputs, _window(call, size)


def _fully_connected(call: OperatorCall) -> Translation:
    x, weight = call.tensor(), call.tensor(1)
    if call.option("KeepNumDims") and len(x.shape) != 2:
        return "MatMul", [x, _permuted(weight, 1, 0), *call.inputs[2:]], {}
    return "Gemm", call.inputs, {"transB": 1}


def _batch_matmul(call: OperatorCall) -> Translation:
    if call.option("AdjX") or call.option("AdjY"):
        left = "...ji" if call.option("AdjX") else "...ij"
        right = "...kj" if call.option("AdjY") else "...jk"
        if len(call.tensor(0).shape) != len(call.tensor(1).shape):
            raise UnknownShapeError
        return "Einsum", call.inputs, {"equation": f"{left},{right}->...ik"}
    return "MatMul", call.inputs, {}


def _reduction(call: OperatorCall) -> Translation:
    attrs = {"keepdims": int(call.option("KeepDims"))}
    if not call.values(1):  # in ONNX that would mean every axis
        return "Reshape", [call.tensor(), literal(call.tensor().shape)], {}
    if call.code == "SUM":
        return "ReduceSum", [call.tensor(), literal(call.values(1))], attrs
    return REDUCTIONS[call.code], call.inputs[:1], {**attrs, "axes": call.values(1)}


def _reshape(call: OperatorCall) -> Translation:
    if len(call.inputs) > 1 and call.inputs[1] and len(call.tensor(1).shape) == 1:
        known = call.tensor(1).value is not None
        attrs = {} if call.tensor().elements else {"allowzero": 1}
        return (
            "Reshape",
            [call.tensor(), literal(call.values(1)) if known else call.tensor(1)],
            attrs,
        )
    sizes = [call.options.NewShape(i) for i in range(min(call.option("NewShapeLength"), 33))]
    return "Reshape", [call.tensor(), literal(sizes)], {}


def _squeeze(call: OperatorCall) -> Translation:
    axes = [call.options.SqueezeDims(i) for i in range(min(call.option("SqueezeDimsLength"), 33))]
    return "Squeeze", [call.tensor(), literal(axes) if axes else None], {}


def _split(call: OperatorCall) -> Translation:
    if call.code == "SPLIT":
        return "Split", call.inputs[1:], {"axis": call.values(0)[0]}
    sizes, (axis,) = call.values(1), call.values(2)
    rest = call.tensor().shape[axis] - sum(sizes) - 1
    return "Split", [call.tensor(), literal([rest if n < 0 else n for n in sizes])], {"axis": axis}


def _slice(call: OperatorCall) -> Translation:
    x, starts = call.tensor(), call.values(1)
    ends = [
        full if size < 0 else start + size
        for start, size, full in zip(starts, call.values(2), x.shape, strict=True)
    ]
    return "Slice", [x, literal(starts), literal(ends)], {}


def _strided_slice(call: OperatorCall) -> Translation:
    if call.option("EllipsisMask") or call.option("NewAxisMask") or call.option("Offset"):
        raise UnknownShapeError
    x, (starts, ends, steps) = call.tensor(), map(call.values, (1, 2, 3))
    if shrunk := call.option("ShrinkAxisMask"):
        if len(starts) > 1 or shrunk != 1:
            raise UnknownShapeError
        return "Gather", [x, literal(starts[0])], {}
    for axis, step in enumerate(steps):
        first, last = (0, x.shape[axis]) if step > 0 else (-1, -x.shape[axis] - 1)
        starts[axis] = first if call.option("BeginMask") >> axis & 1 else starts[axis]
        ends[axis] = last if call.option("EndMask") >> axis & 1 else ends[axis]
    return "Slice", [x, *map(literal, (starts, ends, range(len(steps)), steps))], {}


def _gather(call: OperatorCall) -> Translation:
    if call.option("BatchDims"):
        raise UnknownShapeError
    return "Gather", call.inputs, {"axis": call.option("Axis")}


def _position(call: OperatorCall) -> Translation:
    op = "ArgMax" if call.code == "ARG_MAX" else "ArgMin"
    return op, call.inputs[:1], {"axis": call.values(1)[0], "keepdims": 0}


def _running_sum(call: OperatorCall) -> Translation:
    attrs = {name: int(call.option(name.title())) for name in ("exclusive", "reverse")}
    return "CumSum", [call.tensor(), literal(call.values(1)[0])], attrs


def _pad(call: OperatorCall) -> Translation:
    pads = call.values(1)
    mode = "reflect" if call.code == "MIRROR_PAD" else "constant"
    filling = [literal(call.values(2)[0], call.output_dtype)] if call.code == "PADV2" else []
    return "Pad", [call.tensor(), literal(pads[::2] + pads[1::2]), *filling], {"mode": mode}


def _resize(call: OperatorCall) -> Translation:
    x, grid = call.tensor(), "half_pixel" if call.option("HalfPixelCenters") else "asymmetric"
    attrs = {
        "mode": "linear" if call.code == "RESIZE_BILINEAR" else "nearest",
        "nearest_mode": "floor" if grid == "asymmetric" else "round_prefer_ceil",
        "coordinate_transformation_mode": "align_corners" if call.option("AlignCorners") else grid,
    }
    return "Resize", [x, None, None, literal([x.shape[0], *call.values(1), x.shape[3]])], attrs


def _response_norm(call: OperatorCall) -> Translation:
    size = 2 * call.option("Radius") + 1
    attrs = {"size": size, "alpha": call.option("Alpha") * size}
    return "LRN", call.inputs, {**attrs, "beta": call.option("Beta"), "bias": call.option("Bias")}


def _clip(low: float, high: float) -> Callable[[OperatorCall], Translation]:
    return lambda c: ("Clip", [c.tensor(), literal(low, "float32"), literal(high, "float32")], {})


def _cast(call: OperatorCall) -> Translation:
    """Weights that are stored as float16 or int8 are converted once, when the model loads."""
    if call.code == "DEQUANTIZE" and not call.tensor().constant:
        return "DequantizeLinear", call.inputs[:1], {}
    return "Cast", call.inputs, {"to": call.output_dtype}


def _lstm(call: OperatorCall) -> Translation:
    """The four gates' matrices become one, as in ONNX. One with a projection keeps its own name."""
    if call.inputs[16] is not None:
        raise UnknownShapeError
    weights = [
        replace(gate, shape=(1, 4 * gate.shape[0], gate.shape[1]), value=None)
        for gate in map(call.tensor, (4, 8))
    ]
    return "LSTM", [call.tensor(), *weights], {"time_major": int(call.option("TimeMajor"))}


_READERS: dict[str, Callable[[OperatorCall], Translation]] = {
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _conv,
    "TRANSPOSE_CONV": _conv_transpose,
    "MAX_POOL_2D": _pool,
    "AVERAGE_POOL_2D": _pool,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("ADD", "SUB", "MUL", "DIV"), lambda c: (c.code.title(), c.inputs, {})),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD"), _pad),
    **dict.fromkeys(("CAST", "DEQUANTIZE", "DENSIFY"), _cast),
    "QUANTIZE": lambda c: ("QuantizeLinear", c.inputs[:1], {"to": c.output_dtype}),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), _position),
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "SPLIT": _split,
    "SPLIT_V": _split,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "GATHER_ND": lambda c: ("GatherND", c.inputs, {}),
    "CUMSUM": _running_sum,
    "FLOOR_MOD": lambda c: ("Mod", c.inputs, {}),
    "RANGE": lambda c: ("Range", c.inputs, {}),
    "GELU": lambda c: (
        "Gelu",
        c.inputs,
        {"approximate": "tanh"} if c.option("Approximate") else {},
    ),
    "RESIZE_BILINEAR": _resize,
    "RESIZE_NEAREST_NEIGHBOR": _resize,
    "LOCAL_RESPONSE_NORMALIZATION": _response_norm,
    "RELU6": _clip(0, 6),
    "RELU_0_TO_1": _clip(0, 1),
    "RELU_N1_TO_1": _clip(-1, 1),
    "ADD_N": lambda c: ("Sum", c.inputs, {}),
    "SQUARE": lambda c: ("Mul", [c.tensor(), c.tensor()], {}),
    "SHAPE": lambda c: ("Shape", c.inputs, {}),
    "SOFTMAX": lambda c: ("Softmax", c.inputs, {"axis": -1}),
    "LEAKY_RELU": lambda c: ("LeakyRelu", c.inputs, {"alpha": c.option("Alpha")}),
    "CONCATENATION": lambda c: ("Concat", c.inputs, {"axis": c.option("Axis")}),
    "GATHER": _gather,
    "TRANSPOSE": lambda c: ("Transpose", c.inputs[:1], {"perm": c.values(1)}),
    "EXPAND_DIMS": lambda c: ("Unsqueeze", [c.tensor(), literal(c.values(1))], {}),
    "BROADCAST_TO": lambda c: ("Expand", [c.tensor(), literal(c.values(1))], {}),
    "TILE": lambda c: ("Tile", [c.tensor(), literal(c.values(1))], {}),
}
