"""Outlines a built graph from its segments, each of which is lowered, fused and described once.

That is exact where nothing reaches across a segment's ends. Any other graph is outlined whole.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from latpred.errors import ModelError
from latpred.fusion.kernel import Kernel
from latpred.fusion.kernel_type import KernelType
from latpred.fusion.rules import Rules
from latpred.fusion.search import Grouping, find_kernels
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS
from latpred.graph.memo import Memo
from latpred.graph.operators import MOVERS, kind_of, operator_of
from latpred.graph.recipe import BuiltGraph, Recipe
from latpred.graph.structure import Dialect, Graph, Layer, Tensor
from latpred.lowering.conversion import lower
from latpred.lowering.rewriting import origins_of
from latpred.predictors.cache_context import cache_context
from latpred.predictors.features import Description, describe_alone
from latpred.predictors.memory import MemoryTerms, live_bytes, weight_sizes
from latpred.profiles.outline import Outline, alike_of
from latpred.profiles.prediction import KernelTime
from latpred.profiles.profile import Profile
from latpred.profiles.rows import KernelRows, Place

_MOST_STEPS = 100  # of a segment, which bounds the cache's memory
# All that a segment depends on in the one before it: whether that writes the blocked layout, and
# its last operator.
_Edge = tuple[bool, str]
_FIRST_EDGE: _Edge = False, ""
_NO_GROUPING = Grouping(Graph("", (), (), ()), (), ())


# The names of a segment's layers as it was first seen, those in each kernel, and the bytes that
# are live during each, but for the graph's input. The collector soon stops visiting plain tuples.
_Naming = tuple[tuple[str, ...], tuple[tuple[str, ...], ...], tuple[int, ...]]


@dataclass(slots=True)
class _Part:
    """A segment's share of an outline."""

    kernels: Sequence[Kernel | None]
    described: Sequence[Description]
    alike: Sequence[KernelTime]
    naming: _Naming
    sums: tuple[int, int, int, int]  # its MACs, its layers, and its bytes of filters and of others
    peaks: tuple[int, int, int]  # the bytes of its largest weight and activation, and most live
    is_general: bool  # the same after any operator
    edge: _Edge


@dataclass(slots=True)
class _Places:
    """Those of a graph's kernels, worked out only when they are read."""

    names: Sequence[str]
    namings: Sequence[_Naming]
    input_bytes: int

    def __iter__(self) -> Iterator[Place]:
        names = iter(self.names)
        for first_names, kernels, sizes in self.namings:
            own = dict(zip(first_names, names, strict=False))
            for origins, live in zip(kernels, sizes, strict=True):
                # A builder knows no modules.
                yield tuple([own[name] for name in origins]), None, live + self.input_bytes


# For each segment, its part after each edge or layout. False where it does not stand alone.
_PARTS: Memo[Hashable, dict[_Edge | bool, _Part | bool]] = Memo(8192)


def outline_by_parts(graph: Graph, profile: Profile) -> Outline | None:
    """None unless it is a built graph whose segments all stand alone."""
    if not (isinstance(graph, BuiltGraph) and graph.bounds) or profile.record.rules.training:
        return None
    recipe, bounds, last = graph.recipe, graph.bounds, graph.bounds[-1]
    segments = recipe.keys(bounds, profile.identity)
    parts, edge, in_runs = list[_Part](), _FIRST_EDGE, True
    while (index := len(parts)) < len(segments):
        known = _PARTS.get(segments[index])
        part = (known.get(edge[0]) or known.get(edge)) if known else None
        if isinstance(part, _Part):
            parts.append(part)
            edge = part.edge
            continue
        if part is False or max(end - start for start, end in pairwise(bounds)) > _MOST_STEPS:
            return None
        run = _new_run(segments[index:]) if in_runs else segments[index : index + 1]
        made = _parts_of(recipe, bounds[index : index + len(run) + 1], last, edge, profile)
        if made is None and len(run) > 1:
            in_runs = False  # to find the one at fault
            continue
        if made is None:
            _remember(run[0], edge, False)
            return None
        for segment, part in zip(run, made, strict=True):
            _remember(segment, edge[0] if part.is_general else edge, part)
            edge = part.edge
        parts += made
    return _joined(graph, parts)


def _new_run(segments: Sequence[Hashable]) -> list[Hashable]:
    """The first, and the new ones right after it. Together they cost less than one at a time."""
    run = dict.fromkeys(segments[:1])
    for segment in segments[1:]:
        if segment in _PARTS or segment in run:
            break
        run[segment] = None
    return list(run)


