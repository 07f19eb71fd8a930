"""A kernel's shape as a runtime's loops see it: its window, its channels and its runs."""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil, prod

from latpred.fusion.kernel import Kernel
from latpred.graph import parameters
from latpred.graph.structure import Shape
from latpred.graph.traits import Category, Operator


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
    if main is not None:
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
        channels, out_channels = (s[1] if len(s) > 1 else prod(s) for s in (source, result))
        columns = source[-1] if len(source) > 2 else 1
        rows = prod(source) // max(channels * columns, 1)
        return Geometry(channels, out_channels, rows=rows, columns=columns)
    window, given = parameters.window(main), main.image_shape(main.input())
    batch, out_channels, rows, columns = main.image_shape(main.output)
    # A Pad that was fused in shows as a smaller input.
    extent = source[2:] if len(source) == 4 else given[2:]
    overhang = [
        max((count - 1) * window.strides[axis] + window.span(axis) - extent[axis], 0)
        for axis, count in enumerate((rows, columns))
    ]
    outside = overhang[0] * (overhang[0] + 2) / (4 * window.strides[0] * window.dilations[0])
    return Geometry(
        channels=given[1],
        out_channels=out_channels,
        groups=main.attrs.get("group", 1) if operator.mixes_values else max(out_channels, 1),
        rows=batch * rows,
        columns=columns,
        window_rows=window.size[0],
        window_columns=window.size[1],
        stride=window.strides[1],
        dilation=window.dilations[1],
        border_columns=min(ceil(overhang[1] / window.strides[1]), columns),
        rows_inside=max(1 - outside / (rows * window.size[0]), 1 / window.size[0]),
    )


def run_length(kernel: Kernel, operator: Operator) -> int:
    """How many neighbouring elements a kernel that moves or reduces data handles at once."""
    main, shape = kernel.main, kernel.source.shape
    if main is not None and main.op == "Transpose":
        order = parameters.permutation(main)
        moved = [axis for axis, source in enumerate(order) if axis != source]
        return prod(shape[max(moved, default=-1) + 1 :])
    shapes = [tensor.shape for tensor in (*kernel.inputs, *kernel.outputs)]
    if main is not None and operator.category is Category.ARITHMETIC:
        shapes += [tensor.shape for tensor in main.weights]
    return prod(shape) if shapes.count(shape) == len(shapes) else _shared_run(*shapes)


@lru_cache(maxsize=1024)
def _shared_run(*shapes: Shape) -> int:
    """Trailing axes that all tensors share, or that all but the largest lack, form one run."""
    largest, run, pattern = max(shapes, key=prod), 1, None
    for back, size in enumerate(reversed(largest), 1):
        present = [len(other) >= back and other[-back] == size for other in shapes]
        if size > 1 and pattern not in (None, present):
            break
        run, pattern = run * size, present if size > 1 else pattern
    return run


def window_terms(kernel: Kernel, shape: Geometry) -> list[float]:
    """Vector code counts on whole blocks of channels, and is slower at an image's border."""
    taps = shape.window_rows * shape.window_columns * shape.rows_inside
    positions = shape.rows * shape.columns
    depth = max(shape.channels // max(shape.groups, 1), 1)
    width = shape.out_channels // max(shape.groups, 1)
    each_alone = depth == 1 and shape.groups == shape.out_channels
    direct = kernel.writes_blocked > kernel.reads_blocked

    def pairs(in_block: int, out_block: int) -> int:
        """Of an input and an output channel, with both counts rounded up to whole blocks."""
        if each_alone:
            return shape.out_channels + -shape.out_channels % out_block
        inputs = depth if direct else depth + -depth % in_block
        return shape.groups * inputs * (width + -width % out_block)

    narrow, wide = pairs(16, 16), pairs(16, 64)
    return [
        positions * taps * pairs(8, 8),
        positions * taps * narrow,
        positions * taps * pairs(16, 32),
        positions * taps * wide,
        shape.rows * shape.border_columns * taps * narrow,
        shape.rows * taps * narrow,
        shape.rows * wide,
        positions * narrow,
        positions * taps * shape.channels,
        positions * taps * shape.channels * (shape.stride > 1),
        shape.groups,
    ]
