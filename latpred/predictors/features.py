"""Describes a kernel in numbers: its type, its linear terms, and its forest's features."""

from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import gcd
from struct import Struct
from typing import Any
from zlib import crc32

from latpred.fusion.kernel import Kernel
from latpred.fusion.kernel_type import OPTIMISER, KernelType
from latpred.fusion.phases import WEIGHTS_ONLY
from latpred.fusion.rules import layout_name
from latpred.fusion.search import Grouping
from latpred.graph import parameters
from latpred.graph.learning import learned
from latpred.graph.memo import Memo
from latpred.graph.operators import MOVERS, UNKNOWN, operator_of
from latpred.graph.structure import Dialect, Graph, Layer, Tensor
from latpred.graph.traits import ActivationCost, Category, Operator
from latpred.predictors.cache_context import LAST_CACHE_BYTES, CacheContext, cache_context
from latpred.predictors.columns import FEATURES, TERMS, Features, Terms, term_column
from latpred.predictors.decoder_kernels import decoder_columns, has_own_predictor
from latpred.predictors.geometry import Geometry, geometry_of, run_length, window_terms

# Activations that are patterns of several layers, and so have no row among the operators.
_PATTERN_COSTS = {"GatedHardSigmoid": ActivationCost.PIECEWISE, "Swish": ActivationCost.EXPONENTIAL}
_COSTS = tuple(ActivationCost)
_NO_COSTS = (0,) * len(_COSTS)
_DEPTHWISE_TILES = (9, 25)  # kernel sizes for which LiteRT has code of their own
_CACHE_BYTES = (1 << 18, 1 << 20, 1 << 22)
_WEIGHT_CACHE_BYTES = (*_CACHE_BYTES, LAST_CACHE_BYTES)
_NO_WINDOW_TERMS = (0,) * 11
_NO_NEIGHBOURS = ("", "")
_LITERT = Dialect.LITERT
_LONGEST_ATTRIBUTES = 2000  # some attributes hold a whole model
_LARGEST_REUSED_BYTES = 32 << 20  # glibc maps a larger block anew each time


MOST_DESCRIPTIONS = 8192  # in any one cache
_TERMS, _FEATURES = Struct(f"{TERMS}d"), Struct(f"{FEATURES}d")
_MACS, _MOVED, _WEIGHTS = map(term_column, ("macs", "activation_bytes", "weight_bytes"))


@dataclass(slots=True, eq=False, init=False)
class Description:
    """All that a predictor sees of a kernel. Caches key on its identity, so it is never changed."""

    type: KernelType
    # Its terms and features. Bytes join into a matrix at once, and cost the collector nothing.
    packed: bytes
    macs: int
    moved_bytes: int  # of activations and weights
    likeness: int  # of one that is described alone, or else 0. Alike kernels have the same

    def __init__(
        self,
        kernel_type: KernelType,
        terms: Sequence[float],
        features: Sequence[float],
        likeness: int = 0,
    ) -> None:
        self.type, self.likeness = kernel_type, likeness
        self.packed = _TERMS.pack(*terms) + _FEATURES.pack(*features)
        self.macs, self.moved_bytes = int(terms[_MACS]), int(terms[_MOVED] + terms[_WEIGHTS])

    @property
    def terms(self) -> Terms:
        return tuple.__new__(Terms, _TERMS.unpack_from(self.packed))

    @property
    def features(self) -> Features:
        return tuple.__new__(Features, _FEATURES.unpack_from(self.packed, _TERMS.size))


_ALONE: Memo[Hashable, Description] = Memo(MOST_DESCRIPTIONS)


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


_shared_type = lru_cache(maxsize=4096)(KernelType)  # a frozen dataclass is slow to create


def _type_of(kernel: Kernel, shape: Geometry) -> KernelType:
    form = ""
    if kernel.kind == "Conv":
        pointwise = shape.window_rows * shape.window_columns == 1
        direct = kernel.writes_blocked and not kernel.reads_blocked
        form = "direct" if direct else "pointwise" if pointwise else "spatial"
    elif kernel.kind == "Conv.depthwise" and kernel.main and kernel.main.dialect is Dialect.LITERT:
        taps = shape.window_rows * shape.window_columns
        form = next((str(tile) for tile in _DEPTHWISE_TILES if taps <= tile), "large")
    elif kernel.kind == "Conv.depthwise" and not (
        kernel.writes_blocked or "int8" in kernel.precision
    ):
        form = "3x3" if (shape.window_rows, shape.window_columns, shape.stride) == (3, 3, 1) else ""
    elif kernel.kind == "Transpose" and kernel.main:
        form = _transposition(kernel.main)
    elif kernel.kind == "LayerNormalization" and len(kernel.inputs) > 1:
        form = "joining"
    elif kernel.kind in ("Conv.1d", "Conv.3d", "ConvInteger") and kernel.main:
        form = "grouped" if kernel.main.attrs.get("group", 1) > 1 else ""
    return _shared_type(kernel.kind, kernel.precision, form, layout_name(kernel.writes_blocked))


