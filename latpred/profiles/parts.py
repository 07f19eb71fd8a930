"""Outlines a built graph from its segments, each of which is lowered, fused and described once.

That is exact where nothing reaches across a segment's ends. Any other graph is outlined whole.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

from latpred.errors import ModelError
from latpred.formats.table import FORMATS
from latpred.fusion.kernel import Kernel
from latpred.fusion.kernel_type import KernelType
from latpred.fusion.rules import Rules
from latpred.fusion.search import Grouping, find_kernels
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS
from latpred.graph.memo import Memo
from latpred.graph.operators import MOVERS, kind_of, operator_of
from latpred.graph.segments import segments_of
from latpred.graph.structure import Graph, Layer
from latpred.lowering.conversion import lower
from latpred.predictors.cache_context import cache_context
from latpred.predictors.features import Description, describe_alone
from latpred.predictors.memory import MemoryTerms, memory_terms
from latpred.profiles.outline import Outline, outline_of
from latpred.profiles.prediction import KernelTime
from latpred.profiles.profile import Profile
from latpred.profiles.rows import KernelRows

_MOST_LAYERS = 100  # of a segment, which bounds the cache's memory
_Picker = Callable[[tuple[str, ...]], tuple[str, ...]]


@dataclass(frozen=True, slots=True)
class _SegmentPart:
    """A segment's share of an outline."""

    kernels: Sequence[Kernel]  # of the first graph that had it
    described: Sequence[Description]
    alike: Sequence[KernelTime]
    pickers: Sequence[_Picker]  # of each kernel's names, from those of the segment's layers
    live_bytes: Sequence[int]  # but for the graph's input
    memory: MemoryTerms
    macs: int
    weight_bytes: int
    largest_activation_bytes: int
    is_general: bool  # the same after any operator
    # All that the next segment depends on: the last operator, and the layout that it writes.
    producer: str
    is_blocked: bool


# False for a segment that does not stand alone.
_PARTS: Memo[Hashable, _SegmentPart | bool] = Memo(4096)


def outline_by_parts(graph: Graph, profile: Profile) -> Outline | None:
    """None unless it is a built graph whose segments all stand alone."""
    segments = [] if profile.record.rules.training else segments_of(graph)
    if not segments or any(len(layers) > _MOST_LAYERS for _, layers in segments):
        return None
    parts: list[_SegmentPart] = []
    names: list[tuple[str, ...]] = []
    producer, is_blocked = "", False
    for segment, layers in segments:
        is_last = layers is segments[-1][1]
        key = profile.identity, bool(producer), is_blocked, is_last, segment
        if (part := _PARTS.get(key) or _PARTS.get((key, producer))) is None:
            made = _part(layers, producer, is_blocked, is_last, profile)
            part = _PARTS.keep(key if made and made.is_general else (key, producer), made or False)
        if isinstance(part, bool):
            return None
        parts.append(part)
        own = tuple([layer.name for layer in layers])
        names += [pick(own) for pick in part.pickers]
        producer, is_blocked = part.producer, part.is_blocked
    return _joined(graph, parts, names)


def _joined(graph: Graph, parts: Sequence[_SegmentPart], names: list[tuple[str, ...]]) -> Outline:
    kernels: list[Kernel] = []
    described: list[Description] = []
    alike: list[KernelTime] = []
    live: list[int] = []
    macs = weight_bytes = 0
    filter_bytes = other_bytes = layers = 0.0
    for part in parts:
        kernels += part.kernels
        described += part.described
        alike += part.alike
        live += part.live_bytes
        macs += part.macs
        weight_bytes += part.weight_bytes
        layers += part.memory.layers
        filter_bytes += part.memory.filter_bytes
        other_bytes += part.memory.other_weight_bytes
    input_bytes = graph.inputs[0].size_bytes
    live = [size + input_bytes for size in live]
    largest_weight = max([part.memory.largest_weight_bytes for part in parts])
    return Outline(
        Grouping(graph, tuple(kernels), ()),
        described,
        cache_context(macs, weight_bytes, max([x.largest_activation_bytes for x in parts])),
        KernelRows(alike, names, [None] * len(names), live),  # a builder knows no modules
        MemoryTerms(1, layers, filter_bytes, other_bytes, largest_weight, max(live)),
    )


