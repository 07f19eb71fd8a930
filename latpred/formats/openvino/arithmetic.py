"""OpenVINO's operations that compute, as the layers that an exporter writes to ONNX.

The profiles know those, so a bias or a scale that OpenVINO keeps apart is taken in again.
"""

from collections.abc import Sequence
from typing import Any

from latpred.formats.openvino.step import Decomposition
from latpred.graph.structure import Shape, Tensor

_SAME = {"same_upper": "SAME_UPPER", "same_lower": "SAME_LOWER"}


def _per_channel(channels: int, rank: int) -> Shape:
    return (channels, *[1] * (rank - 2))


def _window(step: Decomposition) -> dict[str, Any]:
    own = step.operation
    attrs: dict[str, Any] = {"strides": own.integers("strides")}
    if max(own.integers("dilations"), default=1) > 1:
        attrs["dilations"] = own.integers("dilations")
    if own.word("auto_pad") in _SAME:
        return attrs | {"auto_pad": _SAME[own.word("auto_pad")]}
    pads = own.integers("pads_begin") + own.integers("pads_end")
    return attrs | {"pads": pads} if pads and own.word("auto_pad") != "valid" else attrs


def convolution(step: Decomposition) -> Tensor:
    """A plain, grouped or transposed convolution."""
    weight, groups, attrs = step.inputs[1], 1, _window(step)
    if step.operation.type.startswith("Group"):
        groups, each, *rest = weight.shape
        weight = step.reshaped(weight, (groups * each, *rest))
    op, channels = "Conv", weight.shape[0]
    if step.operation.type.endswith("BackpropData"):
        op, channels = "ConvTranspose", weight.shape[1] * groups
        if len(step.inputs) > 2 or "auto_pad" in attrs:
            attrs["output_shape"] = list(step.shape()[2:])
        elif extra := step.operation.integers("output_padding"):
            attrs["output_padding"] = extra
    has_bias = step.absorb("Add", _per_channel(channels, len(weight.shape)))
    inputs = step.x, weight, *[step.weight(channels)] * has_bias
    return step.emit(op, *inputs, group=groups, kernel_shape=list(weight.shape[2:]), **attrs)


def pool(step: Decomposition) -> list[Tensor]:
    """A max or average pooling."""
    own = step.operation
    attrs = _window(step) | {"kernel_shape": own.integers("kernel")}
    attrs["ceil_mode"] = int(own.word("rounding_type").startswith("ceil"))
    if own.type == "AvgPool":
        attrs["count_include_pad"] = int(not own.flag("exclude-pad"))
    return [step.emit("AveragePool" if own.type == "AvgPool" else "MaxPool", step.x, **attrs)]


