"""Lowers, fuses and describes some segments of a built graph, and checks that each stands alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from latpred.errors import ModelError
from latpred.fusion.kernel import Kernel
from latpred.fusion.kernel_type import KernelType
from latpred.fusion.rules import Rules
from latpred.fusion.search import Grouping, find_kernels
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS
from latpred.graph.operators import MOVERS, kind_of, operator_of
from latpred.graph.recipe import GraphRecipe
from latpred.graph.structure import Graph, Layer, Tensor
from latpred.lowering.builtins import NO_OPS
from latpred.lowering.conversion import lower
from latpred.lowering.rewriting import origins_of
from latpred.predictors.features import Description, describe_alone
from latpred.predictors.memory import live_bytes, weight_sizes
from latpred.profiles.outline import alike_of
from latpred.profiles.prediction import KernelTime
from latpred.profiles.profile import Profile

# Whether a tensor lies in the runtime's blocked layout, and whether lowering put its channels last.
Layout = tuple[bool, bool]
# All that a segment depends on in the one before it: its result's layout, and its last operator.
Edge = tuple[Layout, str]
FIRST_EDGE: Edge = (False, False), ""
# The names of a segment's layers as it was first seen, those in each kernel, and the bytes that
# are live during each, but for the graph's input. The collector soon stops visiting plain tuples.
Naming = tuple[tuple[str, ...], tuple[tuple[str, ...], ...], tuple[int, ...]]


@dataclass(slots=True)
class SegmentPart:
    """A segment's share of an outline."""

    kernels: Sequence[Kernel | None]  # only the doubtful ones, since each keeps its layers alive
    described: Sequence[Description]
    alike: Sequence[KernelTime]
    naming: Naming
    sums: tuple[int, int, int, int]  # its MACs, its layers, and its bytes of filters and of others
    peaks: tuple[int, int, int]  # the bytes of its largest weight and activation, and most live
    is_general: bool  # the same after any operator
    edge: Edge


def parts_of(
    recipe: GraphRecipe, bounds: Sequence[int], last: int, edge: Edge, profile: Profile
) -> list[SegmentPart] | None:
    """Those of the segments with these bounds, if each stands alone. The graph ends at `last`."""
    rules, ((is_blocked, is_moved), producer) = profile.record.rules, edge
    looks_on = bounds[-1] != last and recipe.looks_on(bounds[-1])
    given = recipe.piece(bounds[0], bounds[-1], looks_on)
    if looks_on and kind_of(given.producers[given.outputs[0]]) in NO_OPS:
        return None  # lowering keeps it as the result of a piece, but drops it from a whole graph
    images = (given.inputs if is_moved else ()) if producer else None
    try:
        graph = lower(given, profile.record.target.dialect, images=images)
    except (ModelError, *MALFORMED_MODEL_ERRORS):
        return None  # the whole graph's error says why
    grouping = find_kernels(graph, rules, graph.inputs if is_blocked else ())
    kernels, source = grouping.kernels, graph.inputs[0]
    if not kernels or not _is_plain(grouping):
        return None
    if bounds[-1] != last and kernels[-1].main is None:
        kernels = kernels[:-1]  # the conversion of a result, which this is not
    if producer:
        graph.producers[source] = Layer("", producer, (), (source,))
    described, _ = describe_alone(
        Grouping(graph, kernels, ()), not profile.kernel_model.is_format_1
    )
    alike, parts, first = alike_of(kernels, described, profile), [], 0
    for start, end in pairwise(bounds):
        if start > 1 and not _starts_alone(graph, source, rules):
            return None
        count: int | None = len(kernels)
        result = recipe.steps[end - 1][2]
        if end != last:
            count = _end_of(kernels, first, result, recipe.looks_on(end), rules)
        if count is None:
            return None
        own, names = slice(first, count), recipe.names_of(start, end)
        columns = kernels[own], described[own], alike[own]
        parts.append(_part(source, result, start == 1, names, *columns))
        first, source = count, kernels[count - 1].outputs[0]
    return parts if looks_on or first == len(kernels) else None


def _part(
    source: Tensor,
    result: Tensor,
    is_first: bool,
    names: Sequence[str],
    kernels: Sequence[Kernel],
    described: Sequence[Description],
    alike: Sequence[KernelTime],
) -> SegmentPart:
    layers: list[Layer] = []
    origins: list[tuple[str, ...]] = []
    macs, last_read, is_general = 0, 0, True
    for index, kernel in enumerate(kernels):
        layers += kernel.layers
        origins.append(origins_of(kernel.layers))
        macs += alike[index].macs
        if source in kernel.inputs:
            last_read = index
            if kernel.source is source and (not kernel.main or kernel.main.op in MOVERS):
                is_general = False
    # `live_bytes` takes the source for the graph's input, which lives on after its last reader.
    live = live_bytes(kernels)
    for index in range(0 if is_first else last_read + 1, len(live)):
        live[index] -= source.size_bytes
    filters, others, largest_weight = weight_sizes(layers)
    largest = max([source.size_bytes] + [y.size_bytes for layer in layers for y in layer.outputs])
    doubtful = [x if row.is_doubtful else None for x, row in zip(kernels, alike, strict=True)]
    return SegmentPart(
        tuple(doubtful),
        described,
        alike,
        (tuple(names), tuple(origins), tuple(live)),
        (macs, len(layers), filters, others),
        (largest_weight, largest, max(live)),
        is_general,
        ((kernels[-1].writes_blocked, result not in kernels[-1].outputs), layers[-1].op),
    )


def _is_plain(grouping: Grouping) -> bool:
    """Whether it has none of what the rest of a prediction looks for in the lowered graph.

    Nor may it have a result that nothing reads, which would live on through later segments.
    """
    graph = grouping.graph
    return (
        not (grouping.eliminated or graph.folded)
        and {tensor.dtype for tensor in graph.consumers} == {"float32"}
        and all(x in graph.outputs for x, readers in graph.consumers.items() if not readers)
        and all(operator_of(op).is_counted and ":" not in op for op in {x.op for x in graph.layers})
    )


def _starts_alone(graph: Graph, source: Tensor, rules: Rules) -> bool:
    """Whether no layer joins the kernel that wrote the source, or a pattern that began earlier."""
    first, *others = readers = dict.fromkeys(graph.consumers[source])
    if others and rules.several_consumers.choice == "none":
        kinds = set(map(kind_of, readers))
        return not any(kinds <= own for _, own in rules.index.useful_patterns)
    # A layer with two inputs never joins at a shared tensor.
    alone = [first, *[layer for layer in others if len(set(layer.activations)) == 1]]
    return rules.index.joining.isdisjoint(map(kind_of, alone))


def _end_of(
    kernels: Sequence[Kernel],
    first: int,
    result: Tensor,
    may_move: bool,
    rules: Rules,
) -> int | None:
    """The end of the segment's kernels, if its last one is the same whatever follows.

    Lowering may replace the result, but keeps its name.
    """
    for index in range(first, len(kernels)):
        last = kernels[index]
        if last.main is not None and last.outputs[0].name == result.name:
            break
    else:
        return None
    layer = last.layers[-1]
    moves = not MOVERS.isdisjoint((last.main.op, layer.op))
    if len(last.outputs) > 1 or (moves and not may_move):
        return None
    # A tensor with one reader is cut only before a convolution or a layer that moves data.
    for rule in rules.leaders:
        if rule.leader.startswith(layer.op) and rule.leader == kind_of(layer):
            led = KernelType(rule.kind).op
            if led in MOVERS or operator_of(led).windowed:
                return None
    return index + 1