def describe_kernels(
    grouping: Grouping, by_neighbours: bool = True, known: Container[KernelType] | None = None
) -> list[Description]:
    """Networks repeat their blocks, so kernels that are alike share one description.

    Predictors that never look at a kernel's neighbours do not tell kernels apart `by_neighbours`.
    A language model's kernel is described for its phase, unless that type is not among the `known`.
    """
    if any(kernel.phase for kernel in grouping.kernels):
        firsts, graph = dict[Hashable, Kernel](), grouping.graph
        alike = [
            firsts.setdefault(_likeness(x, by_neighbours and _neighbours(x, graph)), x)
            for x in grouping.kernels
        ]
        phases = {x: _describe_phase(x, x.macs) for x in firsts.values()}
        return [phases[kernel] for kernel in alike]
    alone, macs = describe_alone(grouping, by_neighbours)
    network, step = context_of(grouping.graph, macs), grouping.graph.step
    described: dict[Description, Description] = {}
    for own, kernel in zip(alone, grouping.kernels, strict=True):
        if own in described:
            continue
        kernel_type, columns = own.type, network.applied(own.terms, own.features)
        if step and has_own_predictor(kernel, step):
            in_phase = replace(kernel_type, form=step.phase)
            if known is None or in_phase in known:
                kernel_type, columns = in_phase, decoder_columns(kernel, step, *columns)
        described[own] = Description(kernel_type, *columns)
    return [described[own] for own in alone]


def describe_alone(grouping: Grouping, by_neighbours: bool) -> tuple[list[Description], int]:
    """Without their `CacheContext`, so that graphs share descriptions too. Also all their MACs."""
    graph, firsts, described, total = grouping.graph, dict[int, Description](), [], 0
    for kernel in grouping.kernels:
        main, macs = kernel.main, kernel.macs
        moves = main is None or main.op in MOVERS
        neighbours = _neighbours(kernel, graph) if moves else _NO_NEIGHBOURS
        likeness = _likeness(kernel, by_neighbours and neighbours)
        key = likeness, macs, neighbours, main and main.dialect is _LITERT
        if (own := _ALONE.get(key)) is None:
            own = _describe(kernel, macs, neighbours, hash(likeness))
            if len(likeness[0]) <= _LONGEST_ATTRIBUTES:
                _ALONE.keep(key, own)
        described.append(own := firsts.setdefault(own.likeness, own))
        if kernel.layers:
            total += own.macs
    return described, total


def context_of(graph: Graph, macs: int) -> CacheContext:
    return cache_context(macs, graph.weight_bytes, graph.largest_activation_bytes)


def _neighbours(kernel: Kernel, graph: Graph) -> tuple[str, str]:
    """For a kernel that only moves data, the operators that write and first read that data."""
    if kernel.main is not None and kernel.main.op not in MOVERS:
        return _NO_NEIGHBOURS
    producer, consumers = graph.producers.get(kernel.source), graph.consumers.get(kernel.outputs[0])
    return producer.op if producer else "", consumers[0].op if consumers else ""


@lru_cache(maxsize=1024)
def _number_of(op: str) -> int:
    """Operators of one category lie together, so that a tree can take them as one."""
    return 1000 * operator_of(op).category.value + crc32(ascii(op).encode()) % 1000 if op else 0


def _likeness(kernel: Kernel, neighbours: tuple[str, str] | bool) -> tuple[Any, ...]:
    """All that a description may depend on, but for the values of constants. Attributes first."""
    main = kernel.main
    found: list[Any] = [
        repr(main.attrs) if main else "",
        kernel.kind,
        kernel.precision,
        kernel.followers,
        kernel.phase,
        kernel.reads_blocked,
        kernel.writes_blocked,
        neighbours,
        len(kernel.inputs),
        len(kernel.outputs),
    ]
    tensors: tuple[Tensor | None, ...] = kernel.inputs + kernel.outputs
    if main is not None:
        found += main.op, main.channels_last, len(main.outputs)
        tensors += main.outputs + main.inputs
    for x in tensors:
        found += (None,) if x is None else (x.shape, x.dtype, x.constant)
    return tuple(found)


