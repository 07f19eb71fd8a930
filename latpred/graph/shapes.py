"""Output shapes from input shapes. A contradiction raises `MalformedLayerError`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from math import ceil, prod

import numpy as np

from latpred.graph import parameters as read
from latpred.graph.structure import Dialect, Layer, MalformedLayerError, Shape


def broadcast_together(shapes: list[Shape]) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    result = []
    for sizes in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        distinct = set(sizes) - {1}
        if len(distinct) > 1:
            raise MalformedLayerError("the shapes do not broadcast")
        result.append(distinct.pop() if distinct else 1)
    return tuple(reversed(result))


def same(layer: Layer) -> list[Shape]:
    """Every output has the first input's shape."""
    return [layer.input().shape] * len(layer.outputs)


def identity(layer: Layer) -> list[Shape]:
    """Only its file's reader knows what a container holds."""
    return declared(layer) if layer.input().container else same(layer)


def broadcast(layer: Layer) -> list[Shape]:
    """The inputs' shapes, broadcast together."""
    if layer.attrs.get("broadcast"):  # opset 6 and older: the second input fits the first
        return same(layer)
    return [broadcast_together([layer.input(i).shape for i in range(max(len(layer.inputs), 1))])]


def quantised_binary(layer: Layer) -> list[Shape]:
    """Each operand is followed by its scale and zero point."""
    return [broadcast_together([layer.input(0).shape, layer.input(3).shape])]


def quantised_concat(layer: Layer) -> list[Shape]:
    """The output's scale and zero point come first."""
    return concat(replace(layer, inputs=layer.inputs[2::3]))


def declared(layer: Layer) -> list[Shape]:
    """Only its file can tell."""
    raise read.UnknownShapeError


def recurrent(layer: Layer) -> list[Shape]:
    """Every step's result, then the last states. LiteRT's has only the first, in one direction."""
    (steps, batch, features), (directions, _, hidden) = (read.dims(layer, i, 3) for i in (0, 2))
    if read.dims(layer, 1, 3)[2] != features:
        raise MalformedLayerError("the weights do not suit the input")
    if layer.dialect is Dialect.LITERT:
        return [(steps, batch, hidden)]
    states = 2 if layer.op == "LSTM" else 1
    if layer.attrs.get("layout"):  # the batch comes first
        return [(steps, batch, directions, hidden)] + [(steps, directions, hidden)] * states
    return [(steps, directions, batch, hidden)] + [(directions, batch, hidden)] * states


def position(layer: Layer) -> list[Shape]:
    """ArgMax reduces one axis."""
    return reduce(replace(layer, attrs={**layer.attrs, "axes": [layer.attrs.get("axis", 0)]}))


def normalised(layer: Layer) -> list[Shape]:
    """The data keeps its shape; any further outputs are statistics."""
    shape = layer.input().shape
    if layer.op == "BatchNormalization":
        return [shape] + [shape[1:2]] * (len(layer.outputs) - 1)
    axis = read.axis_in(layer.attrs.get("axis", -1), len(shape))
    return [shape] + [shape[:axis] + (1,) * (len(shape) - axis)] * (len(layer.outputs) - 1)


def image(layer: Layer, channels: int, sizes: Sequence[int]) -> Shape:
    """The shape of an image with the input's batch, in the layer's layout."""
    batch = layer.input().shape[0]
    first = layer.channel_axis(layer.input()) == 1
    return (batch, channels, *sizes) if first else (batch, *sizes, channels)


