"""What each of nn-Meter's layer types means in ONNX. The weights' shapes are worked out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from latpred.graph.assembler import check_shape
from latpred.graph.structure import Shape, Tensor

_AXIS_FIRST = (0, 2, 3, 1)  # where each axis of an image goes when its channels come first
_UNARY = (
    *("Relu", "LeakyRelu", "Elu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Softmax"),
    *("Identity", "Dropout", "GlobalAveragePool", "Erf", "Exp", "Sqrt"),
)
_BINARY = {"AddV2": "Add", "BiasAdd": "Add", "RealDiv": "Div", "Maximum": "Max", "Minimum": "Min"}
_BINARY |= {op: op for op in ("Add", "Sub", "Mul", "Div")}


def channels_first(shape: Sequence[int]) -> Shape:
    """The shape with its last axis moved to second place."""
    return (shape[0], shape[3], shape[1], shape[2]) if len(shape) == 4 else tuple(shape)


@dataclass(frozen=True)
class NnMeterNode:
    name: str
    stored: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.stored, Mapping):
            raise TypeError("its `attr` is not an object")

    @property
    def type(self) -> str:
        return str(self.stored.get("type", ""))

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.stored.get("attr") or {}

    def declared(self, key: str, index: int = 0) -> list[int]:
        """A shape that the file states."""
        if not self.stored.get(key):
            raise ValueError(f"it has the type {self.type!r} and no {key}")
        return [int(size) for size in self.stored[key][index]]

    def output_shape(self, batch: int, index: int = 0) -> Shape:
        """An output's stated shape, with the channels first."""
        _, *rest = self.declared("output_shape", index)
        return channels_first((batch, *(max(size, 1) for size in rest)))

    def pair(self, *keys: str) -> list[int]:
        """An attribute's height and width: of TensorFlow's four numbers, the middle two."""
        sizes = next((self.attrs[key] for key in keys if self.attrs.get(key)), [1, 1])
        return [int(size) for size in (sizes[1:3] if len(sizes) == 4 else sizes)]

    def weight(self, role: str, *shape: int) -> Tensor:
        """A new constant without values."""
        check_shape(shape, f"The {role} of layer '{self.name}'")
        return Tensor(f"{self.name}:{role}", shape, constant=True)

    def literal(self, role: str, value: Any, dtype: str = "int64") -> Tensor:
        """A new constant with values."""
        array = np.asarray(value, dtype)
        return Tensor(f"{self.name}:{role}", array.shape, dtype, True, array)


class Translation(NamedTuple):
    op: str
    inputs: Sequence[Tensor]
    attrs: Mapping[str, Any]
    shapes: Sequence[Shape] = ()  # where the operator cannot tell them, or there are several


def translate(node: NnMeterNode, given: list[Tensor]) -> Translation:
    """The ONNX operator, inputs and attributes that a node stands for."""
    data = [tensor for tensor in given if not tensor.constant]
    if node.type in _UNARY:
        return Translation(node.type, data[:1], {})
    if node.type in _BINARY:
        return _binary(node, given, data[0])
    if node.type in ("Concat", "ConcatV2"):
        return _concat(node, data)
    if node.type in _ON_ONE_INPUT:
        return _ON_ONE_INPUT[node.type](node, data[0])
    return _unknown(node, data)


def _unknown(node: NnMeterNode, data: list[Tensor]) -> Translation:
    declares = any(node.stored.get("output_shape") or ())
    shape = node.output_shape(data[0].shape[0]) if declares else data[0].shape
    return Translation(f"nn-Meter:{node.type}", data, {}, [shape])


def _binary(node: NnMeterNode, given: list[Tensor], x: Tensor) -> Translation:
    per_channel = (x.channels, 1, 1) if len(x.shape) == 4 else x.shape[-1:]
    operands = [
        node.weight("operand", *per_channel) if t.constant and t.value is None else t for t in given
    ]
    return Translation(_BINARY[node.type], [*operands, node.weight("bias", *per_channel)][:2], {})


def _concat(node: NnMeterNode, data: list[Tensor]) -> Translation:
    axis = node.attrs.get("axis", [-1])
    if isinstance(axis, list):  # TensorFlow's, which counts with the channels last
        axis = _AXIS_FIRST[int(axis[0])] if len(data[0].shape) == 4 else axis[0]
    return Translation("Concat", data, {"axis": int(axis)})


def _window(node: NnMeterNode) -> dict[str, Any]:
    attrs: dict[str, Any] = {"kernel_shape": node.pair("kernel_shape", "ksize")}
    attrs["strides"] = node.pair("strides")
    if "SAME" in str(node.attrs.get("padding", node.attrs.get("auto_pad"))):
        return attrs | {"auto_pad": "SAME_UPPER"}
    is_explicit = "padding" not in node.attrs and "pads" in node.attrs
    return attrs | {"pads": [int(size) for size in node.attrs["pads"]] if is_explicit else [0] * 4}


