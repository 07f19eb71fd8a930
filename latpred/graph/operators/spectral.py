"""ONNX's Fourier transforms, and the windows and filters that go with them."""

from math import prod

from latpred.graph import parameters as read
from latpred.graph.operators.families import inferred
from latpred.graph.structure import Layer, Shape
from latpred.graph.traits import Category, Operator


def _is_power_of_two(length: int) -> bool:
    return not length & (length - 1)


def _transform_macs(length: int) -> int:
    """Bluestein's algorithm makes any length two transforms of a larger power of two."""
    if _is_power_of_two(length):
        return 2 * length * max(length.bit_length() - 1, 1)  # four products for each butterfly
    return 2 * _transform_macs(1 << (2 * length - 2).bit_length())


def _form(length: int) -> str:
    return "" if _is_power_of_two(length) else "bluestein"


def _frame_length(layer: Layer) -> int:
    if window := layer.optional(2):
        return window.elements
    if layer.optional(3) and layer.input(3).value is None:
        return 0  # data decides
    return read.positive(layer, "frame_length", 3, layer.input().shape[1])


def _spectrogram(layer: Layer) -> list[Shape]:
    """(batch, frames, bins, 2)."""
    batch, samples = read.dims(layer, 0, 2, 3)[:2]
    step, size = read.positive(layer, "frame_step", 1), _frame_length(layer)
    if not size:
        raise read.UnknownShapeError
    bins = size // 2 + 1 if layer.attrs.get("onesided", 1) else size
    return [(batch, max(samples - size, 0) // step + 1, bins, 2)]


def _axis(layer: Layer) -> int:
    """The reader gives the default of opset 20, which differs."""
    rank = len(read.dims(layer, 0, 2, read.ANY_RANK))
    return read.axis_in(read.integer(layer, "axis", 2, 1), rank)


def _length(layer: Layer) -> int:
    given = layer.input().shape[_axis(layer)]
    is_from_half = layer.attrs.get("onesided") and layer.attrs.get("inverse")
    return read.integer(layer, "dft_length", 1, 2 * (given - 1) if is_from_half else given)


def _spectrum(layer: Layer) -> list[Shape]:
    """A real signal has only half a spectrum, and half a spectrum gives a real signal."""
    axis, length, sizes = _axis(layer), _length(layer), list(layer.input().shape)
    is_half, is_inverse = layer.attrs.get("onesided"), layer.attrs.get("inverse")
    sizes[axis] = length // 2 + 1 if is_half and not is_inverse else length
    return [(*sizes[:-1], 1 if is_half and is_inverse else 2)]


def _signals(layer: Layer) -> tuple[int, int]:
    """How many a DFT transforms, and their length."""
    shape = layer.output.shape[:-1]
    try:
        axis = _axis(layer)
        return prod(shape[:axis] + shape[axis + 1 :]), _length(layer)
    except read.UnknownShapeError:
        return prod(shape[:-1]), prod(shape[-1:])


def _spectrum_macs(layer: Layer) -> int:
    count, length = _signals(layer)
    return count * _transform_macs(length)


ROWS: dict[str, Operator] = {
    "STFT": Operator(
        Category.OTHER,
        _spectrogram,
        lambda x: prod(x.output.shape[:2]) * _transform_macs(_frame_length(x)),
        lambda x: _form(_frame_length(x)),
    ),
    "DFT": Operator(Category.OTHER, _spectrum, _spectrum_macs, lambda x: _form(_signals(x)[1])),
    **dict.fromkeys(
        ("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"),
        inferred(Category.OTHER),
    ),
}
