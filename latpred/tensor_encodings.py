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
JPEG_QUALITY = 90
LARGEST_FLOAT16 = 65504.0
STEPS = 255  # between the 256 values of a byte
LEAST_SCALE = 1e-30  # so that a constant range divides by no zero
RANGE_BYTES = 5  # a float32 scale and a zero point

_FLOAT_BYTES = {"float16": 2, "float32": 4, "float64": 8}
# A smaller tensor gains nothing, and often holds a shape, a scale or a box.
_LEAST_VALUES = 64
_LEAST_GROUP, _BLOCK = 16, 64  # of values that share a range
_LEAST_SIDE, _MOST_JPEG_SIDE = 8, 65500
_COMPRESSED_SHARE = 0.75
_JPEG_HEAD_BYTES, _JPEG_BYTES_PER_PIXEL = 620, {1: 0.28, 3: 0.33}


class _Named(TypedDict):
    name: str


class Encoding(_Named, total=False):
    """In an image, value = (pixel / 255 - mean) / std, with one number or one for each channel."""

    mean: Sequence[float]
    std: Sequence[float]
    layout: str  # NCHW or NHWC, where the shape may not show it


class RangeGroups(NamedTuple):
    """A view of a tensor in which each index of the middle axis has a range of its own."""

    outer: int
    groups: int
    inner: int


def channel_groups(shape: Sequence[int], layout: str | None = None) -> RangeGroups:
    """A range for each channel, so that an outlier coarsens only its own.

    Where a channel has few values, as after pooling or for one token, blocks take their place.
    """
    count = prod(shape)
    if len(shape) < 4:
        is_last = True
    else:
        is_last = layout == CHANNELS_LAST if layout else shape[1] == shape[2] != shape[-1]
    axis = len(shape) - 1 if is_last else 1
    if shape and count >= _LEAST_GROUP * shape[axis]:
        return RangeGroups(prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :]))
    block = next((x for x in range(_BLOCK, _LEAST_GROUP - 1, -1) if count % x == 0), count)
    return RangeGroups(1, count // block, block)


class Picture(NamedTuple):
    """A batch counts as one picture, with its images one below another."""

    height: int
    width: int
    channels: int
    planes: RangeGroups


def picture_of(shape: Sequence[int], layout: str | None = None) -> Picture | None:
    """None if the shape is not that of grey or colour images."""
    if len(shape) not in (3, 4):
        return None
    batch, (first, middle, last) = prod(shape[:-3]), shape[-3:]
    pictures = {
        CHANNELS_FIRST: Picture(
            batch * middle, last, first, RangeGroups(batch, first, middle * last)
        ),
        CHANNELS_LAST: Picture(
            batch * first, middle, last, RangeGroups(batch * first * middle, last, 1)
        ),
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
        return round(_COMPRESSED_SHARE * count) + RANGE_BYTES * channel_groups(shape).groups
    picture = picture_of(shape)
    if picture is None or name not in INPUT_ENCODINGS[1:]:
        raise ValueError(f"{name} does not suit the shape {list(shape)}")
    if name == "uint8":
        return count + 8 * picture.channels
    pixels = picture.height * picture.width
    size = _JPEG_HEAD_BYTES + round(_JPEG_BYTES_PER_PIXEL[picture.channels] * pixels)
    return min(size, count * _FLOAT_BYTES.get(dtype, 1))
