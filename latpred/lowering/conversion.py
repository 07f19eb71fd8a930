"""Brings a graph into the form that a runtime reads."""

from collections import Counter
from collections.abc import Container

from latpred.graph.operators import OPERATORS
from latpred.graph.structure import Dialect, Graph, Tensor
from latpred.graph.traits import Quantised
from latpred.lowering.activations import collapse_activations
from latpred.lowering.builtins import with_builtin_operators
from latpred.lowering.integer_decomposition import decompose_integers
from latpred.lowering.integer_layers import Abilities, with_integer_layers
from latpred.lowering.layout import change_layout
from latpred.lowering.merging import merge_followers, separate_followers
from latpred.lowering.unfusing import unfused

_INTEGER_OPS = frozenset(
    op for op, x in OPERATORS.items() if x.quantised is not Quantised.NEVER or x.dynamic_form_of
)


def lower(
    graph: Graph, dialect: Dialect, naive: bool = False, images: Container[Tensor] | None = None
) -> Graph:
    """The graph in this dialect. One that already has it is returned as it is.

    Each of the old layers is among the `stands_for` of exactly one new layer, or else is folded.
    A piece of a network may be told which of its inputs are `images`, and so come in NHWC.
    """
    if graph.dialect is dialect:
        return graph
    if dialect is Dialect.ONNX:
        return decompose_integers(change_layout(separate_followers(graph)))
    decomposed = with_builtin_operators(collapse_activations(with_plain_integers(graph)))
    return change_layout(merge_followers(decomposed), naive, images)


def with_plain_integers(graph: Graph) -> Graph:
    """An ONNX graph whose quantised layers are the ordinary operators, on 8-bit tensors."""
    return with_integer_layers(unfused(graph), Abilities(_INTEGER_OPS))


def survives_lowering(graph: Graph) -> bool:
    """Whether LiteRT would get each of these layers, alone or as a fused activation."""
    lowered = merge_followers(with_builtin_operators(collapse_activations(graph)))
    given = Counter(op for x in lowered.layers for op in (x.op, x.attrs.get("activation")) if op)
    return given == Counter(layer.op for layer in graph.layers)