def _part(
    layers: tuple[Layer, ...], producer: str, is_blocked: bool, is_last: bool, profile: Profile
) -> _SegmentPart | None:
    rules, given = (
        profile.record.rules,
        Graph("", layers[0].activations, layers[-1].outputs, layers),
    )
    try:
        graph = lower(given, FORMATS[profile.record.target.format].dialect)
    except (ModelError, *MALFORMED_MODEL_ERRORS):
        return None  # the whole graph's error says why
    grouping = find_kernels(graph, rules, graph.inputs if is_blocked else ())
    kernels, source = list(grouping.kernels), graph.inputs[0]
    if not kernels or not _is_plain(grouping) or (producer and not _starts_alone(graph, rules)):
        return None
    if ends_blocked := not is_last and kernels[-1].main is None:
        kernels.pop()  # the conversion of a result, which this is not
    if not is_last and not _ends_alone(given, graph, kernels[-1], rules):
        return None
    before = (Layer("", producer, (), (source,)),) if producer else ()
    grouping = Grouping(replace(graph, layers=before + graph.layers), tuple(kernels), ())
    described, macs = describe_alone(grouping, not profile.kernel_model.is_format_1)
    rows = outline_of(grouping, described, profile).rows
    place_of = {layer.name: place for place, layer in enumerate(layers)}
    # Only the graph's own input lives on after its last reader.
    last_read = max(i for i, kernel in enumerate(kernels) if source in kernel.inputs)
    return _SegmentPart(
        kernels,
        described,
        rows.alike,
        [_picker([place_of[name] for name in names]) for names in rows.layers],
        [
            size - source.size_bytes * (not producer or index > last_read)
            for index, size in enumerate(rows.live_bytes)
        ],
        memory_terms(kernels),
        macs,
        graph.weight_bytes,
        graph.largest_activation_bytes,
        not any(x.source is source and (not x.main or x.main.op in MOVERS) for x in kernels),
        graph.layers[-1].op,
        ends_blocked,
    )


def _picker(places: Sequence[int]) -> _Picker:
    """A getter of a single index would give no tuple."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _is_plain(grouping: Grouping) -> bool:
    """Whether it has none of what the rest of a prediction looks for in the lowered graph."""
    graph = grouping.graph
    return (
        not (grouping.eliminated or graph.folded)
        and all(tensor.dtype == "float32" for tensor in graph.consumers)
        and all(operator_of(x.op).is_counted and ":" not in x.op for x in graph.layers)
    )


def _starts_alone(graph: Graph, rules: Rules) -> bool:
    """No layer joins an earlier kernel. One with two inputs never joins at a shared tensor."""
    joining = rules.index.followers | {x.kind for rule in rules.patterns for x in rule.layers}
    first, *others = graph.consumers[graph.inputs[0]]
    alone = [first, *(layer for layer in others if len(set(layer.activations)) == 1)]
    return joining.isdisjoint(map(kind_of, alone))


def _ends_alone(given: Graph, lowered: Graph, last: Kernel, rules: Rules) -> bool:
    """Its result is in the runtime's layout, and its last kernel is the same whatever follows."""
    layer, is_lowered = lowered.layers[-1], lowered is not given
    # A segment starts with a convolution, or with the padding that lowering took out of it.
    led = [KernelType(rule.kind).op for rule in rules.leaders if rule.leader == kind_of(layer)]
    return (
        layer.outputs == lowered.outputs == last.outputs
        and not (is_lowered and lowered.outputs == given.outputs)
        and MOVERS.isdisjoint([x.op for x in (layer, last.main) if x])
        and not any(op in MOVERS or operator_of(op).windowed for op in led)
    )