def _slide(layer: Layer, window: read.Window) -> Shape:
    sizes = []
    for axis, extent in enumerate(layer.image_shape(layer.input())[2:]):
        room, stride = extent + window.padding(axis) - window.span(axis), window.strides[axis]
        if layer.attrs.get("ceil_mode"):
            count = -(-room // stride) + 1
            count -= (count - 1) * stride >= extent + window.pads[axis]  # starts in the padding
        else:
            count = room // stride + 1
        if count < 1:
            raise MalformedLayerError("the window is larger than the input")
        sizes.append(count)
    return tuple(sizes)


def conv(layer: Layer, weight_index: int = 1) -> list[Shape]:
    """A convolution."""
    data, weight = layer.image_shape(layer.input()), layer.input(weight_index).shape
    groups = layer.attrs.get("group", 1)
    if (
        groups < 1
        or len(data) < 3
        or len(data) != len(weight)
        or data[1] != weight[1] * groups
        or weight[0] % groups
    ):
        raise MalformedLayerError(f"the weights do not suit the input in {groups} group(s)")
    return [image(layer, weight[0], _slide(layer, read.window(layer, weight_index)))]


def conv_transpose(layer: Layer) -> list[Shape]:
    """A transposed convolution."""
    data, weight = layer.image_shape(layer.input()), layer.input(1).shape
    if len(data) < 3 or len(data) != len(weight) or data[1] != weight[0]:
        raise MalformedLayerError("the weights do not suit the input")
    window, rank = read.window(layer), len(data) - 2
    extra = read.counted("output_padding", layer.attrs.get("output_padding") or (0,) * rank, rank)
    if "output_shape" in layer.attrs:
        sizes = list(layer.attrs["output_shape"])[-rank:]
    elif layer.attrs.get("auto_pad", "").startswith("SAME"):
        sizes = [n * stride for n, stride in zip(data[2:], window.strides, strict=True)]
    else:
        sizes = [
            (n - 1) * window.strides[i] + extra[i] + window.span(i) - window.padding(i)
            for i, n in enumerate(data[2:])
        ]
    return [image(layer, weight[1] * layer.attrs.get("group", 1), sizes)]


def pool(layer: Layer) -> list[Shape]:
    """Pooling. Any indices have the result's shape."""
    read.dims(layer, 0, 3, read.ANY_RANK), read.required(layer, "kernel_shape")
    channels = layer.image_shape(layer.input())[1]
    return [image(layer, channels, _slide(layer, read.window(layer)))] * len(layer.outputs)


def global_pool(layer: Layer) -> list[Shape]:
    """One element for each channel."""
    read.dims(layer, 0, 2, read.ANY_RANK)
    shape = layer.image_shape(layer.input())
    return [image(layer, shape[1], (1,) * (len(shape) - 2))]


def gemm(layer: Layer, right_index: int = 1) -> list[Shape]:
    """A product of two matrices, either of which may be transposed."""
    right = read.dims(layer, right_index, 2)
    other_inner, columns = right[:: -1 if layer.attrs.get("transB") else 1]
    if layer.dialect is Dialect.LITERT and other_inner and not layer.input().elements % other_inner:
        return [(layer.input().elements // other_inner, columns)]  # LiteRT flattens the input
    left = read.dims(layer, 0, 1, read.ANY_RANK)
    *rows, inner = left[:-2] + left[-2:][:: -1 if layer.attrs.get("transA") else 1]
    if inner != other_inner:
        raise MalformedLayerError(f"cannot multiply {inner} columns by {other_inner} rows")
    return [(*rows, columns)]


def matmul(layer: Layer, right_index: int = 1) -> list[Shape]:
    """A matrix product, whose leading axes broadcast."""
    left, right = layer.input().shape, layer.input(right_index).shape
    if not (left and right):
        raise MalformedLayerError("a scalar is no matrix")
    inner = right[-2] if len(right) > 1 else right[0]
    if left[-1] != inner:
        raise MalformedLayerError(f"cannot multiply {left[-1]} columns by {inner} rows")
    columns = right[-1:] if len(right) > 1 else ()
    return [broadcast_together([left[:-2], right[:-2]]) + left[-2:-1] + columns]


def einsum(layer: Layer) -> list[Shape]:
    """The sizes of the equation's output indices."""
    equation = read.equation(layer)
    return [tuple(equation.sizes[letter] for letter in equation.result)]


def reduce(layer: Layer) -> list[Shape]:
    """The reduced axes become 1, or are dropped."""
    shape = layer.input().shape
    axes = read.axes(layer, len(shape))
    if not axes and not layer.attrs.get("noop_with_empty_axes"):
        axes = list(range(len(shape)))
    if layer.attrs.get("keepdims", 1):
        return [tuple(1 if i in axes else n for i, n in enumerate(shape))]
    return [tuple(n for i, n in enumerate(shape) if i not in axes)]


def reshape(layer: Layer) -> list[Shape]:
    """The target shape, with its 0 and -1 worked out."""
    data, target = layer.input(), read.integers(layer, "shape", 1)
    sizes = list(target)
    if not layer.attrs.get("allowzero"):
        if 0 in sizes[len(data.shape) :]:
            raise MalformedLayerError(f"the shape {target} copies a size that the input lacks")
        sizes = [data.shape[i] if n == 0 else n for i, n in enumerate(sizes)]
    if sizes.count(-1) == 1:
        # Beside a size of 0, the other sizes decide, as in ONNX Runtime.
        whole = data.elements if all(sizes) else prod(filter(None, data.shape))
        sizes[sizes.index(-1)] = whole // -prod(filter(None, sizes))
    if prod(sizes) != data.elements:
        raise MalformedLayerError(f"{data.elements} elements do not fit the shape {target}")
    return [tuple(sizes)]


def flatten(layer: Layer) -> list[Shape]:
    """The axes before `axis` become the rows, and the rest the columns."""
    shape, axis = layer.input().shape, layer.attrs.get("axis", 1)
    return [(prod(shape[:axis]), prod(shape[axis:]))]


def squeeze(layer: Layer) -> list[Shape]:
    """Axes of size 1 are dropped."""
    shape = layer.input().shape
    axes = read.axes(layer, len(shape)) or [i for i, n in enumerate(shape) if n == 1]
    if any(shape[axis] != 1 for axis in axes):
        raise MalformedLayerError(f"only dimensions of size 1 can be dropped, not axes {axes}")
    return [tuple(n for i, n in enumerate(shape) if i not in axes)]


def unsqueeze(layer: Layer) -> list[Shape]:
    """Axes of size 1 are inserted."""
    sizes = list(layer.input().shape)
    for axis in sorted(read.axes(layer, len(sizes) + len(read.integers(layer, "axes", 1)))):
        sizes.insert(axis, 1)
    return [tuple(sizes)]


def transpose(layer: Layer) -> list[Shape]:
    """The sizes in their new order."""
    return [tuple(layer.input().shape[axis] for axis in read.permutation(layer))]


def concat(layer: Layer) -> list[Shape]:
    """The sizes along the axis add up."""
    shapes = [layer.input(i).shape for i in range(max(len(layer.inputs), 1))]
    shapes = [shape for shape in shapes if prod(shape)] or shapes  # runtimes skip empty inputs
    axis = read.axis_in(layer.attrs.get("axis", 1), len(shapes[0]))
    if len({(len(shape), shape[:axis] + shape[axis + 1 :]) for shape in shapes}) > 1:
        raise MalformedLayerError(f"the inputs differ outside axis {axis}")
    return [(*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])]


def split(layer: Layer) -> list[Shape]:
    """The given parts, or else equal ones."""
    shape, count = layer.input().shape, len(layer.outputs)
    axis = read.axis_in(layer.attrs.get("axis", 0), len(shape))
    share = ceil(shape[axis] / count)
    even = [share] * (count - 1) + [shape[axis] - share * (count - 1)]
    sizes = read.counted("parts", read.integers(layer, "split", 1) or even, count)
    if sum(sizes) != shape[axis]:
        raise MalformedLayerError(f"parts of {sizes} do not add up to {shape[axis]}")
    return [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]


def sliced(layer: Layer) -> list[Shape]:
    """The number of indices kept along each axis."""
    return [tuple(len(kept) for kept in read.slices(layer))]


def gather(layer: Layer) -> list[Shape]:
    """The indices' shape takes the place of the axis."""
    shape = layer.input().shape
    axis = read.axis_in(layer.attrs.get("axis", 0), len(shape))
    return [shape[:axis] + layer.input(1).shape + shape[axis + 1 :]]


def pad(layer: Layer) -> list[Shape]:
    """Each axis grows by its padding."""
    sizes, pads = list(layer.input().shape), read.integers(layer, "pads", 1)
    axes = read.axes(layer, len(sizes), 3) or range(len(sizes))
    read.counted("pads", pads, 2 * len(axes))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        sizes[axis] += before + after
    return [tuple(sizes)]


def resize(layer: Layer) -> list[Shape]:
    """The given sizes, or the input's times the scales."""
    sizes = list(layer.input().shape)
    axes = [read.axis_in(a, len(sizes)) for a in layer.attrs.get("axes", range(len(sizes)))]
    targets = read.integers(layer, "sizes", 3)
    if not targets:
        scales = read.numbers(layer, "scales", 1 if len(layer.inputs) == 2 else 2) or []
        # In single precision, as runtimes do it: 10 × 0.7 must give 7.
        targets = [
            read.whole(float(np.float32(sizes[axis]) * np.float32(scale)), "scales")
            for axis, scale in zip(axes, read.counted("scales", scales, len(axes)), strict=True)
        ]
    elif (policy := layer.attrs.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
        pairs = zip(axes, read.counted("sizes", targets, len(axes)), strict=True)
        ratios = [target / max(sizes[axis], 1) for axis, target in pairs]
        ratio = min(ratios) if policy == "not_larger" else max(ratios)
        targets = [int(ratio * sizes[axis] + 0.5) for axis in axes]
    for axis, size in zip(axes, read.counted("sizes", targets, len(axes)), strict=True):
        sizes[axis] = size
    return [tuple(sizes)]


def expand(layer: Layer) -> list[Shape]:
    """The input, broadcast to the given shape."""
    return [broadcast_together([layer.input().shape, tuple(read.integers(layer, "shape", 1))])]


def tile(layer: Layer) -> list[Shape]:
    """Each axis times its repeats."""
    repeats = read.counted("repeats", read.integers(layer, "repeats", 1), len(layer.input().shape))
    return [tuple(n * times for n, times in zip(layer.input().shape, repeats, strict=True))]


def dimensions(layer: Layer) -> list[Shape]:
    """One number for each of the input's axes."""
    return [(len(layer.input().shape[layer.attrs.get("start") : layer.attrs.get("end")]),)]


def scalar(layer: Layer) -> list[Shape]:
    """One number."""
    return [()]


def filled(layer: Layer) -> list[Shape]:
    """The shape that the input holds."""
    return [tuple(read.integers(layer, "shape", 0))]


def counted(layer: Layer) -> list[Shape]:
    """The number of steps in a Range."""
    start, limit, step = (
        read.number(layer, name, index) for index, name in enumerate(("start", "limit", "delta"))
    )
    if not step:
        raise MalformedLayerError("it cannot count in steps of 0")
    return [(max(ceil((limit - start) / step), 0),)]
