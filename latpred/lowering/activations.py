"""Collapses the layers that exporters write for HardSwish and Gelu, which LiteRT has whole."""

from dataclasses import replace
from math import isclose

from latpred.graph.structure import Graph, Layer, Tensor
from latpred.lowering.rewriting import only_reader, origins_of, scalar_of

# Each step is an operator and its other operand: a number, the pattern's input "x", or none.
_DECOMPOSITIONS: list[tuple[str, list[tuple[str, float | str | None]]]] = [
    ("HardSwish", [("HardSigmoid", None), ("Mul", "x")]),
    ("HardSwish", [("Add", 3.0), ("Clip", None), ("Mul", 1 / 6), ("Mul", "x")]),
    ("HardSwish", [("Add", 3.0), ("Clip", None), ("Mul", "x"), ("Div", 6.0)]),
    ("Gelu", [("Div", 2**0.5), ("Erf", None), ("Add", 1.0), ("Mul", "x"), ("Mul", 0.5)]),
    ("Gelu", [("Div", 2**0.5), ("Erf", None), ("Add", 1.0), ("Mul", 0.5), ("Mul", "x")]),
]
_FIRST_OPS = {steps[0][0] for _, steps in _DECOMPOSITIONS}


def collapse_activations(graph: Graph) -> Graph:
    """The graph with each decomposed HardSwish and Gelu as one layer."""
    merged, inner = {}, set[Layer]()
    # Each decomposition begins with a layer of one activation.
    for layer in [x for x in graph.layers if x.op in _FIRST_OPS and len(set(x.activations)) == 1]:
        for op, steps in _DECOMPOSITIONS if layer not in inner else ():
            if layer.op == steps[0][0] and (found := _matched(graph, layer, steps)):
                inner.update(found)
                merged[found[-1]] = replace(
                    found[-1], op=op, inputs=layer.activations, attrs={}, origins=origins_of(found)
                )
    if not merged:
        return graph
    kept = [merged.get(x, x) for x in graph.layers if x in merged or x not in inner]
    return replace(graph, layers=tuple(kept))


def _matched(
    graph: Graph, first: Layer, steps: list[tuple[str, float | str | None]]
) -> list[Layer]:
    if first.input().constant:
        return []
    found: list[Layer] = []
    layer: Layer | None = first
    flowing = source = first.input()
    for op, operand in steps:
        if layer is None or layer.op != op or not _has_usual_numbers(layer):
            return []
        others = [tensor for tensor in layer.inputs if tensor is not flowing]
        if operand is not None and not (others and _is(others[0], operand, source)):
            return []
        found.append(layer)
        flowing, layer = layer.output, only_reader(graph, layer.output)
    return found if flowing.shape == source.shape else []


def _has_usual_numbers(layer: Layer) -> bool:
    if layer.op == "Clip":
        return (scalar_of(layer.optional(1)), scalar_of(layer.optional(2))) == (0, 6)
    line = layer.attrs.get("alpha", 0.2), layer.attrs.get("beta", 0.5)
    return layer.op != "HardSigmoid" or (isclose(line[0], 1 / 6, rel_tol=1e-3) and line[1] == 0.5)


def _is(tensor: Tensor | None, operand: float | str, source: Tensor) -> bool:
    if isinstance(operand, str):
        return tensor is source
    return isclose(scalar_of(tensor) or 0, operand, rel_tol=1e-3)