def _remember(segment: Hashable, after: _Edge | bool, part: _Part | bool) -> None:
    _PARTS.keep(segment, {**(_PARTS.get(segment) or {}), after: part})


def _joined(graph: BuiltGraph, parts: Sequence[_Part]) -> Outline:
    kernels: list[Kernel | None] = []
    described: list[Description] = []
    alike: list[KernelTime] = []
    for part in parts:
        kernels += part.kernels
        described += part.described
        alike += part.alike
    macs, layers, filters, others = map(sum, zip(*[x.sums for x in parts], strict=True))
    weight, activation, live = map(max, zip(*[x.peaks for x in parts], strict=True))
    input_bytes = graph.inputs[0].size_bytes
    return Outline(
        _NO_GROUPING,
        kernels,
        described,
        cache_context(macs, filters + others, activation),
        KernelRows(alike, _Places(graph.recipe.names, [x.naming for x in parts], input_bytes)),
        MemoryTerms(1, layers, filters, others, weight, live + input_bytes),
    )


def _parts_of(
    recipe: Recipe, bounds: Sequence[int], last: int, edge: _Edge, profile: Profile
) -> list[_Part] | None:
    """Those of the segments with these bounds, if each stands alone. The graph ends at `last`."""
    rules, (is_blocked, producer) = profile.record.rules, edge
    looks_on = bounds[-1] != last and recipe.looks_on(bounds[-1])
    try:
        graph = lower(recipe.piece(bounds[0], bounds[-1] + looks_on), profile.record.target.dialect)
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
        if end != last:
            result, may_move = recipe.steps[end - 1][2], recipe.looks_on(end)
            count = _end_of(graph, kernels, first, result, may_move, rules)
        if count is None:
            return None
        own = slice(first, count)
        names = recipe.names_of(start, end)
        parts.append(
            _part(graph, source, start == 1, names, kernels[own], described[own], alike[own])
        )
        first, source = count, kernels[count - 1].outputs[0]
    return parts if looks_on or first == len(kernels) else None


def _part(
    graph: Graph,
    source: Tensor,
    is_first: bool,
    names: Sequence[str],
    kernels: Sequence[Kernel],
    described: Sequence[Description],
    alike: Sequence[KernelTime],
) -> _Part:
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
    return _Part(
        tuple(
            [
                kernel if row.is_doubtful else None
                for kernel, row in zip(kernels, alike, strict=True)
            ]
        ),
        described,
        alike,
        (tuple(names), tuple(origins), tuple(live)),
        (macs, len(layers), filters, others),
        (largest_weight, largest, max(live)),
        is_general,
        (kernels[-1].writes_blocked, layers[-1].op),
    )


def _is_plain(grouping: Grouping) -> bool:
    """Whether it has none of what the rest of a prediction looks for in the lowered graph.

    Nor may it have a result that nothing reads, which would live on through later segments.
    """
    graph = grouping.graph
    return (
        not (grouping.eliminated or graph.folded)
        and {tensor.dtype for tensor in graph.consumers} == {"float32"}
        and list(graph.consumers.values()).count([]) == 1
        and all(operator_of(op).is_counted and ":" not in op for op in {x.op for x in graph.layers})
    )


def _starts_alone(graph: Graph, source: Tensor, rules: Rules) -> bool:
    """No layer joins an earlier kernel. One with two inputs never joins at a shared tensor."""
    first, *others = graph.consumers[source]
    alone = [first, *[layer for layer in others if len(set(layer.activations)) == 1]]
    return rules.index.joining.isdisjoint(map(kind_of, alone))


def _end_of(
    graph: Graph,
    kernels: Sequence[Kernel],
    first: int,
    result: Tensor,
    may_move: bool,
    rules: Rules,
) -> int | None:
    """The end of the segment's kernels, if its last one is the same whatever follows.

    Its result must also be in the runtime's layout. Lowering keeps that tensor's name.
    """
    for index in range(first, len(kernels)):
        last = kernels[index]
        if last.main is not None and last.outputs[0].name == result.name:
            break
    else:
        return None
    layer, is_unmoved = last.layers[-1], graph.dialect is Dialect.LITERT and result in last.outputs
    moves = not MOVERS.isdisjoint((last.main.op, layer.op))
    if is_unmoved or len(last.outputs) > 1 or (moves and not may_move):
        return None
    # A segment starts with a convolution, or with the padding that lowering took out of it.
    for rule in rules.leaders:
        if rule.leader.startswith(layer.op) and rule.leader == kind_of(layer):
            led = KernelType(rule.kind).op
            if led in MOVERS or operator_of(led).windowed:
                return None
    return index + 1
