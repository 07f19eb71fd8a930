"""An operator's parameters, whether its opset gives them as attributes or as constant inputs."""

from dataclasses import dataclass
from typing import Any

from latpred.graph.structure import Layer, Shape


class UnknownShapeError(Exception):
    """The shape depends on data that exists only at run time."""


def numbers(layer: Layer, name: str, index: int) -> list[Any] | None:
    """The attribute `name`, or else the values of input `index`; None if neither is given."""
    if name in layer.attrs:
        given = layer.attrs[name]
        return list(given) if isinstance(given, list | tuple) else [given]
    tensor = layer.optional(index)
    if tensor is None or tensor.elements == 0:
        return None
    if tensor.value is None:
        raise UnknownShapeError
    values: list[Any] = tensor.value.ravel().tolist()
    return values


def integers(layer: Layer, name: str, index: int) -> list[int]:
    """Like `numbers`, as integers, and empty if neither is given."""
    return [int(number) for number in numbers(layer, name, index) or ()]


def axis_in(axis: int, rank: int) -> int:
    """The axis counted from the front. Raises ValueError if it does not exist."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} does not exist in {rank} dimensions")
    return axis % rank


def axes(layer: Layer, rank: int, index: int = 1) -> list[int]:
    """The layer's `axes`, counted from the front."""
    return [axis_in(axis, rank) for axis in integers(layer, "axes", index)]


def permutation(layer: Layer) -> list[int]:
    """For each axis of a Transpose's output, the input's axis."""
    rank = len(layer.input().shape)
    order = [axis_in(axis, rank) for axis in layer.attrs.get("perm", reversed(range(rank)))]
    if sorted(order) != list(range(rank)):
        raise ValueError(f"{order} is not an order of {rank} dimensions")
    return order


def einsum_sizes(layer: Layer) -> dict[str, int]:
    """The size of each index letter. Dimensions under an ellipsis are named by digits."""
    sizes: dict[str, int] = {}
    terms = layer.attrs["equation"].replace(" ", "").partition("->")[0].split(",")
    for term, tensor in zip(terms, map(layer.input, range(len(layer.inputs))), strict=True):
        hidden = "".join(map(str, range(len(tensor.shape) - len(term) + 3)))
        for letter, size in zip(term.replace("...", hidden), tensor.shape, strict=True):
            sizes[letter] = max(size, sizes.get(letter, 0))
    return sizes


def slices(layer: Layer) -> list[range]:
    """The indices that a Slice keeps along each axis."""
    shape = layer.input().shape
    starts, ends = integers(layer, "starts", 1), integers(layer, "ends", 2)
    chosen = axes(layer, len(shape), 3) or range(len(starts))
    steps = integers(layer, "steps", 4) or [1] * len(starts)
    kept = [range(size) for size in shape]
    for axis, start, end, step in zip(chosen, starts, ends, steps, strict=True):
        # Python would make an empty slice of a backward start before the first element.
        kept[axis] = range(shape[axis])[max(start, -shape[axis]) : end : step]
    return kept


@dataclass(slots=True)
class Window:
    """The sliding window of a convolution or a pooling layer."""

    size: Shape
    strides: Shape
    dilations: Shape
    pads: Shape  # before each axis, then after each axis

    def span(self, axis: int) -> int:
        """The extent of the input that the dilated kernel covers."""
        return (self.size[axis] - 1) * self.dilations[axis] + 1

    def padding(self, axis: int) -> int:
        """The padding on both sides together."""
        return self.pads[axis] + self.pads[axis + len(self.size)]

    def same_pads(self, extent: Shape) -> Shape:
        """The padding that gives one output for each stride, with an odd pixel at the end."""
        totals = [
            max((-(-n // stride) - 1) * stride + self.span(axis) - n, 0)
            for axis, (n, stride) in enumerate(zip(extent, self.strides, strict=True))
        ]
        return (*(total // 2 for total in totals), *(total - total // 2 for total in totals))


def window(layer: Layer, weight_index: int = 1) -> Window:
    """The kernel size, strides, dilations and padding of a convolution or pooling."""
    extent = layer.image_shape(layer.input())[2:]
    rank, attrs = len(extent), layer.attrs
    size = tuple(attrs.get("kernel_shape") or layer.input(weight_index).shape[2:])
    strides = tuple(attrs.get("strides") or (1,) * rank)
    dilations = tuple(attrs.get("dilations") or (1,) * rank)
    pads = tuple(attrs.get("pads") or (0,) * (2 * rank))
    if not (0 < rank == len(size) == len(strides) == len(dilations) == len(pads) / 2):
        raise ValueError(f"a window of {list(size)} does not suit {rank} spatial dimensions")
    if min(size + strides + dilations) < 1:
        raise ValueError("window sizes, strides and dilations must be positive")
    auto_pad = attrs.get("auto_pad", "NOTSET")
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        pads = Window(size, strides, dilations, pads).same_pads(extent)
        pads = pads if auto_pad == "SAME_UPPER" else pads[rank:] + pads[:rank]
    return Window(size, strides, dilations, pads)
