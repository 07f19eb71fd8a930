"""What a training step does to a graph: which weights learn, and what it must keep in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from latpred.graph.operators import operator_of
from latpred.graph.structure import Graph, Layer, Tensor
from latpred.graph.traits import Category, Saved


def learned(layer: Layer) -> list[Tensor]:
    """The layer's weights that training updates."""
    operator = operator_of(layer.op)
    if operator.any_input_is_weight:
        found = [tensor for tensor in layer.weights if tensor.elements > 1]
    else:
        found = list(filter(None, map(layer.optional, operator.weight_inputs)))
    return [tensor for tensor in found if tensor.constant and tensor.dtype.startswith("float")]


def statistics(layer: Layer) -> list[Tensor]:
    """Running statistics belong to the model's state, but no gradient changes them."""
    return list(filter(None, map(layer.optional, operator_of(layer.op).statistics_inputs)))


def with_gradients(graph: Graph) -> set[Tensor]:
    """The activations that depend on a weight."""
    found: set[Tensor] = set()
    for layer in graph.layers:
        if learned(layer) or not found.isdisjoint(layer.activations):
            found.update(tensor for tensor in layer.outputs if tensor.dtype.startswith("float"))
    return found


@dataclass(frozen=True)
class Memory:
    """In bytes. PyTorch itself and its working buffers come on top."""

    activations: int  # those that the backward pass needs
    weights: int
    gradients: int
    optimiser: int  # Adam's two averages

    @property
    def total(self) -> int:
        return self.activations + self.weights + self.gradients + self.optimiser


def memory_of(graph: Graph) -> Memory:
    """The memory that one training step needs."""
    return [Memory(0, 0, 0, 0), *memory_after_each(graph)][-1]


def memory_after_each(graph: Graph) -> Iterator[Memory]:
    """The training memory of the first layer, of the first two, and so on."""
    counted, activations, state, learning = set[Tensor](), 0, 0, 0
    home: dict[Tensor, Tensor] = {}  # whose memory a view shares

    def added_bytes(tensors: Iterable[Tensor]) -> int:
        new = {home.get(tensor, tensor) for tensor in tensors} - counted
        counted.update(new)
        return sum(tensor.size_bytes for tensor in new)

    for layer in graph.layers:
        operator = operator_of(layer.op)
        if operator.category is Category.VIEW and layer.activations:
            home[layer.output] = home.get(layer.activations[0], layer.activations[0])
        activations += added_bytes(_needed_backward(layer))
        activations += layer.output.elements * operator.saved_bytes_per_element
        learning += (own := added_bytes(learned(layer)))
        state += own + added_bytes(statistics(layer))
        yield Memory(activations, state, learning, 2 * learning)


def _needed_backward(layer: Layer) -> Iterable[Tensor]:
    saved = operator_of(layer.op).saved
    is_scaling = saved is Saved.INPUTS_UNLESS_SCALING and layer.weights and not learned(layer)
    if saved is Saved.NOTHING or is_scaling:
        return ()
    return layer.outputs if saved is Saved.OUTPUTS else layer.activations