def adaptive_pool(step: Decomposition) -> Tensor:
    """A pooling whose kernel size follows from its output's size."""
    op = "AveragePool" if "Avg" in step.operation.type else "MaxPool"
    pairs = list(zip(step.x.shape[2:], step.shape()[2:], strict=True))
    if all(new == 1 for _, new in pairs):
        return step.emit(f"Global{op}", step.x)
    kernel_size = [old - (new - 1) * (old // new) for old, new in pairs]
    return step.emit(
        op, step.x, kernel_shape=kernel_size, strides=[old // new for old, new in pairs]
    )


def _turned(step: Decomposition, matrix: Tensor, wanted: bool = True) -> Tensor:
    rank = len(matrix.shape)
    if not wanted or rank < 2:
        return matrix
    return step.transposed(matrix, [*range(rank - 2), rank - 1, rank - 2])


def product(step: Decomposition) -> Tensor:
    """A matrix product."""
    left, right = _turned(step, step.x, step.operation.flag("transpose_a")), step.inputs[1]
    turned = step.operation.flag("transpose_b")
    if len(left.shape) == len(right.shape) == 2 and right.constant:
        columns = right.shape[0 if turned else 1]
        bias = [step.weight(columns)] * step.absorb("Add", (columns,))
        return step.emit("Gemm", left, right, *bias, transB=int(turned))
    return step.emit("MatMul", left, _turned(step, right, turned))


def attention(step: Decomposition) -> Tensor:
    """Scaled dot-product attention, as two products and a softmax."""
    query, key, value, *rest = step.inputs
    scaled = step.emit("Mul", query, step.literal(query.shape[-1] ** -0.5, query.dtype))
    scores = step.emit("MatMul", scaled, _turned(step, key))
    if step.operation.flag("causal"):
        scores = step.emit("Add", scores, step.weight(*scores.shape[-2:]))
    elif rest and rest[0].dtype == "bool":
        scores = step.emit("Where", rest[0], scores, step.literal(-1e4, query.dtype))
    elif rest and rest[0].elements > 1:
        scores = step.emit("Add", scores, rest[0])
    return step.emit("MatMul", step.emit("Softmax", scores, axis=-1), value)


def multiply(step: Decomposition) -> Tensor:
    """A `Mul`, or a batch normalisation that has become a scale and a shift for each channel."""
    x, scale = sorted(step.inputs, key=lambda tensor: tensor.constant)
    if len(x.shape) == 4 and scale.constant and not x.constant and x.channels > 1:
        each = _per_channel(x.channels, 4)
        if scale.shape in (each, (1, *each)) and step.absorb("Add", each):
            return batch_norm(step, x)
    return step.emit("Mul", x, scale)


def batch_norm(step: Decomposition, x: Tensor | None = None) -> Tensor:
    """A batch normalisation."""
    x = x or max(step.inputs, key=lambda tensor: len(tensor.shape))  # its place varies by opset
    return step.emit("BatchNormalization", x, *(step.weight(x.channels) for _ in range(4)))


def mean_variance_norm(step: Decomposition) -> Tensor:
    """A normalisation by mean and variance."""
    x, rank = step.x, len(step.x.shape)
    if len(step.inputs) == 1:
        given = list(range(1 if step.operation.flag("across_channels") else 2, rank))
    else:
        given = step.integers(1) or list(range(rank - step.inputs[1].elements, rank))
    axes = sorted(axis % rank for axis in given)
    if axes != list(range(axes[0], rank)):  # such as across the channels of each pixel
        order = [axis for axis in range(rank) if axis not in axes] + axes
        moved = _layer_norm(step, step.transposed(x, order), rank - len(axes))
        return step.transposed(moved, [order.index(axis) for axis in range(rank)])
    if axes[0] == 2 and rank > 3:
        for kind in ("Multiply", "Add"):
            step.absorb(kind, _per_channel(x.channels, rank))
        weights = step.weight(x.channels), step.weight(x.channels)
        return step.emit("InstanceNormalization", x, *weights)
    for kind in ("Multiply", "Add"):
        step.absorb(kind, x.shape[axes[0] :])
    return _layer_norm(step, x, axes[0])


def _layer_norm(step: Decomposition, x: Tensor, axis: int) -> Tensor:
    weights = step.weight(*x.shape[axis:]), step.weight(*x.shape[axis:])
    return step.emit("LayerNormalization", x, *weights, axis=axis - len(x.shape))


def reduction(step: Decomposition) -> Tensor:
    """A reduction over some axes."""
    x, op, keeps = step.x, step.operation.type, step.operation.flag("keep_dims")
    given = step.integers(1)
    axes = sorted(a % len(x.shape) for a in (_lost_axes(step, keeps) if given is None else given))
    if not axes:
        return step.emit("Identity", x)
    if op == "ReduceMean" and keeps and len(x.shape) == 4 and axes == [2, 3]:
        return step.emit("GlobalAveragePool", x)
    if op == "ReduceSum":  # the only one whose axes are an input in opset 17
        return step.emit(op, x, step.literal(axes), keepdims=int(keeps))
    return step.emit(op, x, axes=axes, keepdims=int(keeps))


def _lost_axes(step: Decomposition, keeps: bool) -> list[int]:
    left, lost = list(step.shape()), []
    for axis, size in enumerate(step.x.shape):
        if left[:1] != [size]:
            lost.append(axis)
        if keeps or left[:1] == [size]:
            left.pop(0)
    return lost


def swish(step: Decomposition) -> Tensor:
    """Swish, as the input times its sigmoid."""
    return step.emit("Mul", step.x, step.emit("Sigmoid", step.x))


def gelu(step: Decomposition) -> Tensor:
    """GELU by `Erf`. Either approximation is one kernel where the runtime fuses this pattern."""
    x = step.x
    erf = step.emit("Erf", step.emit("Div", x, step.literal(2**0.5, x.dtype)))
    scaled = step.emit("Mul", x, step.emit("Add", erf, step.literal(1, x.dtype)))
    return step.emit("Mul", scaled, step.literal(0.5, x.dtype))


def clamp(step: Decomposition) -> Tensor:
    """A clamp between two constants."""
    bounds = [step.literal(float(step.operation.attrs[k]), step.x.dtype) for k in ("min", "max")]
    return step.emit("Clip", step.x, *bounds)


def parametric_relu(step: Decomposition) -> Tensor:
    """A ReLU with a slope for negative inputs."""
    x, slope = step.inputs
    if slope.constant and slope.elements == 1:
        alpha = 0.1 if slope.value is None else float(slope.value.item())
        return step.emit("LeakyRelu", x, alpha=alpha)
    if slope.shape == (x.channels,):
        slope = step.reshaped(slope, _per_channel(x.channels, len(x.shape)))
    return step.emit("PRelu", x, slope)


def squared_difference(step: Decomposition) -> Tensor:
    """A subtraction, and its result times itself."""
    difference = step.emit("Sub", *step.inputs)
    return step.emit("Mul", difference, difference)


def fake_quantise(step: Decomposition) -> Sequence[Tensor]:
    """A `FakeQuantize`, which rounds floats to a number of levels."""
    x, grid = step.x, (step.literal(0.1, "float32"), step.literal(0, "uint8"))
    (whole,) = step.emit_shaped("QuantizeLinear", [x, *grid], [(x.shape, "uint8")])
    return step.emit_shaped("DequantizeLinear", [whole, *grid], [(x.shape, x.dtype)])


def recurrence(step: Decomposition) -> list[Tensor]:
    """A recurrent layer. OpenVINO has the batch first, and ONNX after steps and directions."""
    op = step.operation.type.removesuffix("Sequence")
    x, *states = (step.transposed(t, (1, 0, 2)) for t in step.inputs[: 3 if op == "LSTM" else 2])
    weight, recurrent = step.inputs[len(states) + 2 :][:2]
    directions, gates, hidden = recurrent.shape
    inputs = [x, weight, recurrent, step.weight(directions, 2 * gates), None, *states]
    shapes = [(x.shape[0], *states[0].shape), *(state.shape for state in states)]
    attrs = {"hidden_size": hidden, "direction": step.operation.word("direction")}
    y, *last = step.emit_shaped(op, inputs, [(shape, x.dtype) for shape in shapes], **attrs)
    return [step.transposed(y, (2, 1, 0, 3)), *(step.transposed(t, (1, 0, 2)) for t in last)]
