"""Values of layers whose inputs are all small constants: the arithmetic behind computed shapes."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from latpred.graph import parameters as read
from latpred.graph.structure import Array, Layer

Fold = Callable[[Layer, list[Array]], Any]


def applying(function: Callable[..., Any]) -> Fold:
    """A fold that calls a function on all inputs."""
    return lambda layer, values: function(*values)


def combining(function: Callable[[Any, Any], Any]) -> Fold:
    """A fold for any number of inputs."""
    return lambda layer, values: reduce(function, values)


def reducing(function: Callable[..., Any]) -> Fold:
    """A fold for a reduction."""

    def fold(layer: Layer, values: list[Array]) -> Any:
        if layer.output.elements == values[0].size:
            return values[0]
        return function(values[0], axis=tuple(read.axes(layer, values[0].ndim)) or None)

    return fold


def unchanged(layer: Layer, values: list[Array]) -> Any:
    """The caller gives every folded value its output's shape and type."""
    return values[0]


def divide(layer: Layer, values: list[Array]) -> Any:
    """The quotient, as ONNX's Div gives it."""
    left, right = values
    if left.dtype.kind == "f":
        return left / right
    return np.sign(left) * np.sign(right) * (abs(left) // abs(right))  # towards zero


def modulo(layer: Layer, values: list[Array]) -> Any:
    """The remainder, as ONNX's Mod gives it."""
    return (np.fmod if layer.attrs.get("fmod") else np.mod)(values[0], values[1])


def clip(layer: Layer, values: list[Array]) -> Any:
    """The input, held between the limits."""
    low, high = read.numbers(layer, "min", 1), read.numbers(layer, "max", 2)
    raised = np.maximum(values[0], low[0]) if low else values[0]
    return np.minimum(raised, high[0]) if high else raised


def relu(layer: Layer, values: list[Array]) -> Any:
    """The input, with nothing below zero."""
    return np.maximum(values[0], 0)


def infinite(layer: Layer, values: list[Array]) -> Any:
    """Where the input is an infinity of a sign that counts."""
    signs = {"detect_negative": -np.inf, "detect_positive": np.inf}
    return np.isin(values[0], [end for name, end in signs.items() if layer.attrs.get(name, 1)])


def transpose(layer: Layer, values: list[Array]) -> Any:
    """The input with its axes reordered."""
    return values[0].transpose(read.permutation(layer))


def concat(layer: Layer, values: list[Array]) -> Any:
    """The inputs joined along the axis."""
    return np.concatenate(values, axis=layer.attrs.get("axis", 1))


def split(layer: Layer, values: list[Array]) -> Any:
    """A part of the input for each output."""
    axis = layer.attrs.get("axis", 0)
    return np.split(values[0], np.cumsum([t.shape[axis] for t in layer.outputs])[:-1], axis)


def sliced(layer: Layer, values: list[Array]) -> Any:
    """The part of the input that a Slice keeps."""
    return values[0][np.ix_(*(np.array(kept, dtype=int) for kept in read.slices(layer)))]


def gather(layer: Layer, values: list[Array]) -> Any:
    """The input's entries at the indices."""
    return np.take(values[0], values[1], axis=layer.attrs.get("axis", 0))


def expand(layer: Layer, values: list[Array]) -> Any:
    """The input, broadcast to the output's shape."""
    return np.broadcast_to(values[0], layer.output.shape)


def dimensions(layer: Layer, values: list[Array]) -> Any:
    """The input's shape."""
    return layer.input().shape[layer.attrs.get("start") : layer.attrs.get("end")]


def size(layer: Layer, values: list[Array]) -> Any:
    """The input's number of elements."""
    return layer.input().elements


def filled(layer: Layer, values: list[Array]) -> Any:
    """The output's shape, filled with one value."""
    return np.full(layer.output.shape, np.ravel(layer.attrs.get("value", 0))[0])


def counted(layer: Layer, values: list[Array]) -> Any:
    """The numbers of a Range."""
    start, _, step = (value.item() for value in values)
    return start + step * np.arange(layer.output.elements)


def pad(layer: Layer, values: list[Array]) -> Any:
    """The input with its padding. Negative padding crops it."""
    data, pads, mode = (
        values[0],
        read.integers(layer, "pads", 1),
        layer.attrs.get("mode", "constant"),
    )
    axes = read.axes(layer, data.ndim, 3) or range(data.ndim)
    widths, kept = [(0, 0)] * data.ndim, [slice(None)] * data.ndim
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        widths[axis] = max(before, 0), max(after, 0)
        kept[axis] = slice(max(-before, 0), min(after, 0) or None)
    filling = {"constant_values": read.number(layer, "value", 2, 0)} if mode == "constant" else {}
    return np.pad(data[tuple(kept)], widths, mode, **filling) if data.ndim else data
