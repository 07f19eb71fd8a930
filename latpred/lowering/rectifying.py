"""Finds a network's costlier activations, however they are written, and puts ReLU in place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from latpred.graph.operators.rectifiers import GATES, RECTIFIERS
from latpred.graph.structure import Graph, Layer, Tensor
from latpred.lowering.rewriting import Rewriter, is_pointwise, only_reader, origins_of

_MOST_LAYERS = 12  # the longest, GELU by tanh, has nine


@dataclass(frozen=True)
class Rectifier:
    source: Tensor
    layers: tuple[Layer, ...]  # in running order


def find_rectifiers(graph: Graph) -> dict[str, list[Rectifier]]:
    """By name, such as `SiLU`. A sigmoid that gates another tensor, or gives a score, is none."""
    places = {layer: index for index, layer in enumerate(graph.layers)}
    found: dict[str, list[Rectifier]] = {}
    taken = set[Layer]()
    for layer in graph.layers:
        if layer.op in RECTIFIERS and layer.activations == layer.inputs[:1]:
            name, own = RECTIFIERS[layer.op], Rectifier(layer.input(), (layer,))
        elif layer.op == "Mul" and (product := _product_with_itself(graph, layer, places)):
            ops = {x.op for x in product.layers}
            name, own = next((GATES[op] for op in GATES if op in ops), ""), product
        else:
            continue
        if name and taken.isdisjoint(own.layers):
            taken.update(own.layers)
            found.setdefault(name, []).append(own)
    return found


def _product_with_itself(
    graph: Graph, product: Layer, places: dict[Layer, int]
) -> Rectifier | None:
    """Follows both factors back to the one tensor that they come from."""
    layers, needed = [product], set(product.activations)
    while len(needed) > 1 and len(layers) < _MOST_LAYERS:
        makers = [graph.producers[x] for x in needed if x in graph.producers]
        maker = max(makers, key=places.__getitem__, default=None)
        if maker is None or not _has_only_scalars(maker) or maker.output in graph.outputs:
            return None
        if any(reader not in layers for reader in graph.consumers[maker.output]):
            return None
        layers.insert(0, maker)
        needed = needed - {maker.output} | set(maker.activations)
    if len(needed) != 1:
        return None
    scaling = only_reader(graph, product.output)
    if scaling and scaling.op in ("Mul", "Div") and scaling.weights and _has_only_scalars(scaling):
        layers.append(scaling)
    source = needed.pop()
    return Rectifier(source, tuple(layers)) if source.shape == layers[-1].output.shape else None


def _has_only_scalars(layer: Layer) -> bool:
    return is_pointwise(layer) and all(x.elements == 1 for x in layer.weights)


def with_relu(graph: Graph, rectifiers: Sequence[Rectifier]) -> Graph:
    """The graph with a ReLU for each of these."""
    out, by_last = Rewriter(graph, graph.dialect), {x.layers[-1]: x for x in rectifiers}
    inner = {layer for x in rectifiers for layer in x.layers}
    for layer in graph.layers:
        if own := by_last.get(layer):
            out.become(replace(layer, origins=origins_of(own.layers)), "Relu", own.source)
        elif layer not in inner:
            out.keep(layer)
    return out.finish()
