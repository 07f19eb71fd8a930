"""Reads images with Pillow, and makes them a model's input."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from latpred.errors import UsageError, cause_of
from latpred.graph.structure import Array, Tensor
from latpred.placement.preprocessing import Preprocessing

MOST_PIXELS, _MOST_FILE_BYTES = 80_000_000, 500_000_000
# Pillow knows more, but it reads some of those by starting another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# HEIC cannot be read. It is here so that a phone's photographs are named, not passed over.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif"}
)
_NUMBERS = ("float32", "float16", "float64", "uint8", "int8", "int32", "int64")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PADDING_GREY = 114  # as YOLO's letterbox
_SLOPE = 2.15  # at which its JPEG is of the size that plans assume
_WARNINGS_LOCK = threading.RLock()


class BadFrameError(UsageError):
    """One image, or one frame of a video, cannot be used. The next may be fine."""


@dataclass(frozen=True)
class ImageInput:
    """A model's input that holds one image."""

    tensor: Tensor
    preprocessing: Preprocessing
    is_channels_first: bool
    channels: int
    size: tuple[int, int]  # width and height

    @property
    def is_float(self) -> bool:
        return self.tensor.dtype.startswith("float")

    @property
    def warnings(self) -> list[str]:
        name, is_stated = self.tensor.name, self.preprocessing.normalize is not None
        if self.is_float and not is_stated:
            return [
                f"No normalising was stated, so '{name}' gets pixels from 0 to 1. If the model was "
                "trained on others, its outputs are wrong. Give --normalize imagenet, 0..1, -1..1 "
                "or 0..255, or --mean and --std."
            ]
        if is_stated and not self.is_float:
            return [f"The input '{name}' is {self.tensor.dtype}, so its pixels are not normalised."]
        return []

    def synthetic(self, seed: int) -> Array:
        """Noise with a photograph's spectrum, since a JPEG of white noise is far larger."""
        width, height = self.size
        frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
        spectrum = np.fft.rfft2(np.random.default_rng(seed).normal(size=(4, height, width)))
        fields = np.fft.irfft2(spectrum / (frequency + 1e-2) ** _SLOPE, (height, width))
        fields = (fields - fields.mean((1, 2), keepdims=True)) / (fields.std() or 1)
        pixels = (128 + 45 * fields[0] + 10 * fields[1:]).clip(0, 255).astype(np.uint8)
        return self.convert(Image.fromarray(pixels.transpose(1, 2, 0)), "A synthetic image")

    def check(self) -> None:
        """Refuse settings that do not suit this input."""
        if self.is_float:
            self.preprocessing.mean_and_std(self.channels)
        if isinstance(side := self.preprocessing.resize, int) and side < min(self.size):
            raise UsageError(
                f"Images resized to {side} are too small to crop {self.size[0]} × {self.size[1]} "
                f"from. Give a resize of {min(self.size)} or more, or crop, pad or stretch."
            )

    def least_size(self, width: int, height: int) -> tuple[int, int]:
        """To which a decoder may shrink an image: twice what is needed, whichever way is up."""
        side = self.preprocessing.resize
        scale = 2 * max(*self.size, side if isinstance(side, int) else 0) / min(width, height)
        return (ceil(width * scale), ceil(height * scale)) if scale < 1 else (width, height)

    def read(self, path: Path) -> Array:
        with _naming(str(path)), path.open("rb") as file:
            if path.stat().st_size > _MOST_FILE_BYTES:
                raise BadFrameError(f"{path} is past the limit of 500 MB. Scale it down.")
            Image.init()
            with _quietly():
                image = Image.open(file, formats=[x for x in _FORMATS if x in Image.OPEN])
            check_pixels(str(path), *image.size)
            image.draft(None, self.least_size(*image.size))
            return self.convert(image, str(path))

    def convert(self, image: Image.Image, source: str) -> Array:
        with _naming(source):
            check_pixels(source, *image.size)
            image.load()
            fitted = self._fitted(_as_8_bits(_upright(image), "RGB" if self.channels > 1 else "L"))
        pixels = np.asarray(fitted).reshape(*self.size[::-1], self.channels)
        planes = pixels.transpose(2, 0, 1)[:: -1 if self.preprocessing.channels == "bgr" else 1]
        values = [table.take(plane) for table, plane in zip(self._values, planes, strict=True)]
        return np.stack(values, 0 if self.is_channels_first else -1).reshape(self.tensor.shape)

    @cached_property
    def _values(self) -> Array:
        """What each of the 256 levels becomes, in each channel."""
        levels = np.tile(np.arange(256), (self.channels, 1))
        if self.is_float:
            mean, std = np.array(self.preprocessing.mean_and_std(self.channels))[..., None]
            levels = (levels / 255 - mean) / std
        return np.array(levels - 128 * (self.tensor.dtype == "int8"), self.tensor.dtype)

    def _fitted(self, image: Image.Image) -> Image.Image:
        resize, method = self.preprocessing.resize, Image.Resampling.BILINEAR
        ratios = self.size[0] / image.width, self.size[1] / image.height
        if resize == "stretch":
            return image.resize(self.size, method)
        if resize == "pad":
            width, height = (max(round(x * min(ratios)), 1) for x in image.size)
            canvas = Image.new(image.mode, self.size, (_PADDING_GREY,) * self.channels)
            corner = (self.size[0] - width) // 2, (self.size[1] - height) // 2
            canvas.paste(image.resize((width, height), method), corner)
            return canvas
        scale = max(*ratios, resize / min(image.size) if isinstance(resize, int) else 0)
        left, top = (max(x - y / scale, 0) / 2 for x, y in zip(image.size, self.size, strict=True))
        return image.resize(self.size, method, (left, top, image.width - left, image.height - top))


