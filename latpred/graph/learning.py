"""What a training step does to a graph: which weights learn, and what it must keep in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from latpred.graph.batches import VIEWS
from latpred.graph.structure import Graph, Layer, Tensor

# The inputs that are weights. Other constants are settings, such as a shape or a limit.
_WEIGHT_PLACES = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"), (0, 1, 2)),
    **dict.fromkeys(("RNN", "LSTM", "GRU"), (1, 2, 3)),
    **{f"{kind}Normalization": (1, 2) for kind in ("Batch", "Layer", "Instance", "Group")},
    "Gather": (0,),
}
_JOINING = ("Add", "Sub", "Mul", "Div", "Concat")
_KEEP_OUTPUT = ("Relu", "Sigmoid", "Tanh", "Softmax", "LogSoftmax", "Exp", "Sqrt")
_KEEP_NOTHING = (
    *(*VIEWS, "Identity", "Transpose", "Slice", "Split", "Expand", "Concat", "Pad", "Resize"),
    *("Add", "Sub", "Neg", "Dropout", "GlobalAveragePool", "ReduceMean", "ReduceSum"),
)
_OWN_BYTES_AN_ELEMENT = {"Dropout": 4, "MaxPool": 8}  # a mask, and where each maximum was


def learned(layer: Layer) -> list[Tensor]:
    if layer.op in _JOINING:
        found = [tensor for tensor in layer.weights if tensor.elements > 1]
    else:
        found = list(filter(None, map(layer.optional, _WEIGHT_PLACES.get(layer.op, ()))))
    return [tensor for tensor in found if tensor.constant and tensor.dtype.startswith("float")]


def statistics(layer: Layer) -> list[Tensor]:
    """They belong to the model's state, but no gradient changes them."""
    return list(filter(None, layer.inputs[3:5])) if layer.op == "BatchNormalization" else []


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
    return [Memory(0, 0, 0, 0), *memory_after_each(graph)][-1]


def memory_after_each(graph: Graph) -> Iterator[Memory]:
    """Of the first layer, of the first two, and so on."""
    counted, activations, state, learning = set[Tensor](), 0, 0, 0
    home: dict[Tensor, Tensor] = {}  # whose memory a view shares

    def added_bytes(tensors: Iterable[Tensor]) -> int:
        new = {home.get(tensor, tensor) for tensor in tensors} - counted
        counted.update(new)
        return sum(tensor.size_bytes for tensor in new)

    for layer in graph.layers:
        if layer.op in VIEWS and layer.activations:
            home[layer.output] = home.get(layer.activations[0], layer.activations[0])
        activations += added_bytes(_needed_backward(layer))
        activations += layer.output.elements * _OWN_BYTES_AN_ELEMENT.get(layer.op, 0)
        learning += (own := added_bytes(learned(layer)))
        state += own + added_bytes(statistics(layer))
        yield Memory(activations, state, learning, 2 * learning)


def _needed_backward(layer: Layer) -> Iterable[Tensor]:
    is_scaling = layer.op in ("Mul", "Div") and layer.weights and not learned(layer)
    if layer.op in _KEEP_NOTHING or is_scaling:
        return ()
    return layer.outputs if layer.op in _KEEP_OUTPUT else layer.activations