def _describe(
    kernel: Kernel, macs: int, neighbours: tuple[str, str], likeness: int = 0
) -> Description:
    """The columns that a `CacheContext` fills are zero."""
    main, inputs = kernel.main, len(kernel.inputs)
    operator = operator_of(main.op) if main else UNKNOWN
    shape, run = geometry_of(kernel, operator), run_length(kernel, operator) or 1
    input_bytes, output_bytes = _bytes_of(kernel.inputs), _bytes_of(kernel.outputs)
    weight_bytes, moved_bytes = _weight_bytes(main, operator), input_bytes + output_bytes
    activations, activation_bits = _fused_costs(kernel.followers)
    slides = operator.windowed or operator.affine
    producer, consumer = neighbours
    is_cubic = main is not None and main.attrs.get("mode") == "cubic"
    terms: list[float] = [1, macs, moved_bytes, weight_bytes, output_bytes, 0, 0, inputs]
    terms.append((input_bytes if input_bytes > output_bytes else output_bytes) / run)
    for size in _CACHE_BYTES:
        terms.append(moved_bytes - size if moved_bytes > size else 0)
    terms += [output_bytes * present for present in activations] if activation_bits else _NO_COSTS
    terms += window_terms(kernel, shape) if slides else _NO_WINDOW_TERMS
    # Weights that do not fit a cache are fetched again for every few outputs.
    for size in _WEIGHT_CACHE_BYTES:
        terms.append(macs * (1 - size / weight_bytes) if weight_bytes > size else 0)
    terms += _recurrence(main, operator)
    terms += (
        output_bytes if producer == "Split" and operator.category is Category.VIEW else 0,
        kernel.outputs[0].elements if is_cubic else 0,
        0,
        0,
        0,
        0,
    )
    channels, out_channels, groups = shape.channels, shape.out_channels, shape.groups
    features = (
        macs,
        input_bytes,
        output_bytes,
        moved_bytes,
        weight_bytes,
        0,
        0,
        0,
        macs / (moved_bytes + weight_bytes or 1),
        channels // groups,
        out_channels // groups,
        channels,
        groups,
        gcd(channels, 64),
        gcd(out_channels, 64),
        (out_channels - 1) % 64,
        shape.rows,
        shape.columns,
        shape.window_rows,
        shape.window_columns,
        shape.stride,
        shape.dilation,
        shape.border_columns,
        activation_bits,
        inputs,
        run,
        _number_of(producer),
        _number_of(consumer),
    )
    return Description(_type_of(kernel, shape), terms, features, likeness)


@lru_cache(maxsize=1024)
def _fused_costs(followers: tuple[str, ...]) -> tuple[tuple[bool, ...], int]:
    """For each `ActivationCost`, whether such an activation is among them; and that as bits."""
    fused = [_PATTERN_COSTS.get(kind, operator_of(kind).activation_cost) for kind in followers]
    present = tuple(cost in fused for cost in _COSTS)
    return present, sum(bit << index for index, bit in enumerate(present))


def _describe_phase(kernel: Kernel, macs: int) -> Description:
    """A step outgrows the caches in any network, so the rest of the graph plays no part."""
    assert kernel.main is not None
    if kernel.phase == OPTIMISER:
        return _describe_update([tensor.size_bytes for tensor in learned(kernel.main)])
    usual = _describe(kernel, macs, _NO_NEIGHBOURS)
    read, written = ([t.size_bytes for t in x] for x in (kernel.inputs, kernel.outputs))
    (batch,) = kernel.source.shape[:1] or (1,)
    # These take the places of the terms and features about the whole graph.
    return Description(
        replace(usual.type, phase=kernel.phase, is_first=WEIGHTS_ONLY in kernel.followers),
        usual.terms._replace(
            cold_weight_bytes=_in_fresh_pages(read), cold_start=_in_fresh_pages(written)
        ),
        usual.features._replace(
            graph_macs=batch, graph_weight_bytes=macs / max(batch, 1), graph_working_bytes=0
        ),
    )


def _describe_update(sizes: list[int]) -> Description:
    """The optimiser has a predictor of its own, so its terms borrow the first columns."""
    beyond = [sum(max(x - cache, 0) for x in sizes) for cache in _WEIGHT_CACHE_BYTES]
    return Description(
        _shared_type(OPTIMISER),
        Terms(1, len(sizes), 0, sum(sizes), _in_fresh_pages(sizes), *beyond),
        Features(macs=len(sizes), weight_bytes=sum(sizes)),
    )


def _in_fresh_pages(sizes: list[int]) -> int:
    return sum(size for size in sizes if size >= _LARGEST_REUSED_BYTES)


def _recurrence(layer: Layer | None, operator: Operator) -> tuple[int, int]:
    """Its steps, and the weights that they read one step at a time."""
    if layer is None or operator.category is not Category.RECURRENT or operator.is_opaque:
        return 0, 0
    batch_first = layer.attrs.get("layout") or layer.attrs.get("time_major") == 0
    steps = layer.input().shape[1 if batch_first else 0]
    return steps * layer.input(2).shape[0], steps * layer.input(2).elements


def _bytes_of(tensors: tuple[Tensor, ...]) -> int:
    total = 0
    for tensor in tensors:  # faster than `sum` for so few
        total += tensor.size_bytes
    return total


def _weight_bytes(layer: Layer | None, operator: Operator) -> int:
    if layer is None:
        return 0
    stored = _bytes_of(layer.weights)
    return min(stored, layer.output.size_bytes) if operator.looks_up else stored
