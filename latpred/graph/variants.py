"""The forms of one operator that runtimes treat differently. The usual form has no name."""

from collections.abc import Callable
from math import prod

from latpred.graph import parameters as read
from latpred.graph.structure import Layer, Tensor

_FEW_ELEMENTS = 1024  # these cost less than the call does


def usual(layer: Layer) -> str:
    """The operator has only one form."""
    return ""


def joined(*parts: str) -> str:
    """The name of a form that is unusual in several ways."""
    return "_".join(filter(None, parts))


def along(layer: Layer, axis: int) -> str:
    """The usual form works along an axis whose elements are neighbours."""
    shape = layer.input().shape
    return "strided" if prod(shape[read.axis_in(axis, len(shape)) + 1 :]) > 1 else ""


def spatial(layer: Layer) -> str:
    """The usual form has two spatial axes."""
    rank = len(layer.input().shape) - 2
    return "" if rank == 2 else f"{rank}d"


def pool(layer: Layer) -> str:
    """Runtimes have vector code only for a dense window whose indices nothing needs."""
    dilated = any(step > 1 for step in layer.attrs.get("dilations") or ())
    has_indices = len(layer.outputs) > 1 or layer.attrs.get("storage_order")
    return joined(spatial(layer), "indices" if has_indices else "dilated" * dilated)


def conv_transpose(layer: Layer) -> str:
    """The usual form is 2-D, with one group."""
    return joined(spatial(layer), "grouped" * (layer.attrs.get("group", 1) > 1))


def conv(layer: Layer) -> str:
    """The usual form is 2-D, with constant weights and one group."""
    if len(layer.input().shape) != 4:
        return spatial(layer)
    groups, weight = layer.attrs.get("group", 1), layer.input(1)
    if not weight.constant:
        return "dynamic" if groups == 1 else "dynamic_grouped"
    if groups == 1:
        return ""
    return "depthwise" if weight.shape[:2] == (groups, 1) else "grouped"


def _changes_nothing(layer: Layer, constant: Tensor, neutral: float | None) -> bool:
    if constant.value is None or (layer.op == "Div" and constant is layer.input()):
        return False
    same_shape = all(tensor.shape == layer.output.shape for tensor in layer.activations)
    return same_shape and bool(constant.value.item() == neutral)


def binary(neutral: float | None = None) -> Callable[[Layer], str]:
    """Names a binary operator's form by how its operands broadcast."""

    def variant(layer: Layer) -> str:
        if not layer.weights:
            return "" if len({tensor.shape for tensor in layer.activations}) == 1 else "broadcast"
        constant, shape = layer.weights[0], layer.output.shape
        if constant.elements == 1:
            return "neutral" if _changes_nothing(layer, constant, neutral) else "scalar"
        aligned = (1,) * (len(shape) - len(constant.shape)) + constant.shape
        axis = layer.channel_axis(layer.output)
        return "channel" if aligned[axis : axis + 1] == (constant.elements,) else "constant"

    return variant


_broadcasting = binary()


def power(layer: Layer) -> str:
    """Squares and cubes are multiplications. Any other power of a scalar is `general`."""
    form, exponent = _broadcasting(layer), layer.input(1).value
    is_product = exponent is not None and exponent.size == 1 and exponent.item() in (2, 3)
    return "general" if form == "scalar" and not is_product else form


def softmax(layer: Layer) -> str:
    """Stored predictors count a choice between two as usual, on any axis."""
    shape, axis = layer.input().shape, layer.attrs.get("axis", -1)
    return "strided" if shape and along(layer, axis) and shape[axis] > 2 else ""


def einsum(layer: Layer) -> str:
    """The usual form is a product of two matrices, or of two batches of them."""
    equation = read.equation(layer)
    if len(equation.operands) != 2:
        return "single" if len(equation.operands) == 1 else "chain"
    left, right = map(set, equation.operands)
    if not (left & right) - set(equation.result):
        return "outer"
    return "" if left - right and right - left else "vector"


