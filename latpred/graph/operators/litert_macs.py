"""Operation counts of the operators that only LiteRT has."""

from math import prod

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