def image_input(tensor: Tensor, preprocessing: Preprocessing) -> ImageInput | None:
    """None if its shape or type is not that of one image."""
    shape = (
        tensor.shape[1:] if tensor.shape[:1] == (1,) and len(tensor.shape) == 4 else tensor.shape
    )
    if tensor.container or tensor.dtype not in _NUMBERS or len(shape) != 3 or not tensor.elements:
        return None
    if shape[0] == 3 or (shape[0] == 1 and shape[2] not in (1, 3)):
        return ImageInput(tensor, preprocessing, True, shape[0], (shape[2], shape[1]))
    if shape[2] in (1, 3):
        return ImageInput(tensor, preprocessing, False, shape[2], (shape[1], shape[0]))
    return None


def check_pixels(source: str, width: int, height: int, most: int = MOST_PIXELS) -> None:
    if width * height > most:
        raise BadFrameError(
            f"{source} has {width} × {height} pixels, past the limit of {most // 10**6} million. "
            "Scale it down."
        )


def warn_aloud(text: str) -> None:
    """A plain warning would be lost if another thread were opening an image just then."""
    with _WARNINGS_LOCK:
        warnings.warn(text, stacklevel=4)


@contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Image.DecompressionBombError:
        limit = f"the limit of {MOST_PIXELS // 10**6} million pixels"
        raise BadFrameError(f"{source} is past {limit}. Scale it down.") from None
    except Exception as error:  # Pillow's decoders raise all kinds
        cause = cause_of(error, "it is damaged, or in another format")
        raise BadFrameError(
            f"{source} cannot be read as an image ({cause}). Save it again as a JPEG or a PNG."
        ) from None


@contextmanager
def _quietly() -> Iterator[None]:
    """Pillow warns of large images and odd metadata. The filters are shared by all threads."""
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
        yield


def _upright(image: Image.Image) -> Image.Image:
    turn = None
    with _quietly(), suppress(Exception):  # damaged metadata leaves the pixels good
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _as_8_bits(image: Image.Image, mode: str) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(image, np.float32))
        scale = 1 / 257 if image.mode != "F" else 255 if values.max() <= 1 else 1
        image = Image.fromarray((values * scale).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
