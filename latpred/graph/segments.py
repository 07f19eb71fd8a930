"""Cuts a built graph into segments, such as residual blocks, which a search's candidates share."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from latpred.graph.operators import MOVERS
from latpred.graph.structure import Graph, Layer, Tensor

_MOST_VALUES, _LONGEST_SIGNATURE = 64, 2000


def signature_of(
    op: str, inputs: Sequence[Tensor | None], outputs: int, attrs: Mapping[str, Any]
) -> str:
    """All of a layer but its names. It is empty where a short text cannot hold that exactly."""
    text = f"{op} {outputs} {attrs}"
    for x in inputs:
        if x is None:
            text += " -"
        elif x.value is None:
            text += f" {x.shape}{x.dtype}{x.constant}"
        elif x.elements <= _MOST_VALUES:
            text += f" {x.shape}{x.dtype}{x.value.tolist()}"
        else:
            return ""
    return "" if len(text) > _LONGEST_SIGNATURE or "array(" in text or "<" in text else text


def segments_of(graph: Graph) -> list[tuple[Hashable, tuple[Layer, ...]]]:
    """Each one's key and layers, or none. Segments with one key differ only in their names.

    A segment starts with a convolution of an image, which is all that it reads of earlier ones.
    """
    layers = graph.layers
    if not layers or not layers[0].signature or graph.folded or graph.step:
        return []
    if graph.inputs != layers[0].activations or graph.outputs != layers[-1].outputs:
        return []
    weights = [tensor for layer in layers for tensor in layer.weights]
    if len(set(weights)) < len(weights):
        return []
    # From the end, so that it is known which tensors a later layer still waits for.
    waiting = {tensor: number for number, tensor in enumerate(graph.outputs)}
    count, end = len(waiting), len(layers)
    found: list[tuple[Hashable, tuple[Layer, ...]]] = []
    key: list[str | int] = []
    for index in range(end - 1, -1, -1):
        layer = layers[index]
        if not layer.signature:
            return []
        key.append(layer.signature)
        for tensor in layer.outputs:
            if tensor not in waiting:
                return []
            key.append(waiting.pop(tensor))
        for tensor in layer.activations:
            key.append(waiting.setdefault(tensor, count))
            count += 1
        if layer.op == "Conv" and len(waiting) == 1 and _starts_segment(layers, index):
            found.append((tuple(key), layers[index:end]))
            waiting[layer.activations[0]], count, end, key = 0, 1, index, []
    return [] if end else found[::-1]


def _starts_segment(layers: Sequence[Layer], index: int) -> bool:
    """What a layer that only moves data costs depends on the layer after it."""
    source = layers[index].inputs[0]
    if source is None or source.constant or len(source.shape) != 4:
        return False
    return not index or (layers[index - 1].op not in MOVERS and layers[index - 1].output is source)
