"""Follows the batch through a graph, so that the graph can be given another batch size."""

from dataclasses import replace
from math import prod

from latpred.errors import ModelError
from latpred.graph import parameters
from latpred.graph.assembler import check_shape
from latpred.graph.operators import operator_of
from latpred.graph.structure import Graph, Layer, Tensor
from latpred.graph.traits import Category


def batch_axes(graph: Graph) -> dict[Tensor, int]:
    """The axis of each activation whose outermost factor is the batch. An input's is its first."""
    axes = {tensor: 0 for tensor in graph.inputs if tensor.shape and not tensor.constant}
    for layer in graph.layers:
        source = next((tensor for tensor in layer.activations if tensor in axes), None)
        for output in layer.outputs if source else ():
            assert source is not None
            axis = _axis_after(layer, source, axes[source], output)
            if axis is not None and 0 <= axis < len(output.shape):
                axes[output] = axis
    return axes


def _axis_after(layer: Layer, source: Tensor, axis: int, output: Tensor) -> int | None:
    gained, category = len(output.shape) - len(source.shape), operator_of(layer.op).category
    if layer.op == "Transpose":
        return parameters.permutation(layer).index(axis)
    if category is Category.VIEW:
        before = prod(source.shape[:axis])
        return next((i for i in range(len(output.shape)) if prod(output.shape[:i]) == before), None)
    if layer.op == "Gather":
        along = int(layer.attrs.get("axis", 0)) % len(layer.input().shape)
        return axis + along if source is not layer.input() else axis + gained * (axis > along)
    if category is Category.REDUCTION:
        reduced = parameters.axes(layer, len(source.shape)) or [axis]
        return None if axis in reduced else axis - bool(gained) * sum(x < axis for x in reduced)
    return axis + max(gained, 0)


def with_batch(graph: Graph, batch: int) -> Graph:
    """Constants stay as they are, so only a layer's output says what shape it gives."""
    axes = batch_axes(graph)
    sizes = {tensor.shape[0] for tensor in graph.inputs if tensor in axes}
    if len(sizes) != 1 or not (old := sizes.pop()):
        raise ModelError("Its inputs have no batch size in common. Put the batch first in each.")
    new: dict[Tensor | None, Tensor] = {}
    for tensor, axis in axes.items():
        shape = (*tensor.shape[:axis], tensor.shape[axis] * batch // old, *tensor.shape[axis + 1 :])
        check_shape(shape, f"At batch {batch}, '{tensor.name}'")
        new[tensor] = replace(tensor, shape=shape)

    def renewed(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(new.get(tensor, tensor) for tensor in tensors)

    layers = (
        replace(x, inputs=tuple(new.get(t, t) for t in x.inputs), outputs=renewed(x.outputs))
        for x in graph.layers
    )
    ends = renewed(graph.inputs), renewed(graph.outputs)
    return replace(graph, inputs=ends[0], outputs=ends[1], layers=tuple(layers))


def stretch(graph: Graph, start: int, end: int) -> Graph:
    """These layers alone, with whatever crosses their two ends as inputs and outputs."""
    layers = graph.layers[start:end]
    made = dict.fromkeys(tensor for layer in layers for tensor in layer.outputs)
    read = dict.fromkeys(t for layer in layers for t in layer.activations if t not in made)
    later = {*graph.outputs, *(t for layer in graph.layers[end:] for t in layer.activations)}
    return Graph(graph.name, tuple(read), tuple(t for t in made if t in later), layers)