def recurrent(*activations: str) -> Callable[[Layer], str]:
    """Names a recurrent layer's form. The usual one has these activations, and no peepholes."""

    def variant(layer: Layer) -> str:
        given = [name.lower() for name in layer.attrs.get("activations") or activations]
        is_usual = given in ([*activations], [*activations] * 2)
        return joined("peepholes" if layer.optional(7) else "", "" if is_usual else "activations")

    return variant


def gather(layer: Layer) -> str:
    """The usual form copies rows, and not many single `elements`."""
    is_single = layer.input(1).elements > 1 and not along(layer, layer.attrs.get("axis", 0))
    return "elements" if is_single and layer.output.elements > _FEW_ELEMENTS else ""


def matmul(layer: Layer) -> str:
    """The usual form multiplies one matrix by a constant one."""
    if not layer.input(1).constant:
        return "dynamic"
    return "" if len(layer.input().shape) == 2 else "batched"


def concat(layer: Layer) -> str:
    """The usual form joins along the channels."""
    axis = layer.attrs.get("axis", 1) % len(layer.output.shape)
    return "" if axis == layer.channel_axis(layer.output) else "other"


def resize(layer: Layer) -> str:
    """The usual form repeats each pixel of a 2-D image a whole number of times."""
    return joined(spatial(layer) * (len(layer.input().shape) > 2), _interpolation(layer))


def _interpolation(layer: Layer) -> str:
    before, after = layer.input().shape, layer.output.shape
    whole = all(old and new % old == 0 for old, new in zip(before, after, strict=True))
    mode = layer.attrs.get("mode", "nearest")
    if mode == "nearest":
        return "" if whole else "fractional"
    if layer.attrs.get("antialias"):
        return "antialiased_cubic" if mode == "cubic" else "antialiased"
    if mode == "cubic":
        return "cubic"
    return "linear" if whole else "fractional_linear"


def pad(layer: Layer) -> str:
    """The usual form puts zeros around an image."""
    if (mode := layer.attrs.get("mode")) in ("reflect", "edge", "wrap"):
        return str(mode)
    try:
        zeros = not any(read.numbers(layer, "value", 2) or ())
    except read.UnknownShapeError:
        zeros = False
    around = layer.image_shape(layer.input())[:2] == layer.image_shape(layer.output)[:2]
    return "" if zeros and around else "other"


def reduce(layer: Layer) -> str:
    """The usual form reduces the last axes, whose elements are neighbours."""
    shape = layer.input().shape
    try:
        axes = read.axes(layer, len(shape)) or [len(shape)]
    except read.UnknownShapeError:
        return ""
    first = min((axis for axis in axes if shape[axis : axis + 1] != (1,)), default=max(axes))
    kept = (size for axis, size in enumerate(shape) if axis > first and axis not in axes)
    return "strided" if prod(kept) > 1 else ""


def position(layer: Layer) -> str:
    """The usual form searches along the last axis."""
    return along(layer, layer.attrs.get("axis", 0))


def sliced(layer: Layer) -> str:
    """A `whole` slice keeps everything. One with steps on the last axis copies single elements."""
    try:
        kept = read.slices(layer)
    except read.UnknownShapeError:
        return ""
    if kept == [range(size) for size in layer.input().shape]:
        return "whole"
    is_single = kept[-1].step != 1 and len(kept[-1]) > 1
    return "elements" if is_single and layer.output.elements > _FEW_ELEMENTS else ""


def transpose(layer: Layer) -> str:
    """The order that turns NCHW into NHWC is a form of its own."""
    return "channels_last" if read.permutation(layer) == [0, 2, 3, 1] else ""


def cast(layer: Layer) -> str:
    """A cast to the `same` type changes nothing."""
    return "same" if layer.input().dtype == layer.output.dtype else ""
