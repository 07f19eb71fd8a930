"""Finds the patterns of several layers, such as x · sigmoid(x), in a graph."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

from latpred.fusion.rules import PatternRule
from latpred.graph.operators import operator_of
from latpred.graph.structure import Graph, Layer, Tensor


@dataclass(slots=True)
class Match:
    rule: PatternRule
    layers: tuple[Layer, ...]
    sources: tuple[Tensor, ...]


def find_patterns(
    graph: Graph, kinds: Mapping[Layer, str], rules: Sequence[tuple[PatternRule, frozenset[str]]]
) -> dict[Layer, Match]:
    """The match that each layer is part of, if any. Each rule comes with its layers' kinds."""
    matches: dict[Layer, Match] = {}
    exposed = set(graph.outputs)
    present = set(kinds.values())
    ending_in = defaultdict(list)
    for rule, needed in rules:
        if needed <= present:
            ending_in[rule.layers[-1].kind].append(rule)
    for layer in graph.layers if ending_in else ():
        for rule in ending_in.get(kinds[layer], ()):
            bound = _bind(graph, kinds, rule, len(rule.layers) - 1, layer.output, {})
            if bound is None:
                continue
            layers = tuple([graph.producers[bound[index]] for index in range(len(rule.layers))])
            private = all(
                inner.output not in exposed and set(graph.consumers[inner.output]) <= set(layers)
                for inner in layers[:-1]
            )
            if private and matches.keys().isdisjoint(layers):
                sources = tuple(bound[index] for index in sorted(bound, reverse=True) if index < 0)
                matches.update(dict.fromkeys(layers, Match(rule, layers, sources)))
    return matches


def _bind(
    graph: Graph,
    kinds: Mapping[Layer, str],
    rule: PatternRule,
    index: int,
    tensor: Tensor,
    bound: dict[int, Tensor],
) -> dict[int, Tensor] | None:
    """Extend `bound` so that `tensor` is the output of the pattern's layer `index`."""
    if index in bound:
        return bound if bound[index] is tensor else None
    if index < 0:
        return {**bound, index: tensor}
    layer, wanted = graph.producers.get(tensor), rule.layers[index]
    if layer is None or kinds[layer] != wanted.kind or len(layer.activations) != len(wanted.inputs):
        return None
    bound = {**bound, index: tensor}
    swaps = len(layer.activations) > 1 and operator_of(layer.op).commutative
    for order in permutations(layer.activations) if swaps else [layer.activations]:
        attempt: dict[int, Tensor] | None = bound
        for source, given in zip(wanted.inputs, order, strict=True):
            attempt = attempt and _bind(graph, kinds, rule, source, given, attempt)
        if attempt:
            return attempt
    return None
