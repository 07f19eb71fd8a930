"""Outlines a built graph from its segments, each of which is lowered, fused and described once.

That is exact where nothing reaches across a segment's ends. Any other graph is outlined whole.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from latpred.fusion.kernel import Kernel
from latpred.fusion.search import Grouping
from latpred.graph.memo import Memo
from latpred.graph.recipe import BuiltGraph, GraphRecipe
from latpred.graph.segments import Bounds
from latpred.graph.structure import Graph
from latpred.predictors.cache_context import cache_context
from latpred.predictors.features import Description
from latpred.predictors.memory import MemoryTerms
from latpred.profiles.outline import Outline
from latpred.profiles.prediction import KernelTime
from latpred.profiles.profile import Profile
from latpred.profiles.rows import KernelRows, Place
from latpred.profiles.segment_parts import FIRST_EDGE, Edge, Layout, Naming, SegmentPart, parts_of

_MOST_STEPS = 100  # of a segment, which bounds the cache's memory
_NO_GROUPING = Grouping(Graph("", (), (), ()), (), ())


@dataclass(slots=True)
class _Places:
    """Those of a graph's kernels, worked out only when they are read."""

    names: Sequence[str]
    namings: Sequence[Naming]
    input_bytes: int

    def __iter__(self) -> Iterator[Place]:
        names = iter(self.names)
        for first_names, kernels, sizes in self.namings:
            own = dict(zip(first_names, names, strict=False))
            for origins, live in zip(kernels, sizes, strict=True):
                # A builder knows no modules.
                yield tuple([own[name] for name in origins]), None, live + self.input_bytes


# For each segment, its part after each edge or layout. False where it does not stand alone.
_PARTS: Memo[Hashable, dict[Edge | Layout, SegmentPart | bool]] = Memo(8192)


def outline_by_parts(graph: Graph, profile: Profile) -> Outline | None:
    """None unless it is a built graph whose segments all stand alone."""
    if isinstance(graph, BuiltGraph) and not profile.record.rules.training:
        for bounds in graph.bounds:
            if parts := _all_parts(graph.recipe, bounds, profile):
                return _joined(graph, parts)
    return None


def _all_parts(recipe: GraphRecipe, bounds: Bounds, profile: Profile) -> list[SegmentPart] | None:
    segments, last = recipe.keys(bounds, profile.identity), bounds[-1]
    parts, edge, in_runs = list[SegmentPart](), FIRST_EDGE, True
    while (index := len(parts)) < len(segments):
        known = _PARTS.get(segments[index])
        part = (known.get(edge[0]) or known.get(edge)) if known else None
        if isinstance(part, SegmentPart):
            parts.append(part)
            edge = part.edge
            continue
        if part is False or max(end - start for start, end in pairwise(bounds)) > _MOST_STEPS:
            return None
        run = _new_run(segments[index:]) if in_runs else segments[index : index + 1]
        made = parts_of(recipe, bounds[index : index + len(run) + 1], last, edge, profile)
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
    return parts


def _new_run(segments: Sequence[Hashable]) -> list[Hashable]:
    """The first, and the new ones right after it. Together they cost less than one at a time."""
    run = dict.fromkeys(segments[:1])
    for segment in segments[1:]:
        if segment in _PARTS or segment in run:
            break
        run[segment] = None
    return list(run)


def _remember(segment: Hashable, after: Edge | Layout, part: SegmentPart | bool) -> None:
    _PARTS.keep(segment, {**(_PARTS.get(segment) or {}), after: part})


def _joined(graph: BuiltGraph, parts: Sequence[SegmentPart]) -> Outline:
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
