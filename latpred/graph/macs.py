"""How many multiply-adds, or operations of that size, a layer takes."""

from collections.abc import Callable
from math import ceil, prod
from operator import attrgetter

from latpred.graph import parameters as read
from latpred.graph.structure import STRING, Layer, Tensor

_ELEMENTS: Callable[[Tensor], int] = attrgetter("elements")
_OPERATIONS_FOR_A_NUMERAL = 64


def per_element(layer: Layer) -> int:
    """One operation for each element of the largest activation."""
    return max(map(_ELEMENTS, layer.activations + layer.outputs))


def each_element(operations: int) -> Callable[[Layer], int]:
    """Several operations for each element of the largest activation."""
    return lambda layer: operations * per_element(layer)


def per_output(layer: Layer) -> int:
    """One operation for each element of the outputs."""
    return sum(tensor.elements for tensor in layer.outputs)


def none(layer: Layer) -> int:
    """No operations."""
    return 0


def cast(layer: Layer) -> int:
    """Printing or parsing a number takes a few operations for each of its characters."""
    is_text = (layer.input().dtype == STRING) != (layer.output.dtype == STRING)
    return per_element(layer) * (_OPERATIONS_FOR_A_NUMERAL if is_text else 1)


def conv(layer: Layer, weight_index: int = 1) -> int:
    """One filter for each output element."""
    return layer.output.elements * prod(layer.input(weight_index).shape[1:])


def conv_transpose(layer: Layer) -> int:
    """One filter for each input element."""
    return layer.input().elements * prod(layer.input(1).shape[1:])


def recurrent(layer: Layer) -> int:
    """Both weight matrices, for each step of each sequence."""
    return prod(layer.input().shape[:2]) * (layer.input(1).elements + layer.input(2).elements)


def pool(layer: Layer) -> int:
    """The kernel's area for each output element."""
    return layer.output.elements * int(prod(layer.attrs["kernel_shape"]))


def gemm(layer: Layer) -> int:
    """Each input element, once for each output column."""
    return layer.input().elements * layer.output.shape[-1]


def matmul(layer: Layer) -> int:
    """The inner dimension for each output element."""
    return layer.output.elements * layer.input().shape[-1]


def einsum(layer: Layer) -> int:
    """Runtimes multiply the operands in pairs from the left, and sum each index when they can."""
    equation = read.equation(layer)
    operands, total = equation.operands, 0
    held = set(operands[0])
    for index in range(1, len(operands)):
        later, other = set(equation.result).union(*operands[index + 1 :]), set(operands[index])
        held = (held & other) | ((held | other) & later)
        total += prod(equation.sizes[letter] for letter in held)
        held &= later
    return max(total, per_element(layer))


def resize(layer: Layer) -> int:
    """A cubic or an antialiasing filter reads many inputs for each output."""
    taps = {"linear": 2, "cubic": 4}.get(layer.attrs.get("mode", ""), 1)
    if not layer.attrs.get("antialias") or taps == 1:
        return taps**2 * layer.output.elements if taps == 4 else per_element(layer)
    sizes, total = list(layer.input().shape), 0
    for axis, new in reversed(list(enumerate(layer.output.shape))):  # one pass for each axis
        old, sizes[axis] = sizes[axis], new
        total += prod(sizes) * ceil(taps * max(old / max(new, 1), 1)) * (old != new)
    return max(total, per_element(layer))


def unknown(layer: Layer) -> int:
    """A guess: an operator with a weight matrix probably applies it at every position."""
    matrices = [tensor for tensor in layer.weights if len(tensor.shape) > 1]
    applied = sum(t.elements * max(layer.output.elements // max(*t.shape, 1), 1) for t in matrices)
    return max(applied, per_element(layer))
