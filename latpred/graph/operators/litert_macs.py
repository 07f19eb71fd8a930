"""Operation counts of the operators that only LiteRT has."""

from collections.abc import Callable
from math import prod

from latpred.graph import parameters as read
from latpred.graph.structure import Layer

_PER_OVERLAP = 12  # operations in one intersection over union


def _sorting(count: int, kept: int) -> int:
    return count * max(kept, 1).bit_length()


def top_k(layer: Layer) -> int:
    """Each element passes a heap of the largest."""
    return _sorting(layer.input().elements, layer.output.shape[-1])


def _suppressing(boxes: int, cap: int) -> int:
    return _sorting(boxes, boxes) + _PER_OVERLAP * boxes * min(cap, boxes)


def suppression(layer: Layer) -> int:
    """The boxes are sorted, and each may meet every chosen one."""
    return _suppressing(layer.input(1).elements, layer.output.elements)


def fourier(layer: Layer) -> int:
    """n log n for each transform of real numbers."""
    return 2 * _sorting(layer.output.elements, prod(layer.output.shape[-2:]))


def detections(layer: Layer) -> int:
    """Boxes are decoded, and suppressed once for their best classes or else for each class."""
    boxes, attrs = layer.input(1).shape[1], layer.attrs
    decoding = _PER_OVERLAP * boxes + layer.input(1).elements
    if attrs.get("use_regular_nms"):
        cap = attrs.get("detections_per_class", 100)
        return decoding + int(attrs["num_classes"]) * _suppressing(boxes, cap)
    return decoding + _suppressing(boxes, attrs["max_detections"])


def conv(features: int) -> Callable[[Layer], int]:
    """One filter for each output element. The weight has the output channels on this axis."""
    return lambda x: x.output.elements * x.input(1).elements // x.input(1).shape[features]


def conv_transpose(layer: Layer) -> int:
    """One filter for each element of the data, which is the third input."""
    return layer.input(2).elements * prod(layer.input(1).shape[:-1])


def pool(layer: Layer) -> int:
    """The window's area for each output element."""
    return int(layer.output.elements * layer.attrs["FilterHeight"] * layer.attrs["FilterWidth"])


def batch_matmul(layer: Layer) -> int:
    """The inner dimension for each output element."""
    return layer.output.elements * layer.input().shape[-2 if layer.attrs.get("AdjX") else -1]


def recurrent(layer: Layer) -> int:
    """Every weight matrix, for each step of each sequence."""
    others = {0, *layer.attrs.get("states", ())}
    given = (tensor for index, tensor in enumerate(layer.inputs) if index not in others)
    matrices = sum(tensor.elements for tensor in given if tensor and len(tensor.shape) == 2)
    return prod(layer.input().shape[:-1]) * matrices


def sparse_rows(layer: Layer) -> int:
    """A row for each id."""
    return layer.input().elements * prod(layer.input(4).shape[1:])


def projections(layer: Layer) -> int:
    """Each bit hashes the whole input."""
    return layer.input().elements * layer.input(1).elements


def reduce_window(layer: Layer) -> int:
    """The window for each output element."""
    window = layer.attrs.get("WindowDimensions") or read.integers(layer, "", 2)
    return layer.output.elements * int(prod(window))


def sort(layer: Layer) -> int:
    """n log n along one axis."""
    return _sorting(layer.input().elements, layer.input().shape[layer.attrs["Dimension"]])


def dot_general(layer: Layer) -> int:
    """The contracted dimensions for each output element."""
    axes = layer.attrs["LhsContractingDimensions"]
    return layer.output.elements * int(prod(layer.input().shape[axis] for axis in axes))


def general_conv(layer: Layer) -> int:
    """A convolution whose options say where the output channels are."""
    return conv(layer.attrs["KernelOutputFeatureDimension"])(layer)
