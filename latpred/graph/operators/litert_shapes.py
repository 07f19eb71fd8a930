"""Output shapes of the operators that only LiteRT has."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from latpred.graph import parameters as read
from latpred.graph import shapes as standard
from latpred.graph.shapes import broadcast_together
from latpred.graph.structure import Layer, MalformedLayerError, Shape

Shapes = Callable[[Layer], list[Shape]]


def _values(layer: Layer, index: int) -> Shape:
    return tuple(read.integers(layer, "", index))


def given_by(index: int) -> Shapes:
    """The shape that one input holds."""
    return lambda layer: [_values(layer, index)]


def top_k(layer: Layer) -> list[Shape]:
    """Values and indices, along the last axis."""
    return [layer.input().shape[:-1] + _values(layer, 1)] * 2


def suppression(layer: Layer) -> list[Shape]:
    """The indices, and in version 5 the scores, padded to the cap. Then their number."""
    return [_values(layer, 2)] * (len(layer.outputs) - 1) + [()]


def _image(layer: Layer, channels: int, height: int, width: int) -> list[Shape]:
    batch = layer.input().shape[0]
    return [
        (batch, height, width, channels)
        if layer.channels_last
        else (batch, channels, height, width)
    ]


def depth_to_space(layer: Layer) -> list[Shape]:
    """Channels become blocks of pixels."""
    (_, channels, height, width), size = layer.image_shape(layer.input()), layer.attrs["BlockSize"]
    return _image(layer, channels // size**2, height * size, width * size)


def space_to_depth(layer: Layer) -> list[Shape]:
    """Blocks of pixels become channels."""
    (_, channels, height, width), size = layer.image_shape(layer.input()), layer.attrs["BlockSize"]
    if height % size or width % size:
        raise MalformedLayerError(f"blocks of {size} pixels do not fit the image")
    return _image(layer, channels * size**2, height // size, width // size)


def spectrum(layer: Layer) -> list[Shape]:
    """Half of the last axis is redundant."""
    height, width = _values(layer, 1)
    return [(*layer.input().shape[:-2], height, width // 2 + 1)]


def like(index: int) -> Shapes:
    """The shape of one input."""
    return lambda layer: [layer.input(index).shape]


def detections(layer: Layer) -> list[Shape]:
    """Boxes, classes and scores, padded to the cap. Then their number."""
    count = layer.attrs["max_detections"] * layer.attrs.get("max_classes_per_detection", 1)
    return [(1, count, 4), (1, count), (1, count), (1,)]


def _slid(layer: Layer, window: Shape) -> Shape:
    """The spatial sizes that a window leaves."""
    sizes = []
    extent = layer.input().shape[1:-1]
    for axis, size, full in zip("DHW"[-len(window) :], window, extent, strict=True):
        span = (size - 1) * layer.attrs.get(f"Dilation{axis}Factor", 1) + 1
        starts = full - span + 1 if layer.attrs["Padding"] else full
        sizes.append(-(-starts // layer.attrs[f"Stride{axis}"]))
    return tuple(sizes)


def conv(window: slice, features: int) -> Shapes:
    """A convolution whose weight has its window and its output channels on these axes."""

    def shapes(layer: Layer) -> list[Shape]:
        weight = layer.input(1).shape
        return [(layer.input().shape[0], *_slid(layer, weight[window]), weight[features])]

    return shapes


def pool(layer: Layer) -> list[Shape]:
    """Pooling."""
    batch, *_, channels = layer.input().shape
    window = layer.attrs["FilterHeight"], layer.attrs["FilterWidth"]
    return [(batch, *_slid(layer, window), channels)]


def fully_connected(layer: Layer) -> list[Shape]:
    """The input is flattened to rows, unless it keeps its axes."""
    x, (features, inner) = layer.input(), layer.input(1).shape
    rows = x.shape[:-1] if layer.attrs.get("KeepNumDims") else (x.elements // inner,)
    return [(*rows, features)]


def batch_matmul(layer: Layer) -> list[Shape]:
    """Either operand may be transposed."""
    left, right = layer.input().shape, layer.input(1).shape
    rows = left[-1 if layer.attrs.get("AdjX") else -2]
    columns = right[-2 if layer.attrs.get("AdjY") else -1]
    return [(*broadcast_together([left[:-2], right[:-2]]), rows, columns)]


def recurrent(*weights: int) -> Shapes:
    """Each of these inputs is the matrix on one direction's state."""

    def shapes(layer: Layer) -> list[Shape]:
        if layer.attrs.get("KernelType"):  # the basic LSTM has other inputs
            raise read.UnknownShapeError
        widths = [layer.input(index).shape[1] for index in weights]
        widths = [sum(widths)] if layer.attrs.get("MergeOutputs") else widths
        return [(*layer.input().shape[:-1], width) for width in widths]

    return shapes


