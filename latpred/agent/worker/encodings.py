"""Makes a tensor smaller for a link, and restores it.

A tensor that an encoding would spoil or not shrink crosses as it is, which its length shows.
So encoded data is never longer than the tensor.
"""

from __future__ import annotations

import importlib
import io
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy as np

from ...tensor_encodings import (
    JPEG_QUALITY,
    LARGEST_FLOAT16,
    LEAST_SCALE,
    MASKED,
    RANGE_BYTES,
    STEPS,
    Encoding,
    Picture,
    can_encode,
    picture_of,
    runs_of,
)
from ..protocol.pipeline import RefusalError

_LIBRARIES = {"int8": ("zstandard", "zstandard"), "jpeg": ("PIL.Image", "pillow")}
_ZSTD_LEVEL = 1
_SPOT_CHECKS = 256
_SINGLE = np.dtype("<f4")


def check_libraries(encodings: Iterable[Encoding]) -> None:
    """Refuse encodings that need a library which this host lacks."""
    for name in sorted({x["name"] for x in encodings} & _LIBRARIES.keys()):
        _library(name)


def encode(array: Any, encoding: Encoding) -> bytes:
    array, name = np.asarray(array), encoding["name"]
    data = None
    if name in _CODECS and can_encode(name, array.shape, array.dtype.name):
        with np.errstate(all="ignore"):
            data = _CODECS[name][0](array, encoding)
    return data if data is not None and len(data) < array.nbytes else array.tobytes()


def decode(data: Any, encoding: Encoding, shape: Sequence[int], dtype: str) -> Any:
    """It takes no more memory than the shape allows, whatever the data says."""
    data, name = np.frombuffer(data, np.uint8), encoding["name"]
    raw_bytes = prod(shape) * np.dtype(dtype).itemsize
    if len(data) == raw_bytes:
        return data.view(dtype).reshape(shape)
    try:
        if len(data) > raw_bytes or name not in _CODECS or not can_encode(name, shape, dtype):
            raise ValueError
        with np.errstate(all="ignore"):
            values = _CODECS[name][1](data, encoding, shape, np.dtype(dtype))
            return np.ascontiguousarray(values, dtype).reshape(shape)
    except (ValueError, OSError, SyntaxError):  # Pillow raises all three
        raise RefusalError(
            f"{len(data)} bytes of {name!s:.20} are damaged, or not a tensor of {list(shape)}"
        ) from None


def _library(name: str) -> Any:
    module, package = _LIBRARIES[name]
    try:
        return importlib.import_module(module)
    except ImportError:
        raise RefusalError(
            f"the encoding {name} needs {package}. On that host, run: pip install {package}"
        ) from None


def _holds_indices(array: Any) -> bool:
    """Whole numbers may be indices or counts, which a near miss would make wrong."""
    some = array.flat[:: array.size // _SPOT_CHECKS | 1]
    return all(np.array_equal(x, np.rint(x)) for x in (some, array))


def _to_float16(array: Any, encoding: Encoding) -> bytes | None:
    if not (array.min() >= -LARGEST_FLOAT16 and array.max() <= LARGEST_FLOAT16):
        saturated = np.clip(array, -LARGEST_FLOAT16, LARGEST_FLOAT16)
        halves = np.where(np.isinf(array), array, saturated).astype("<f2")
    else:
        halves = array.astype("<f2")
    if _holds_indices(array) and not np.array_equal(halves, array):
        return None
    return bytes(halves.tobytes())


def _from_float16(data: Any, encoding: Encoding, shape: Sequence[int], dtype: Any) -> Any:
    return data.view("<f2")


def _to_int8(array: Any, encoding: Encoding) -> bytes | None:
    """`formats.boundaries` writes the same arithmetic into stage files."""
    view = array.astype(_SINGLE, copy=False).reshape(runs_of(array.shape, encoding.get("layout")))
    low, high = view.min(axis=1, keepdims=True), view.max(axis=1, keepdims=True)
    if not max(high.max(), -low.min()) < MASKED or (_holds_indices(array) and (high > low).any()):
        return None
    scale = np.maximum((high - low) / np.float32(STEPS), np.float32(LEAST_SCALE))
    # The value nearest to zero falls on a step, so that ReLUs' zeros and padding stay exact.
    anchor = np.minimum(np.maximum(low, 0), high)
    offset = np.rint((low - anchor) / scale) * scale + anchor
    steps = view - offset
    steps /= scale
    np.clip(np.rint(steps, out=steps), 0, STEPS, out=steps)
    zstandard, head = _library("int8"), scale.tobytes() + offset.tobytes()
    packer = zstandard.ZstdCompressor(_ZSTD_LEVEL).compressobj(len(head) + steps.size)
    pieces = [packer.compress(head), packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)]
    return b"".join((*pieces, packer.compress(steps.astype(np.uint8)), packer.flush()))


def _from_int8(data: Any, encoding: Encoding, shape: Sequence[int], dtype: Any) -> Any:
    zstandard, runs = _library("int8"), runs_of(shape, encoding.get("layout"))
    head_bytes = RANGE_BYTES * runs.ranges
    try:
        if zstandard.frame_content_size(data) != head_bytes + prod(shape):
            raise ValueError
        unpacked = np.frombuffer(zstandard.ZstdDecompressor().decompress(data), np.uint8)
    except zstandard.ZstdError:
        raise ValueError from None
    scale, offset = unpacked[:head_bytes].view(_SINGLE).reshape(2, runs.outer, 1, runs.inner)
    values = unpacked[head_bytes:].reshape(runs).astype(_SINGLE)
    values *= scale
    values += offset
    return values


