"""Shapes that the generated networks lack, and at which runtimes leave their usual code."""

from collections.abc import Callable
from math import prod

from latpred.graph.operators import operator_of
from latpred.graph.structure import Layer
from latpred.graph.traits import Category
from latpred.predictors.features import Description

_SHORT_ROW, _MANY_ROWS = 4, 4096  # starting a row then costs more than its elements do
_WIDEST_POOL, _WIDEST_UPSAMPLING = 13, 4
_LARGE_BATCH, _FEWEST_UNITS = 64, 16


def _has_short_rows(layer: Layer, row: int) -> bool:
    return row <= _SHORT_ROW and layer.input().elements >= _MANY_ROWS * max(row, 1)


def _along_rows(layer: Layer, described: Description) -> bool:
    is_usual = described.type.kind == layer.op
    return is_usual and _has_short_rows(layer, prod(layer.input().shape[-1:]))


def _normalisation(layer: Layer, described: Description) -> bool:
    shape = layer.input().shape
    return _has_short_rows(layer, prod(shape[-2:] if len(shape) > 3 else shape[-1:]))


def _by_runs(layer: Layer, described: Description) -> bool:
    if described.features.run_length > _SHORT_ROW or described.type.form or layer.channels_last:
        return False
    return _has_short_rows(layer, prod(layer.input().shape[-1:]))


def _pooling(layer: Layer, described: Description) -> bool:
    x = described.features
    return x.columns > 1 and x.kernel_width > max(_WIDEST_POOL, 2 * x.stride)


def _convolution(layer: Layer, described: Description) -> bool:
    x = described.features
    before = prod(layer.image_shape(layer.input())[-1:])
    after = prod(layer.image_shape(layer.output)[-1:])
    if after > _WIDEST_UPSAMPLING * (before + 1):
        return True
    is_mostly_padding = x.dilation > 1 and x.dilation * (x.kernel_width - 1) > x.columns
    return is_mostly_padding or (after == 1 and prod(layer.output.shape[:1]) >= _LARGE_BATCH)


def _product(layer: Layer, described: Description) -> bool:
    if not operator_of(layer.op).affine or (weight := layer.optional(1)) is None:
        return False
    is_named = "dynamic" in described.type.kind
    return len(weight.shape) == 1 or not (weight.constant or is_named)


def _recurrent(layer: Layer, described: Description) -> bool:
    return bool(0 < layer.attrs.get("hidden_size", 0) < _FEWEST_UNITS)


# Each test, and how many times off a predictor has been for the shapes that it finds.
_TESTS: dict[Category, tuple[Callable[[Layer, Description], bool], float]] = {
    Category.SOFTMAX: (_along_rows, 10),
    Category.REDUCTION: (_along_rows, 4),
    Category.NORMALISATION: (_normalisation, 10),
    Category.ARITHMETIC: (_by_runs, 6),
    Category.MOVEMENT: (_by_runs, 6),
    Category.POOLING: (_pooling, 30),
    Category.CONVOLUTION: (_convolution, 3),
    Category.MATRIX_PRODUCT: (_product, 5),
    Category.RECURRENT: (_recurrent, 10),
}


def oddness_of(layer: Layer, described: Description) -> float:
    """The factor by which its type's predictor may be off, either way; 1 for a usual shape."""
    row = _TESTS.get(operator_of(layer.op).category)
    return row[1] if row and row[0](layer, described) else 1.0