def svdf(layer: Layer) -> list[Shape]:
    """Each unit sums `Rank` filters."""
    return [(layer.input().shape[0], layer.input(1).shape[0] // layer.attrs["Rank"])]


def space_to_batch(layer: Layer) -> list[Shape]:
    """Each place in a block becomes an image."""
    shape, block, pads = layer.input().shape, _values(layer, 1), _values(layer, 2)
    sizes = [(shape[i + 1] + sum(pads[2 * i : 2 * i + 2])) // n for i, n in enumerate(block)]
    return [(shape[0] * prod(block), *sizes, *shape[len(block) + 1 :])]


def batch_to_space(layer: Layer) -> list[Shape]:
    """Images are interleaved, and then cropped."""
    shape, block, crops = layer.input().shape, _values(layer, 1), _values(layer, 2)
    sizes = [shape[i + 1] * n - sum(crops[2 * i : 2 * i + 2]) for i, n in enumerate(block)]
    return [(shape[0] // prod(block), *sizes, *shape[len(block) + 1 :])]


def _inserted(shape: Shape, axis: int, size: int) -> list[Shape]:
    axis = read.axis_in(axis, len(shape) + 1)
    return [(*shape[:axis], size, *shape[axis:])]


def pack(layer: Layer) -> list[Shape]:
    """A new axis."""
    return _inserted(layer.input().shape, layer.attrs.get("Axis", 0), len(layer.inputs))


def one_hot(layer: Layer) -> list[Shape]:
    """A new axis for the classes."""
    return _inserted(layer.input().shape, layer.attrs.get("Axis", 0), *_values(layer, 1))


def unpack(layer: Layer) -> list[Shape]:
    """One output for each index of an axis."""
    shape = layer.input().shape
    axis = read.axis_in(layer.attrs.get("Axis", 0), len(shape))
    if shape[axis] != len(layer.outputs):
        raise MalformedLayerError(f"it unpacks {len(layer.outputs)} parts, not {shape[axis]}")
    return [shape[:axis] + shape[axis + 1 :]] * len(layer.outputs)


def gather(layer: Layer) -> list[Shape]:
    """The indices' batch dimensions are the data's too."""
    shape = layer.input().shape
    axis = read.axis_in(layer.attrs.get("Axis", 0), len(shape))
    indices = layer.input(1).shape[layer.attrs.get("BatchDims", 0) :]
    return [shape[:axis] + indices + shape[axis + 1 :]]


def rows(layer: Layer) -> list[Shape]:
    """A row of the table for each key, and from a hash table whether it was found."""
    keys, table = layer.input().shape, layer.input(len(layer.inputs) - 1).shape
    return [keys + table[1:], keys][: len(layer.outputs)]


def sparse_rows(layer: Layer) -> list[Shape]:
    """The last sparse axis is combined."""
    return [_values(layer, 2)[:-1] + layer.input(4).shape[1:]]


def projections(layer: Layer) -> list[Shape]:
    """One number for each hash function if it is sparse, and else one for each bit."""
    hashes = layer.input()
    return [(hashes.shape[0] if layer.attrs["Type"] == 1 else hashes.elements,)]


def segments(layer: Layer) -> list[Shape]:
    """Their number is given, or else follows from the last id."""
    count = _values(layer, 2) or (max(_values(layer, 1), default=-1) + 1,)
    return [count + layer.input().shape[len(layer.input(1).shape) :]]


def diagonal(layer: Layer) -> list[Shape]:
    """Vectors become square matrices."""
    return [layer.input().shape + layer.input().shape[-1:]]


def reduce(layer: Layer) -> list[Shape]:
    """A reduction, in LiteRT's words."""
    attrs = {"keepdims": layer.attrs.get("KeepDims", 0), "noop_with_empty_axes": 1}
    return standard.reduce(replace(layer, attrs=attrs))


def sliced(layer: Layer) -> list[Shape]:
    """The sizes, where only the start is computed."""
    if min(sizes := _values(layer, 2), default=0) < 0:
        raise read.UnknownShapeError
    return [sizes]


def subscript(layer: Layer) -> tuple[Any, ...]:
    """The NumPy index that a strided slice stands for."""
    parts: list[Any] = []
    strides = _values(layer, 3)
    taken = layer.attrs.get("ShrinkAxisMask", 0) | (
        layer.attrs.get("BeginMask", 0) & layer.attrs.get("EndMask", 0)
    )
    # A loop takes one index of some axes and all of the others. Which index changes no shape.
    is_open = layer.input(1).value is None and all(taken >> i & 1 for i in range(len(strides)))
    starts, ends = ((0,) * len(strides) if is_open else _values(layer, i) for i in (1, 2))
    for axis, (start, end, step) in enumerate(zip(starts, ends, strides, strict=True)):
        on = {key for key, x in layer.attrs.items() if key.endswith("Mask") and x >> axis & 1}
        if "EllipsisMask" in on:
            parts.append(...)
        elif "NewAxisMask" in on:
            parts.append(None)
        elif "ShrinkAxisMask" in on:
            parts.append(start)
        else:
            end += start if layer.attrs.get("Offset") else 0
            first, last = None if "BeginMask" in on else start, None if "EndMask" in on else end
            parts.append(slice(first, last, step))
    return tuple(parts)


def strided_slice(layer: Layer) -> list[Shape]:
    """NumPy works it out on an array that takes no memory."""
    return [np.broadcast_to(False, layer.input().shape)[subscript(layer)].shape]


def broadcast_arguments(layer: Layer) -> list[Shape]:
    """The longer of two shapes."""
    return [(max(layer.input().elements, layer.input(1).elements),)]


def samples(layer: Layer) -> list[Shape]:
    """So many draws for each row."""
    return [layer.input().shape[:1] + _values(layer, 1)]


def dilated(layer: Layer) -> list[Shape]:
    """Gaps between the elements."""
    pairs = zip(layer.input().shape, _values(layer, 1), strict=True)
    return [tuple((size - 1) * factor + 1 for size, factor in pairs)]


def reduce_window(layer: Layer) -> list[Shape]:
    """A window on every axis, without padding."""
    axes = zip(layer.input().shape, *(_values(layer, index) for index in (2, 3, 4)), strict=True)
    return [tuple((n - (size - 1) * gap - 1) // stride + 1 for n, size, stride, gap in axes)]
