"""Output shapes of the operators that only LiteRT has."""

from collections.abc import Callable

from latpred.graph import parameters as read
from latpred.graph.structure import Layer, Shape

Shapes = Callable[[Layer], list[Shape]]


def _values(layer: Layer, index: int) -> Shape:
    return tuple(read.integers(layer, "", index))


def given_by(index: int) -> Shapes:
    """The shape that one input holds."""
    return lambda layer: [_values(layer, index)]


def top_k(layer: Layer) -> list[Shape]:
    """Values and indices, along the last axis."""
    return [layer.input().shape[:-1] + _values(layer, 1)] * 2


def suppression(layer: Layer) -> list[Shape]:
    """The indices, and in version 5 the scores, padded to the cap. Then their number."""
    return [_values(layer, 2)] * (len(layer.outputs) - 1) + [()]


def _image(layer: Layer, channels: int, height: int, width: int) -> list[Shape]:
    batch = layer.input().shape[0]
    return [
        (batch, height, width, channels)
        if layer.channels_last
        else (batch, channels, height, width)
    ]


def depth_to_space(layer: Layer) -> list[Shape]:
    """Channels become blocks of pixels."""
    (_, channels, height, width), size = layer.image_shape(layer.input()), layer.attrs["BlockSize"]
    return _image(layer, channels // size**2, height * size, width * size)


def space_to_depth(layer: Layer) -> list[Shape]:
    """Blocks of pixels become channels."""
    (_, channels, height, width), size = layer.image_shape(layer.input()), layer.attrs["BlockSize"]
    if height % size or width % size:
        raise ValueError(f"blocks of {size} pixels do not fit the image")
    return _image(layer, channels * size**2, height // size, width // size)


def spectrum(layer: Layer) -> list[Shape]:
    """Half of the last axis is redundant."""
    height, width = _values(layer, 1)
    return [(*layer.input().shape[:-2], height, width // 2 + 1)]
