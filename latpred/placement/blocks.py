"""Turns a language model's step into a chain of whole blocks, each of which keeps its cache."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from latpred.graph.decoding import DecoderStep
from latpred.graph.operators import operator_of
from latpred.graph.structure import Graph, Layer
from latpred.placement.problem import Problem, Unit

EMBEDDING, HEAD, WHOLE_MODEL = "embedding", "head", "the whole model"
CACHE = "\0cache of "  # before a unit's name, among its weights
_NEXT_TOKEN, _TOKEN_BYTES = "the next token", 8


def in_blocks(problem: Problem, graph: Graph, step: DecoderStep, is_whole: bool = False) -> Problem:
    """Only the tokens, the residual stream and the next token's id can cross a link.

    The tensors that cross together are one message, so they count as one.
    """
    flowing = _from_tokens(graph, step)
    starts = [] if is_whole else _block_starts(problem, graph, step, flowing)
    spans = [problem.units[a:b] for a, b in pairwise((0, *starts, len(problem.units)))]
    blocks = [f"block {index}" for index in range(len(spans) - 2)]
    names = [EMBEDDING, *blocks, HEAD] if starts else [WHOLE_MODEL]
    readers: dict[str, list[int]] = {}
    for index, span in enumerate(spans):
        made = {x for unit in span for x in unit.outputs}
        for tensor in dict.fromkeys(x for unit in span for x in unit.inputs):
            if tensor in flowing and tensor not in made:
                readers.setdefault(tensor, []).append(index)
    makers = {x: index for index, span in enumerate(spans) for unit in span for x in unit.outputs}
    messages: dict[tuple[int | None, ...], list[str]] = {}
    for tensor, indices in readers.items():
        messages.setdefault((makers.get(tensor), *indices), []).append(tensor)
    ends = {" and ".join(tensors): key for key, tensors in messages.items()}
    sizes = {" and ".join(x): sum(map(problem.tensors.__getitem__, x)) for x in messages.values()}
    ends[_NEXT_TOKEN], sizes[_NEXT_TOKEN] = (len(spans) - 1,), _TOKEN_BYTES
    presents = {cache.present for cache in step.caches}
    units = []
    for index, (name, span) in enumerate(zip(names, spans, strict=True)):
        cached = sum(problem.tensors[x] for unit in span for x in unit.outputs if x in presents)
        weights = {x: size for unit in span for x, size in unit.weights.items()}
        units.append(
            Unit(
                name,
                {host: sum(unit.ms[host] for unit in span) for host in problem.hosts},
                tuple(x for x, (_, *reading) in ends.items() if index in reading),
                tuple(x for x, (maker, *_) in ends.items() if maker == index),
                weights | ({CACHE + name: cached} if cached else {}),
                tuple(layer for unit in span for layer in unit.layers),
            )
        )
    # The next step starts on the source, wherever the text is wanted.
    return replace(
        problem, units=tuple(units), tensors=sizes, outputs=(_NEXT_TOKEN,), sink=problem.source
    )


def cache_of(units: Sequence[Unit]) -> int:
    return sum(unit.weights.get(CACHE + unit.name, 0) for unit in units)


def held_by(units: Sequence[Unit]) -> int:
    """The bytes of their weights and caches."""
    return sum({name: size for unit in units for name, size in unit.weights.items()}.values())


def _from_tokens(graph: Graph, step: DecoderStep) -> set[str]:
    """Any host can make the other tensors from its caches and the two counts of tokens."""
    found = {step.tokens}
    for layer in graph.layers:
        if any(tensor.name in found for tensor in layer.activations):
            found.update(tensor.name for tensor in layer.outputs)
    return found


def _projects(layer: Layer) -> bool:
    """Whether it multiplies by a matrix of weights."""
    operator = operator_of(layer.op)
    is_matrix = any(len(tensor.shape) > 1 for tensor in layer.weights)
    return operator.mixes_values and is_matrix and layer.inputs[0] in layer.activations


def _block_starts(
    problem: Problem, graph: Graph, step: DecoderStep, flowing: set[str]
) -> list[int]:
    """The first unit of each block and of the head. Empty if the model cannot be cut so."""
    units = problem.units
    unit_of = {name: index for index, unit in enumerate(units) for name in unit.layers}
    projecting = sorted({unit_of[layer.name] for layer in graph.layers if _projects(layer)})
    floats = (x for x in graph.layers if x.output.name in flowing and "float" in x.output.dtype)
    embedding = min((unit_of[layer.name] for layer in floats), default=len(units))
    attentions = _attentions(graph, step, unit_of)
    if not attentions or not projecting:
        return []
    crossing = _crossing_bytes(problem, flowing)
    afters = [embedding, *(last for _, last in attentions)]
    befores = [*(first for first, _ in attentions), projecting[-1]]
    starts = []
    for after, before in zip(afters, befores, strict=True):
        if not (places := range(after + 1, before + 1)):
            return []
        # The residual stream is thinnest, also inside a block. The last such place is between two,
        # and the normalisation before it belongs to the second.
        thinnest = min(reversed(places), key=crossing.__getitem__)
        previous = max((index for index in projecting if index < thinnest), default=0)
        starts.append(next(x for x in places if x > previous and crossing[x] == crossing[thinnest]))
    return starts


def _attentions(
    graph: Graph, step: DecoderStep, unit_of: Mapping[str, int]
) -> list[tuple[int, int]]:
    """Each block's first and last unit from reading its cache to projecting the result."""
    first_reader: dict[str, int] = {}  # by tensor that a cache went into
    pasts, spans = {cache.past for cache in step.caches}, []
    for layer in graph.layers:
        own, names = unit_of[layer.name], [tensor.name for tensor in layer.activations]
        if firsts := [first_reader.get(x, own) for x in names if x in pasts or x in first_reader]:
            spans.append((min(firsts), own))
            if not _projects(layer) or pasts.intersection(names):
                first_reader |= {tensor.name: min(firsts) for tensor in layer.outputs}
    merged: list[tuple[int, int]] = []
    for first, last in sorted(spans):
        if merged and first <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return merged


def _crossing_bytes(problem: Problem, flowing: set[str]) -> list[int]:
    """At a cut before each unit."""
    units = list(enumerate(problem.units))
    makers = {tensor: index for index, unit in units for tensor in unit.outputs}
    changes = [0] * (len(units) + 1)
    for tensor, last in {x: index for index, unit in units for x in unit.inputs}.items():
        if tensor in flowing and tensor in makers:
            changes[makers[tensor] + 1] += problem.tensors[tensor]
            changes[last + 1] -= problem.tensors[tensor]
    return list(accumulate(changes))
