"""The encodings in which a tensor may cross a link: which suit it, and how large it gets."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, TypedDict

RAW = "raw"
# Each in order of loss, so a choice also allows those before it.
ENCODINGS = (RAW, "float16", "int8")
INPUT_ENCODINGS = (RAW, "uint8", "jpeg")
CHANNELS_FIRST, CHANNELS_LAST = "NCHW", "NHWC"
# With full colour resolution. Quality 90 with half of it changed three times as many classes.
JPEG_QUALITY = 95
LARGEST_FLOAT16 = 65504.0
STEPS = 255  # between the 256 values of a byte
LEAST_SCALE = 1e-30  # so that a constant range divides by no zero
MASKED = 1e30  # values from here on stand for infinity, as in an attention mask
RANGE_BYTES = 8  # a scale and an offset, in float32

_FLOAT_BYTES = {"float16": 2, "float32": 4, "float64": 8}
# A smaller tensor gains nothing, and often holds a shape, a scale or a box.
_LEAST_VALUES = 64
_SHORTEST_RUN, _RUN_OF_CHANNELS, _LONGEST_RUN = 32, 64, 256
_LEAST_SIDE, _MOST_JPEG_SIDE = 8, 65500
_COMPRESSED_SHARE = 0.7  # from 0.25 after a late ReLU to 0.95 where nothing is zero
_JPEG_HEAD_BYTES, _JPEG_BYTES_PER_PIXEL = 620, {1: 0.34, 3: 0.48}


class _Named(TypedDict):
    name: str


class Encoding(_Named, total=False):
    """In an image, value = (pixel / 255 - mean) / std, with one number or one for each channel."""

    mean: Sequence[float]
    std: Sequence[float]
    layout: str  # NCHW or NHWC, where the shape may not show it


class Runs(NamedTuple):
    """A view of a tensor in which the values along the middle axis share a range."""

    outer: int
    length: int
    inner: int

    @property
    def ranges(self) -> int:
        return self.outer * self.inner


def channel_axis(shape: Sequence[int], layout: str | None = None) -> int:
    if len(shape) < 4 or layout == CHANNELS_LAST:
        return len(shape) - 1
    return len(shape) - 1 if layout is None and shape[1] == shape[2] != shape[-1] else 1


def runs_of(shape: Sequence[int], layout: str | None = None) -> Runs:
    """Neighbouring values of one channel, so that an outlier coarsens few others.

    Where a channel has few values, as after pooling or for one token, a run spans channels.
    """
    count, axis = prod(shape), channel_axis(shape, layout)
    inner = shape[-1] if axis == len(shape) - 1 else 1
    places = count // inner if axis == len(shape) - 1 else prod(shape[2:])
    if places >= _SHORTEST_RUN:
        length = _run_length(places, _LONGEST_RUN)
        return Runs(count // length // inner, length, inner)
    length = _run_length(count, _RUN_OF_CHANNELS)
    return Runs(count // length, length, 1)


def _run_length(count: int, most: int) -> int:
    return next((x for x in range(most, _SHORTEST_RUN - 1, -1) if count % x == 0), count)


class Picture(NamedTuple):
    """A batch counts as one picture, with its images one below another."""

    height: int
    width: int
    channels: int
    planes: tuple[int, int, int]  # a view with the channels in the middle


def picture_of(shape: Sequence[int], layout: str | None = None) -> Picture | None:
    """None if the shape is not that of grey or colour images."""
    if len(shape) not in (3, 4):
        return None
    batch, (first, middle, last) = prod(shape[:-3]), shape[-3:]
    pictures = {
        CHANNELS_FIRST: Picture(batch * middle, last, first, (batch, first, middle * last)),
        CHANNELS_LAST: Picture(batch * first, middle, last, (batch * first * middle, last, 1)),
    }
    for found in sorted(pictures, key=lambda x: x != layout):
        picture = pictures[found]
        shorter_side = min(picture.height // max(batch, 1), picture.width)
        if picture.channels in (1, 3) and shorter_side >= _LEAST_SIDE:
            return picture
    return None


def can_encode(name: str, shape: Sequence[int], dtype: str) -> bool:
    """Whether the encoding suits such a tensor, and makes it smaller."""
    if name in ENCODINGS[1:]:
        least_bytes = 4 if name == "float16" else 2
        return _FLOAT_BYTES.get(dtype, 0) >= least_bytes and prod(shape) >= _LEAST_VALUES
    # With three axes and one channel it is more likely a sequence than an image.
    picture = picture_of(shape)
    if picture is None or (len(shape) == 3 and picture.channels == 1):
        return name == RAW
    if name == "jpeg":
        fits = max(picture.height, picture.width) <= _MOST_JPEG_SIDE
        return fits and dtype in (*_FLOAT_BYTES, "uint8", "int8")
    return name == RAW or (name == "uint8" and dtype in _FLOAT_BYTES)


def typical_bytes(name: str, shape: Sequence[int], dtype: str) -> int:
    """An estimate from photographs and their activations. The encoding must suit the tensor."""
    count = prod(shape)
    if name == "float16":
        return 2 * count
    if name == "int8":
        return round(_COMPRESSED_SHARE * (count + RANGE_BYTES * runs_of(shape).ranges))
    picture = picture_of(shape)
    if picture is None or name not in INPUT_ENCODINGS[1:]:
        raise ValueError(f"{name} does not suit the shape {list(shape)}")
    if name == "uint8":
        return count + RANGE_BYTES * picture.channels
    pixels = picture.height * picture.width
    size = _JPEG_HEAD_BYTES + round(_JPEG_BYTES_PER_PIXEL[picture.channels] * pixels)
    return min(size, count * _FLOAT_BYTES.get(dtype, 1))
