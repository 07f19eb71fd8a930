"""How many multiply-adds, or operations of that size, a layer takes."""

from math import prod

from latpred.graph.parameters import einsum_sizes
from latpred.graph.structure import Layer


def per_element(layer: Layer) -> int:
    """One operation for each element of the largest activation."""
    return max(tensor.elements for tensor in layer.activations + layer.outputs)


def per_output(layer: Layer) -> int:
    """One operation for each element of the outputs."""
    return sum(tensor.elements for tensor in layer.outputs)


def none(layer: Layer) -> int:
    """No operations."""
    return 0


def conv(layer: Layer, weight_index: int = 1) -> int:
    """One filter for each output element."""
    return layer.output.elements * prod(layer.input(weight_index).shape[1:])


def conv_transpose(layer: Layer) -> int:
    """One filter for each input element."""
    return layer.input().elements * prod(layer.input(1).shape[1:])


def conv_features_last(layer: Layer) -> int:
    """A convolution whose weight has the output channels last."""
    return layer.output.elements * prod(layer.input(1).shape[:-1])


def recurrent(layer: Layer) -> int:
    """Both weight matrices, for each step of each sequence."""
    return prod(layer.input().shape[:2]) * (layer.input(1).elements + layer.input(2).elements)


def pool(layer: Layer) -> int:
    """The kernel's area for each output element."""
    return layer.output.elements * int(prod(layer.attrs["kernel_shape"]))


def gemm(layer: Layer) -> int:
    """Each input element, once for each output column."""
    return layer.input().elements * layer.output.shape[1]


def matmul(layer: Layer) -> int:
    """The inner dimension for each output element."""
    return layer.output.elements * layer.input().shape[-1]


def einsum(layer: Layer) -> int:
    """The product of the sizes of all indices."""
    return prod(einsum_sizes(layer).values())


def unknown(layer: Layer) -> int:
    """A guess: an operator with a weight matrix probably applies it at every position."""
    matrices = [tensor for tensor in layer.weights if len(tensor.shape) > 1]
    applied = sum(t.elements * max(layer.output.elements // max(*t.shape, 1), 1) for t in matrices)
    return max(applied, per_element(layer))
