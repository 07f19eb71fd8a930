"""An operator's parameters, whether its opset gives them as attributes or as constant inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import isfinite
from typing import Any

from latpred.graph.structure import STRING, Layer, MalformedLayerError, Shape

ANY_RANK = 2**31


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
    if tensor.dtype == STRING:
        raise MalformedLayerError(f"input {index} must hold numbers, and holds text")
    values: list[Any] = tensor.value.ravel().tolist()
    return values


def integers(layer: Layer, name: str, index: int) -> list[int]:
    """Like `numbers`, as integers, and empty if neither is given."""
    return [whole(number, name) for number in numbers(layer, name, index) or ()]


def whole(given: float, name: str) -> int:
    """A number of the parameter `name`, rounded towards zero."""
    if not isfinite(given):
        raise MalformedLayerError(f"its {name} cannot be {given}")
    return int(given)


def number(layer: Layer, name: str, index: int, default: float | None = None) -> Any:
    """Like `numbers`, for a parameter that is one number."""
    given = numbers(layer, name, index) or ([] if default is None else [default])
    if len(given) != 1:
        raise MalformedLayerError(f"its {name} must be one number, not {len(given)}")
    return given[0]


def integer(layer: Layer, name: str, index: int, default: int | None = None) -> int:
    """Like `number`, as an integer."""
    return whole(number(layer, name, index, default), name)


def positive(layer: Layer, name: str, index: int | None = None, default: int | None = None) -> int:
    """Like `number`, for a count. Without an `index`, only an attribute can give it."""
    count = integer(layer, name, len(layer.inputs) if index is None else index, default)
    if count < 1:
        raise MalformedLayerError(f"its {name} must be positive, not {count}")
    return count


def required(layer: Layer, name: str) -> Any:
    """An attribute that has no default."""
    if layer.attrs.get(name) is None:
        raise MalformedLayerError(f"its attribute '{name}' is missing")
    return layer.attrs[name]


def dims(layer: Layer, index: int, least: int, most: int | None = None) -> Shape:
    """The shape of an input that must have `least` dimensions, or up to `most`."""
    shape, most = layer.input(index).shape, least if most is None else most
    if not least <= len(shape) <= most:
        bound = "" if least == most else "at least " if len(shape) < least else "at most "
        wanted = least if len(shape) < least else most
        raise MalformedLayerError(
            f"input {index} needs {bound}{wanted} dimension(s), and has {len(shape)}"
        )
    return shape


def counted(name: str, values: Sequence[Any], count: int) -> Sequence[Any]:
    """The values of a parameter that must have this many."""
    if len(values) != count:
        raise MalformedLayerError(
            f"it needs {count} number(s) as its {name}, and has {len(values)}"
        )
    return values


def axis_in(axis: int, rank: int) -> int:
    """The axis counted from the front. It must exist."""
    if not -rank <= axis < rank:
        raise MalformedLayerError(f"axis {axis} does not exist in {rank} dimensions")
    return axis % rank


def axes(layer: Layer, rank: int, index: int = 1) -> list[int]:
    """The layer's `axes`, counted from the front."""
    return [axis_in(axis, rank) for axis in integers(layer, "axes", index)]


def permutation(layer: Layer) -> list[int]:
    """For each axis of a Transpose's output, the input's axis."""
    rank = len(layer.input().shape)
    order = [axis_in(axis, rank) for axis in layer.attrs.get("perm", reversed(range(rank)))]
    if sorted(order) != list(range(rank)):
        raise MalformedLayerError(f"{order} is not an order of {rank} dimensions")
    return order


@dataclass(slots=True)
class Equation:
    """An Einsum's indices. Dimensions under an ellipsis are named by digits, from the back."""

    operands: list[str]
    result: str
    sizes: dict[str, int]


def equation(layer: Layer) -> Equation:
    """The indices of each operand and of the result."""
    left, arrow, right = required(layer, "equation").replace(" ", "").partition("->")
    terms, operands, sizes = left.split(","), [], dict[str, int]()
    if len(terms) != len(layer.inputs):
        raise MalformedLayerError(f"its equation is for {len(terms)} input(s)")
    for index, term in enumerate(terms):
        shape = layer.input(index).shape
        hidden = "".join(map(str, reversed(range(len(shape) - len(term) + 3))))
        operands.append(term.replace("...", hidden))
        if len(operands[-1]) != len(shape):
            raise MalformedLayerError(f"its equation does not suit the dimensions of input {index}")
        for letter, size in zip(operands[-1], shape, strict=True):
            if sizes.get(letter, 1) == 1:
                sizes[letter] = size
            elif size not in (1, sizes[letter]):
                raise MalformedLayerError("its equation gives two sizes to one index")
    if not arrow:
        right = "..." + "".join(sorted(x for x in sizes if left.count(x) == 1))
    result = right.replace("...", "".join(sorted(filter(str.isdigit, sizes), reverse=True)))
    if not sizes.keys() >= set(result):
        raise MalformedLayerError("its equation's result has an index that no input has")
    return Equation(operands, result, sizes)


def slices(layer: Layer) -> list[range]:
    """The indices that a Slice keeps along each axis."""
    shape = layer.input().shape
    starts, ends = integers(layer, "starts", 1), integers(layer, "ends", 2)
    chosen = axes(layer, len(shape), 3) or range(len(starts))
    steps = integers(layer, "steps", 4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(chosen) == len(steps) <= len(shape):
        raise MalformedLayerError("it needs one start, one end and one step for each sliced axis")
    if 0 in steps:
        raise MalformedLayerError("it cannot slice in steps of 0")
    kept = [range(size) for size in shape]
    for axis, start, end, step in zip(chosen, starts, ends, steps, strict=True):
        # Python would make an empty slice of a backward start before the first element.
        kept[axis] = range(shape[axis])[max(start, -shape[axis]) : end : step]
    return kept


@dataclass(frozen=True, slots=True, eq=False)  # layers share one, and caches key on it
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
    extent, given = layer.image_shape(layer.input())[2:], layer.attrs.get
    auto_pad = given("auto_pad")
    return _window(
        len(extent),
        tuple(given("kernel_shape") or layer.input(weight_index).shape[2:]),
        tuple(given("strides") or ()),
        tuple(given("dilations") or ()),
        tuple(given("pads") or ()),
        (extent, auto_pad) if auto_pad in ("SAME_UPPER", "SAME_LOWER") else None,
    )


@lru_cache(maxsize=1024)
def _window(
    rank: int,
    size: Shape,
    strides: Shape,
    dilations: Shape,
    pads: Shape,
    same: tuple[Shape, str] | None,
) -> Window:
    # The cache takes 3.0 for 3, so one model's floats must not reach another.
    size, strides, dilations, pads = (
        tuple([int(n) if n == int(n) else n for n in sizes])
        for sizes in (size, strides or (1,) * rank, dilations or (1,) * rank, pads or (0, 0) * rank)
    )
    if not (0 < rank == len(size) == len(strides) == len(dilations) == len(pads) / 2):
        raise MalformedLayerError(
            f"a window of {list(size)} does not suit {rank} spatial dimensions"
        )
    if min(size + strides + dilations) < 1:
        raise MalformedLayerError("window sizes, strides and dilations must be positive")
    if same is not None:
        extent, auto_pad = same
        pads = Window(size, strides, dilations, pads).same_pads(extent)
        pads = pads if auto_pad == "SAME_UPPER" else pads[rank:] + pads[:rank]
    return Window(size, strides, dilations, pads)
