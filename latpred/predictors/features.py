"""Describes a kernel in numbers: its type, its linear terms, and its forest's features.

Stored predictors depend on the meaning and order of these, so a change needs a new profile format.
Only a new term at the end does not: older predictors give it no weight.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from math import ceil, gcd, log2, prod

from latpred.fusion.kernel import Kernel
from latpred.fusion.phases import OPTIMISER, WEIGHTS_ONLY
from latpred.fusion.search import Grouping
from latpred.graph import parameters
from latpred.graph.learning import learned
from latpred.graph.precision import with_precision
from latpred.graph.structure import Graph, Layer, Tensor

# The first terms are enough for a type with few samples, and for an unknown operator.
BASIC_TERMS = 4
TERMS = 34
FEATURES = 26

_WINDOWED = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "ConvInteger")
_RECURRENT = ("LSTM", "GRU", "RNN")
# Fused activations of about equal cost.
_ACTIVATIONS = (
    {"Relu"},
    {"Clip"},
    {"LeakyRelu"},
    {"HardSigmoid", "HardSwish", "GatedHardSigmoid"},
    {"Sigmoid", "Tanh", "Elu", "Swish", "Gelu"},
)
_DEPTHWISE_TILES = (9, 25)  # window sizes for which LiteRT has code of their own
_CACHE_BYTES = (1 << 18, 1 << 20, 1 << 22)
_LAST_CACHE_BYTES = 16 << 20
_WEIGHT_CACHE_BYTES = (*_CACHE_BYTES, _LAST_CACHE_BYTES)
_NO_WINDOW_TERMS = (0,) * 11
_STAYS_WARM_WORK = 20_000_000
_LARGEST_REUSED_BYTES = 32 << 20  # glibc maps a larger block anew each time


@dataclass(frozen=True, slots=True)
class Description:
    type: str
    terms: tuple[float, ...]
    features: tuple[float, ...]


@dataclass(slots=True)
class _Geometry:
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


def _geometry(kernel: Kernel) -> _Geometry:
    main = kernel.main
    source, result = kernel.source.shape, kernel.outputs[0].shape
    if main is not None:
        source, result = main.image_shape(kernel.source), main.image_shape(kernel.outputs[0])
    if main is not None and main.op in ("Gemm", "MatMul") and main.output.shape:
        rows = prod(main.output.shape[:-1])
        depth = (
            main.input().shape[-1] if main.op == "MatMul" else main.input().elements // max(rows, 1)
        )
        if main.input(1).constant:
            return _Geometry(depth, main.output.shape[-1], rows=rows)
        products = max(prod(main.output.shape[:-2]), 1)  # each is a call of its own
        return _Geometry(
            depth * products, main.output.shape[-1] * products, products, rows // products
        )
    if main is None or main.op not in _WINDOWED or len(main.output.shape) != 4:
        channels, out_channels = (s[1] if len(s) > 1 else prod(s) for s in (source, result))
        columns = source[-1] if len(source) > 2 else 1
        rows = prod(source) // max(channels * columns, 1)
        return _Geometry(channels, out_channels, rows=rows, columns=columns)
    window, given = parameters.window(main), main.image_shape(main.input())
    batch, out_channels, rows, columns = main.image_shape(main.output)
    # A Pad that was fused in shows as a smaller input.
    extent = source[2:] if len(source) == 4 else given[2:]
    overhang = [
        max((count - 1) * window.strides[axis] + window.span(axis) - extent[axis], 0)
        for axis, count in enumerate((rows, columns))
    ]
    outside = overhang[0] * (overhang[0] + 2) / (4 * window.strides[0] * window.dilations[0])
    return _Geometry(
        channels=given[1],
        out_channels=out_channels,
        groups=main.attrs.get("group", 1) if "Conv" in main.op else out_channels,
        rows=batch * rows,
        columns=columns,
        window_rows=window.size[0],
        window_columns=window.size[1],
        stride=window.strides[1],
        dilation=window.dilations[1],
        border_columns=min(ceil(overhang[1] / window.strides[1]), columns),
        rows_inside=max(1 - outside / (rows * window.size[0]), 1 / window.size[0]),
    )


def _run_length(kernel: Kernel) -> int:
    """How many neighbouring elements a kernel that moves or reduces data handles at once."""
    main, shape = kernel.main, kernel.source.shape
    if main is not None and main.op == "Transpose":
        order = parameters.permutation(main)
        moved = [axis for axis, source in enumerate(order) if axis != source]
        return prod(shape[max(moved, default=-1) + 1 :])
    shapes = [tensor.shape for tensor in (*kernel.inputs, *kernel.outputs)]
    if main is not None and main.op in ("Add", "Sub", "Mul", "Div"):
        shapes += [tensor.shape for tensor in main.weights]
    if shapes.count(shape) == len(shapes):
        return prod(shape)
    # Trailing axes that all tensors share, or that all but the largest lack, form one run.
    largest, run, pattern = max(shapes, key=prod), 1, None
    for back, size in enumerate(reversed(largest), 1):
        present = [len(other) >= back and other[-back] == size for other in shapes]
        if size > 1 and pattern not in (None, present):
            break
        run, pattern = run * size, present if size > 1 else pattern
    return run


def _transposition(layer: Layer) -> str:
    """Runtimes have fast code to copy runs and to turn matrices, and slow code for the rest."""
    sizes = layer.input().shape
    order = [axis for axis in parameters.permutation(layer) if sizes[axis] > 1]
    ranks = sorted(order)
    places = [ranks.index(axis) for axis in order]
    blocks = [place for i, place in enumerate(places) if not i or place != places[i - 1] + 1]
    if not order or order[-1] == ranks[-1]:
        return "runs"
    return "matrices" if len(blocks) - (blocks[0] == 0) == 2 else "elements"


def _type_of(kernel: Kernel, shape: _Geometry) -> str:
    form = ""
    if kernel.kind == "Conv":
        pointwise = shape.window_rows * shape.window_columns == 1
        direct = kernel.writes_blocked and not kernel.reads_blocked
        form = "direct" if direct else "pointwise" if pointwise else "spatial"
    elif kernel.kind == "Conv.depthwise" and kernel.main and "channels_last" in kernel.main.attrs:
        taps = shape.window_rows * shape.window_columns
        form = next((str(tile) for tile in _DEPTHWISE_TILES if taps <= tile), "large")
    elif kernel.kind == "Conv.depthwise" and not (kernel.writes_blocked or kernel.precision):
        form = "3x3" if (shape.window_rows, shape.window_columns, shape.stride) == (3, 3, 1) else ""
    elif kernel.kind == "Transpose" and kernel.main:
        form = _transposition(kernel.main)
    elif kernel.kind == "LayerNormalization" and len(kernel.inputs) > 1:
        form = "joining"
    elif kernel.kind in ("Conv.1d", "Conv.3d", "ConvInteger") and kernel.main:
        form = "grouped" if kernel.main.attrs.get("group", 1) > 1 else ""
    kind = with_precision(kernel.kind, kernel.precision)
    return "/".join((kind, form, "blocked" if kernel.writes_blocked else "plain"))


def _rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _window_terms(kernel: Kernel, shape: _Geometry) -> list[float]:
    """Vector code works on whole blocks of channels, and is slower at an image's border."""
    taps = shape.window_rows * shape.window_columns * shape.rows_inside
    positions = shape.rows * shape.columns
    depth = max(shape.channels // max(shape.groups, 1), 1)
    each_alone = depth == 1 and shape.groups == shape.out_channels
    direct = kernel.writes_blocked > kernel.reads_blocked

    def pairs(in_block: int, out_block: int) -> int:
        if each_alone:
            return _rounded_up(shape.out_channels, out_block)
        inputs = depth if direct else _rounded_up(depth, in_block)
        return shape.groups * inputs * _rounded_up(shape.out_channels // shape.groups, out_block)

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


def describe_kernels(grouping: Grouping) -> list[Description]:
    """Networks repeat their blocks, so kernels that are alike share one description."""
    firsts: dict[Hashable, Kernel] = {}
    alike = [firsts.setdefault(_likeness(kernel), kernel) for kernel in grouping.kernels]
    works = {kernel: kernel.work for kernel in firsts.values()}
    if any(kernel.phase for kernel in works):
        described = {x: _describe_phase(x, work) for x, work in works.items()}
        return [described[kernel] for kernel in alike]
    graph_work = sum([works[kernel] for kernel in alike if kernel.layers])
    described = {x: _describe(x, work, grouping.graph, graph_work) for x, work in works.items()}
    return [described[kernel] for kernel in alike]


def _likeness(kernel: Kernel) -> Hashable:
    """All that a description may depend on. That leaves out names, and the values of constants."""
    main, tensors = kernel.main, [*kernel.inputs, None, *kernel.outputs]
    if main is not None:
        tensors += (None, *main.outputs, None, *main.inputs)
    return (
        kernel.kind,
        kernel.precision,
        kernel.followers,
        kernel.phase,
        kernel.reads_blocked,
        kernel.writes_blocked,
        main and (main.op, repr(main.attrs)),
        *[t and (t.shape, t.dtype, t.constant) for t in tensors],
    )


def _describe(kernel: Kernel, work: int, graph: Graph, graph_work: int) -> Description:
    shape, run = _geometry(kernel), max(_run_length(kernel), 1)
    input_bytes = _bytes_of(kernel.inputs)
    output_bytes = _bytes_of(kernel.outputs)
    weight_bytes = _weight_bytes(kernel.main)
    activations = [not members.isdisjoint(kernel.followers) for members in _ACTIVATIONS]
    # In a large or slow model, data has left the cache by the time that it is needed again.
    coldness = min(graph.weight_bytes / _LAST_CACHE_BYTES, 2)
    cold_start = min(log2(max(graph_work / _STAYS_WARM_WORK, 1)) / 5, 1)
    slides = kernel.main is not None and kernel.main.op in (*_WINDOWED, "Gemm", "MatMul")
    terms = (
        1,
        work,
        input_bytes + output_bytes,
        weight_bytes,
        output_bytes,
        weight_bytes * coldness,
        cold_start,
        len(kernel.inputs),
        max(input_bytes, output_bytes) / run,
        *[max(input_bytes + output_bytes - size, 0) for size in _CACHE_BYTES],
        *[output_bytes * present for present in activations],
        *(_window_terms(kernel, shape) if slides else _NO_WINDOW_TERMS),
        # Weights that do not fit a cache are fetched again for every few outputs.
        *[
            work * (1 - size / weight_bytes) if weight_bytes > size else 0
            for size in _WEIGHT_CACHE_BYTES
        ],
        *_recurrence(kernel.main),
    )
    features = (
        work,
        input_bytes,
        output_bytes,
        input_bytes + output_bytes,
        weight_bytes,
        graph_work,
        graph.weight_bytes,
        graph.weight_bytes + 2 * graph.largest_activation_bytes,
        work / max(input_bytes + output_bytes + weight_bytes, 1),
        shape.channels // shape.groups,
        shape.out_channels // shape.groups,
        shape.channels,
        shape.groups,
        gcd(shape.channels, 64),
        gcd(shape.out_channels, 64),
        (shape.out_channels - 1) % 64,
        shape.rows,
        shape.columns,
        shape.window_rows,
        shape.window_columns,
        shape.stride,
        shape.dilation,
        shape.border_columns,
        sum([present << index for index, present in enumerate(activations)]),
        len(kernel.inputs),
        run,
    )
    return Description(_type_of(kernel, shape), terms, features)


def _describe_phase(kernel: Kernel, work: int) -> Description:
    """A step outgrows the caches in any network, so the rest of the graph plays no part."""
    assert kernel.main is not None
    if kernel.phase == OPTIMISER:
        sizes = [tensor.size_bytes for tensor in learned(kernel.main)]
        beyond = [sum(max(x - cache, 0) for x in sizes) for cache in _WEIGHT_CACHE_BYTES]
        terms = [1, len(sizes), 0, sum(sizes), _in_fresh_pages(sizes), *beyond]
        features = [len(sizes), 0, 0, 0, sum(sizes)]
        return Description(
            f"{OPTIMISER}//plain",
            (*terms, *[0] * (TERMS - len(terms))),
            (*features, *[0] * (FEATURES - len(features))),
        )
    usual = _describe(kernel, work, Graph("", (), (), ()), 0)
    tensors = [[t.size_bytes for t in x] for x in (kernel.inputs, kernel.outputs)]
    batch, is_first = kernel.source.shape[:1] or (1,), WEIGHTS_ONLY in kernel.followers
    # These take the places of the terms and features about the whole graph.
    return Description(
        f"{kernel.phase}{'-first' * is_first}:{usual.type}",
        (*usual.terms[:5], *map(_in_fresh_pages, tensors), *usual.terms[7:]),
        (*usual.features[:5], *batch, work / max(*batch, 1), 0, *usual.features[8:]),
    )


def _in_fresh_pages(sizes: list[int]) -> int:
    return sum(size for size in sizes if size >= _LARGEST_REUSED_BYTES)


def _recurrence(layer: Layer | None) -> tuple[int, int]:
    """Its steps, and the weights that they read one step at a time."""
    if layer is None or layer.op not in _RECURRENT:
        return 0, 0
    batch_first = layer.attrs.get("layout") or layer.attrs.get("time_major") == 0
    steps = layer.input().shape[1 if batch_first else 0]
    return steps * layer.input(2).shape[0], steps * layer.input(2).elements


def _bytes_of(tensors: tuple[Tensor, ...]) -> int:
    return sum([tensor.size_bytes for tensor in tensors])


def _weight_bytes(layer: Layer | None) -> int:
    if layer is None:
        return 0
    # A lookup reads only the rows that it returns.
    most = layer.output.size_bytes if layer.op.startswith("Gather") else float("inf")
    return int(min(_bytes_of(layer.weights), most))