def _conv(node: NnMeterNode, x: Tensor) -> Translation:
    attrs = _window(node) | {"dilations": node.pair("dilations")}
    stored = [int(size) for size in node.attrs.get("weight_shape") or ()]
    if stored:
        attrs["kernel_shape"] = stored[:2]
    if node.type == "DepthwiseConv2dNative":
        groups, channels = x.channels, x.channels * (stored[3] if stored else 1)
    else:
        groups = int(node.attrs.get("group", 1))
        channels = stored[3] if stored else node.output_shape(1)[1]
    weights = [node.weight("weight", channels, x.channels // groups, *attrs["kernel_shape"])]
    weights += [node.weight("bias", channels)] if node.type == "Conv" else []
    return Translation("Conv", [x, *weights], attrs | {"group": groups})


def _pool(node: NnMeterNode, x: Tensor) -> Translation:
    op = "MaxPool" if node.type == "MaxPool" else "AveragePool"
    return Translation(op, [x], _window(node) | {"ceil_mode": int(node.attrs.get("ceil_mode", 0))})


def _batch_norm(node: NnMeterNode, x: Tensor) -> Translation:
    weights = [node.weight(role, x.channels) for role in ("scale", "bias", "mean", "variance")]
    return Translation("BatchNormalization", [x, *weights], {})


def _relu6(node: NnMeterNode, x: Tensor) -> Translation:
    bounds = node.literal("least", 0, "float32"), node.literal("most", 6, "float32")
    return Translation("Clip", [x, *bounds], {})


def _dense(node: NnMeterNode, x: Tensor) -> Translation:
    features = node.declared("output_shape")[-1]
    if len(x.shape) != 2:
        return Translation("MatMul", [x, node.weight("weight", x.shape[-1], features)], {})
    return Translation("Gemm", [x, node.weight("weight", features, x.shape[1])], {"transB": 1})


def _mean(node: NnMeterNode, x: Tensor) -> Translation:
    axes = node.attrs.get("axes")
    if axes is None:
        stored = node.attrs.get("reduction_indices") or [1, 2]
        axes = [_AXIS_FIRST[int(axis)] for axis in stored] if len(x.shape) == 4 else stored
    keeps = len(node.declared("output_shape")) == len(x.shape)
    return Translation("ReduceMean", [x], {"axes": list(map(int, axes)), "keepdims": int(keeps)})


def _reshape(node: NnMeterNode, x: Tensor) -> Translation:
    rest = node.output_shape(1)[1:]
    return Translation("Reshape", [x, node.literal("shape", [x.elements // prod(rest), *rest])], {})


def _transpose(node: NnMeterNode, x: Tensor) -> Translation:
    """The order is not stored, so it is taken from the sizes."""
    left, order = list(range(len(x.shape))), []
    for size in node.output_shape(x.shape[0]):
        order.append(next((axis for axis in left if x.shape[axis] == size), left[0]))
        left.remove(order[-1])
    return Translation("Transpose", [x], {"perm": order})


def _split(node: NnMeterNode, x: Tensor) -> Translation:
    parts = [node.output_shape(x.shape[0], i) for i in range(len(node.stored["output_shape"]))]
    axis = next((i for i, size in enumerate(parts[0]) if size != x.shape[i]), 1)
    sizes = [part[axis] for part in parts]
    if sum(sizes) != x.shape[axis]:
        return _unknown(node, [x])
    return Translation("Split", [x, node.literal("sizes", sizes)], {"axis": axis}, parts)


def _pad(node: NnMeterNode, x: Tensor) -> Translation:
    added = [new - old for new, old in zip(node.output_shape(x.shape[0]), x.shape, strict=True)]
    pads = [size // 2 for size in added] + [size - size // 2 for size in added]
    return Translation("Pad", [x, node.literal("pads", pads)], {})


_ON_ONE_INPUT: dict[str, Callable[[NnMeterNode, Tensor], Translation]] = {
    **dict.fromkeys(("Conv", "Conv2D", "DepthwiseConv2dNative"), _conv),
    **dict.fromkeys(("MaxPool", "AvgPool", "AveragePool"), _pool),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV3", "BatchNormalization"), _batch_norm),
    **dict.fromkeys(("Relu6", "Clip"), _relu6),
    **dict.fromkeys(("MatMul", "Gemm"), _dense),
    **dict.fromkeys(("Mean", "ReduceMean"), _mean),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "ExpandDims"), _reshape),
    **dict.fromkeys(("Split", "Slice"), _split),
    "Transpose": _transpose,
    "Pad": _pad,
}