def _picture(shape: Sequence[int], encoding: Encoding) -> Picture:
    picture = picture_of(shape, encoding.get("layout"))
    assert picture is not None
    return picture


def _levels(encoding: Encoding, picture: Picture) -> Any:
    """The value of each of a channel's 256 pixels, as when a frame is made from an image."""
    mean, std = (np.reshape(x, (-1, 1)) for x in (encoding.get("mean", 0), encoding.get("std", 1)))
    return (np.tile(np.arange(STEPS + 1), (picture.channels, 1)) / STEPS - mean) / std


def _planes(view: Any) -> Any:
    """A row for each channel."""
    return np.ascontiguousarray(view.transpose(1, 0, 2)).reshape(view.shape[1], -1)


def _from_planes(planes: Any, picture: Picture) -> Any:
    outer, channels, inner = picture.planes
    return planes.reshape(channels, outer, inner).transpose(1, 0, 2)


def _as_pixels(array: Any, encoding: Encoding, picture: Picture) -> tuple[bytes, Any] | None:
    """A head with each channel's black and step, and the planes of pixels.

    The head is all zeros where the type, or the mean and std, say what a pixel is.
    Values that were not made from pixels in that way get their own range.
    """
    planes, no_head = _planes(array.reshape(picture.planes)), bytes(RANGE_BYTES * picture.channels)
    if array.dtype.kind != "f":
        return no_head, planes if array.dtype.kind == "u" else planes.view(np.uint8) ^ 128
    planes = planes.astype(_SINGLE, copy=False)
    low, high = planes.min(axis=1, keepdims=True), planes.max(axis=1, keepdims=True)
    if not (high - low).max() < MASKED:
        return None
    black, step = low, np.maximum((high - low) / np.float32(STEPS), np.float32(LEAST_SCALE))
    head = black.tobytes() + step.tobytes()
    if "mean" in encoding or "std" in encoding:
        ends = _levels(encoding, picture)[:, ::STEPS].astype(_SINGLE)
        stated = (ends[:, 1:] - ends[:, :1]) / np.float32(STEPS)
        reach = (np.hstack([low, high]) - ends[:, :1]) / stated
        some = (planes[:, :: planes.shape[1] // _SPOT_CHECKS | 1] - ends[:, :1]) / stated
        if (
            abs(reach - STEPS / 2).max() < STEPS / 2 + 0.5
            and abs(some - np.rint(some)).max() < 0.25
        ):
            black, step, head = ends[:, :1], stated, no_head
    pixels = planes - black
    pixels /= step
    return head, np.rint(pixels, out=pixels).astype(np.uint8)


def _as_values(head: Any, planes: Any, encoding: Encoding, picture: Picture, dtype: Any) -> Any:
    if dtype.kind != "f":
        values = planes if dtype.kind == "u" else (planes ^ 128).view(np.int8)
    elif head.any():
        black, step = head.view(_SINGLE).reshape(2, -1, 1)
        values = planes.astype(_SINGLE)
        values *= step
        values += black
    else:
        values = np.empty(planes.shape, dtype)
        for channel, levels in enumerate(_levels(encoding, picture).astype(dtype)):
            levels.take(planes[channel], out=values[channel], mode="wrap")  # the fastest mode
    return _from_planes(values, picture)


def _to_uint8(array: Any, encoding: Encoding) -> bytes | None:
    found = _as_pixels(array, encoding, _picture(array.shape, encoding))
    return None if found is None else b"".join((found[0], found[1].tobytes()))


def _from_uint8(data: Any, encoding: Encoding, shape: Sequence[int], dtype: Any) -> Any:
    picture = _picture(shape, encoding)
    head, pixels = np.split(data, [RANGE_BYTES * picture.channels])
    planes = pixels.reshape(picture.channels, picture.height * picture.width)
    return _as_values(head, planes, encoding, picture, dtype)


def _to_jpeg(array: Any, encoding: Encoding) -> bytes | None:
    pillow, picture = _library("jpeg"), _picture(array.shape, encoding)
    if (found := _as_pixels(array, encoding, picture)) is None:
        return None
    bands = [pillow.fromarray(x.reshape(picture.height, picture.width)) for x in found[1]]
    file = io.BytesIO()
    image = pillow.merge("L" if len(bands) == 1 else "RGB", bands)
    image.save(file, "JPEG", quality=JPEG_QUALITY, subsampling="4:4:4")
    return found[0] + file.getvalue()


def _from_jpeg(data: Any, encoding: Encoding, shape: Sequence[int], dtype: Any) -> Any:
    _library("jpeg")
    from PIL.JpegImagePlugin import JpegImageFile

    picture = _picture(shape, encoding)
    head, file = np.split(data, [RANGE_BYTES * picture.channels])
    image = JpegImageFile(io.BytesIO(file.tobytes()))  # this reads only the header
    if (*image.size, len(image.getbands())) != (picture.width, picture.height, picture.channels):
        raise ValueError
    planes = np.stack([np.asarray(band).reshape(-1) for band in image.split()])
    return _as_values(head, planes, encoding, picture, dtype)


_CODECS = {
    "float16": (_to_float16, _from_float16),
    "int8": (_to_int8, _from_int8),
    "uint8": (_to_uint8, _from_uint8),
    "jpeg": (_to_jpeg, _from_jpeg),
}
