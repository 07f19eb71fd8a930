"""ONNX's operators that select, place, sort or accumulate elements by their indices."""

from collections.abc import Callable
from functools import partial
from math import log, log2, prod
from typing import Any

import numpy as np

from latpred.graph import macs, shapes, variants
from latpred.graph import parameters as read
from latpred.graph.operators.families import INT64, inferred, movement
from latpred.graph.structure import Array, Layer, MalformedLayerError, Shape
from latpred.graph.traits import Category, Operator, Saved, first_input_type

_HEAP_STEP = 6  # operations for each level: it compares and moves values and their indices


def _values(layer: Layer, index: int) -> Array:
    if (values := layer.input(index).value) is None:
        raise read.UnknownShapeError
    return values


def _axis(layer: Layer, default: int) -> int:
    return read.axis_in(layer.attrs.get("axis", default), len(layer.input().shape))


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _slice_shape(layer: Layer) -> Shape:
    """What each tuple of indices selects."""
    shape = layer.input().shape
    indexed = layer.attrs.get("batch_dims", 0) + read.dims(layer, 1, 1, read.ANY_RANK)[-1]
    if indexed > len(shape):
        raise MalformedLayerError(f"its indices are for {indexed} dimensions")
    return shape[indexed:]


def _by_slices(layer: Layer) -> str:
    return "elements" if prod(_slice_shape(layer)) == 1 else ""


def _reducing(layer: Layer) -> str:
    return "" if layer.attrs.get("reduction", "none") == "none" else "reducing"


def _scatter_macs(layer: Layer) -> int:
    """It copies the data, then writes the updates."""
    return layer.output.elements + layer.input(2).elements


def _scattered(layer: Layer, values: list[Array]) -> Any:
    data, indices, updates = values
    result, places = data.copy(), tuple(np.moveaxis(indices, -1, 0))
    if _reducing(layer):
        functions = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        functions[layer.attrs["reduction"]].at(result, places, updates)
    else:
        result[places] = updates
    return result


def _gathered(layer: Layer, values: list[Array]) -> Any:
    data, indices = values
    places: list[Any] = list(np.indices(indices.shape))
    places[_axis(layer, 0)] = indices
    return data[tuple(places)]


def _top(layer: Layer) -> list[Shape]:
    shape, axis, count = layer.input().shape, _axis(layer, -1), read.integer(layer, "k", 1)
    if count > shape[axis]:
        raise MalformedLayerError(f"it cannot take the top {count} of {shape[axis]}")
    return [_resized(shape, axis, count)] * 2


def _top_macs(layer: Layer) -> int:
    """A scan, in which about k ln(n/k) elements enter a heap, which is then sorted."""
    given, kept = layer.input().elements, max(layer.output.elements, 1)
    count = layer.output.shape[_axis(layer, -1)]
    return given + int(_HEAP_STEP * kept * log2(count + 1) * (1 + log(max(given / kept, 1))))


def _sorting_macs(layer: Layer) -> int:
    return layer.input().elements * max(layer.input().elements.bit_length(), 1)


def _non_zero(layer: Layer) -> list[Shape]:
    return [(max(len(layer.input().shape), 1), int(np.count_nonzero(_values(layer, 0))))]


def _compressed(layer: Layer) -> list[Shape]:
    is_flat = "axis" not in layer.attrs
    shape, axis = (
        ((layer.input().elements,), 0) if is_flat else (layer.input().shape, _axis(layer, 0))
    )
    return [_resized(shape, axis, int(np.count_nonzero(_values(layer, 1).ravel()[: shape[axis]])))]


def _one_hot(layer: Layer) -> list[Shape]:
    shape = layer.input().shape
    axis = read.axis_in(layer.attrs.get("axis", -1), len(shape) + 1)
    return [(*shape[:axis], read.positive(layer, "depth", 1), *shape[axis:])]


def _running_axis(layer: Layer) -> str:
    try:
        return variants.along(layer, read.integer(layer, "axis", 1, -1))
    except read.UnknownShapeError:
        return ""


def _running(function: Callable[..., Any], neutral: int) -> Operator:
    def fold(layer: Layer, values: list[Array]) -> Any:
        axis, step = read.integer(layer, "axis", 1), -1 if layer.attrs.get("reverse") else 1
        rows = np.moveaxis(values[0], axis, 0)[::step]
        if layer.attrs.get("exclusive"):
            rows = np.concatenate([np.full_like(rows[:1], neutral), rows[:-1]])
        return np.moveaxis(function(rows, axis=0)[::step], 0, axis)

    return Operator(Category.OTHER, shapes.same, variant=_running_axis, fold=fold)


_gather = partial(movement, macs=macs.per_output, saved=Saved.INPUTS, looks_up=True)
_scatter = partial(movement, shapes.same, _scatter_macs, saved=Saved.INPUTS)

ROWS: dict[str, Operator] = {
    "GatherElements": _gather(lambda x: [read.dims(x, 1, len(x.input().shape))], fold=_gathered),
    "GatherND": _gather(lambda x: [x.input(1).shape[:-1] + _slice_shape(x)], variant=_by_slices),
    **dict.fromkeys(("Scatter", "ScatterElements"), _scatter(_reducing)),
    "ScatterND": _scatter(lambda x: variants.joined(_by_slices(x), _reducing(x)), _scattered),
    "TensorScatter": movement(shapes.same),
    "ReverseSequence": movement(shapes.same),
    "Trilu": movement(shapes.same),
    "Compress": movement(_compressed),
    "OneHot": Operator(Category.OTHER, _one_hot, dtypes=(lambda x: x.input(2).dtype,)),
    "NonZero": Operator(
        Category.OTHER,
        _non_zero,
        fold=lambda _, values: np.array(np.nonzero(np.atleast_1d(values[0]))),
        dtypes=INT64,
        depends_on_data=True,
    ),
    "TopK": Operator(
        Category.OTHER,
        _top,
        _top_macs,
        lambda x: variants.along(x, _axis(x, -1)),
        dtypes=(first_input_type, *INT64),
    ),
    "Unique": Operator(Category.OTHER, shapes.declared, _sorting_macs, depends_on_data=True),
    "CumSum": _running(np.cumsum, 0),
    "CumProd": _running(np.cumprod, 1),
    "LogCumSumExp": inferred(Category.OTHER, macs.each_element(3)),
}
