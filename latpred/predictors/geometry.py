"""A kernel's shape as a runtime's loops see it: its window, its channels and its runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, prod

from latpred.fusion.kernel import Kernel
from latpred.graph import parameters
from latpred.graph.structure import Shape, Tensor
from latpred.graph.traits import Category, Operator

_ARITHMETIC = Category.ARITHMETIC  # looking a member up is slow


@dataclass(slots=True)
class Geometry:
    """Any kernel, seen as a window that slides over an image."""

    channels: int
    out_channels: int
    groups: int = 1
    rows: int = 1  # of the output, over the whole batch
    columns: int = 1
    window_rows: int = 1
    window_columns: int = 1
    stride: int = 1
    dilation: int = 1
    border_columns: int = 0  # outputs in each row whose window overlaps the padding
    rows_inside: float = 1.0  # the share of the window's rows that lie inside the image


def geometry_of(kernel: Kernel, operator: Operator) -> Geometry:
    main = kernel.main
    source, result = kernel.source.shape, kernel.outputs[0].shape
    if main is not None and main.channels_last:
        source, result = main.image_shape(kernel.source), main.image_shape(kernel.outputs[0])
    if main is not None and operator.affine and not operator.windowed and main.output.shape:
        rows = prod(main.output.shape[:-1])
        depth = (
            main.input().shape[-1] if main.op == "MatMul" else main.input().elements // max(rows, 1)
        )
        if main.input(1).constant:
            return Geometry(depth, main.output.shape[-1], rows=rows)
        products = max(prod(main.output.shape[:-2]), 1)  # each is a call of its own
        return Geometry(
            depth * products, main.output.shape[-1] * products, products, rows // products
        )
    if main is None or not operator.windowed or len(main.output.shape) != 4:
        channels = source[1] if len(source) > 1 else prod(source)
        out_channels = result[1] if len(result) > 1 else prod(result)
        columns = source[-1] if len(source) > 2 else 1
        rows = prod(source) // (channels * columns or 1)
        return Geometry(channels, out_channels, 1, rows, columns)
    window, given = parameters.window(main), main.image_shape(main.input())
    batch, out_channels, rows, columns = main.image_shape(main.output)
    # A Pad that was fused in shows as a smaller input.
    extent = source[2:] if len(source) == 4 else given[2:]
    groups = main.attrs.get("group", 1) if operator.mixes_values else max(out_channels, 1)
    sliding = _sliding(window, extent, rows, columns)
    return Geometry(given[1], out_channels, groups, batch * rows, columns, *sliding)


@lru_cache(maxsize=4096)
def _sliding(
    window: parameters.Window, extent: Shape, rows: int, columns: int
) -> tuple[int, int, int, int, int, float]:
    """The fields of a `Geometry` from `window_rows` on."""
    overhang = [
        max((count - 1) * window.strides[axis] + window.span(axis) - extent[axis], 0)
        for axis, count in enumerate((rows, columns))
    ]
    outside = overhang[0] * (overhang[0] + 2) / (4 * window.strides[0] * window.dilations[0])
    return (
        window.size[0],
        window.size[1],
        window.strides[1],
        window.dilations[1],
        min(ceil(overhang[1] / window.strides[1]), columns),
        max(1 - outside / ((rows or 1) * window.size[0]), 1 / window.size[0]),
    )


def run_length(kernel: Kernel, operator: Operator) -> int:
    """How many neighbouring elements a kernel that moves or reduces data handles at once."""
    main, shape = kernel.main, kernel.source.shape
    if main is not None and main.op == "Transpose":
        order = parameters.permutation(main)
        moved = [axis for axis, source in enumerate(order) if axis != source]
        return prod(shape[max(moved, default=-1) + 1 :])
    tensors = kernel.inputs + kernel.outputs
    if main is not None and operator.category is _ARITHMETIC:
        tensors += main.weights
    largest, is_alike = tensors[0], True
    for tensor in tensors:
        is_alike &= tensor.shape == shape
        largest = tensor if tensor.elements > largest.elements else largest
    return largest.elements if is_alike else _shared_run(largest.shape, tensors)


def _shared_run(largest: Shape, tensors: Sequence[Tensor]) -> int:
    """Trailing axes that all tensors share, or that all but the largest lack, form one run."""
    run, pattern = 1, None
    for back, size in enumerate(reversed(largest), 1):
        if size > 1:
            present = 0  # a bit for each tensor
            for x in tensors:
                present += present + (len(x.shape) >= back and x.shape[-back] == size)
            if pattern is not None and pattern != present:
                break
            pattern = present
        run *= size
    return run


def window_terms(kernel: Kernel, shape: Geometry) -> list[float]:
    """Vector code counts on whole blocks of channels, and is slower at an image's border."""
    taps = shape.window_rows * shape.window_columns * shape.rows_inside
    rows, groups, positions = shape.rows, shape.groups, shape.rows * shape.columns
    depth, width = shape.channels // (groups or 1) or 1, shape.out_channels // (groups or 1)
    # Pairs of an input and an output channel, with both counts rounded up to whole blocks.
    if depth == 1 and groups == shape.out_channels:
        by_8, by_16, width = 1, 1, groups
    elif kernel.writes_blocked > kernel.reads_blocked:  # it reads plain channels directly
        by_8 = by_16 = groups * depth
    else:
        by_8, by_16 = groups * (depth + -depth % 8), groups * (depth + -depth % 16)
    narrow, wide = by_16 * (width + -width % 16), by_16 * (width + -width % 64)
    steps = positions * taps
    return [
        steps * (by_8 * (width + -width % 8)),
        steps * narrow,
        steps * (by_16 * (width + -width % 32)),
        steps * wide,
        rows * shape.border_columns * taps * narrow,
        rows * taps * narrow,
        rows * wide,
        positions * narrow,
        steps * shape.channels,
        steps * shape.channels * (shape.stride > 1),
        groups,
    ]
