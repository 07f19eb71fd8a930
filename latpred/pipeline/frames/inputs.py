"""The user's frames, one at a time: from arrays, images, folders and videos."""

import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from PIL import Image

from latpred.agent.worker.host_stages import RANDOM_FRAMES
from latpred.errors import UsageError, cause_of
from latpred.files import path_of
from latpred.graph.structure import STRING, Array, Tensor
from latpred.pipeline.frames.arrays import InputFile, checked_frame, matched, random_frame
from latpred.pipeline.frames.images import (
    IMAGE_SUFFIXES,
    BadFrameError,
    ImageInput,
    image_input,
    warn_aloud,
)
from latpred.placement.preprocessing import Preprocessing

Item = TypeVar("Item")
_SKIPS_KEPT = 10
_DECODERS = min(os.cpu_count() or 1, 4)


@dataclass(frozen=True)
class Sample:
    source: str | None  # its file, and after a # its number there
    arrays: dict[str, Array]  # by input name, checked


class FrameReader:
    """Makes what a user gives into frames of a model's inputs."""

    def __init__(
        self,
        inputs: Sequence[Tensor],
        preprocessing: Preprocessing,
        on_skip: Callable[[str], None] | None = None,
    ) -> None:
        """A damaged frame goes to `on_skip`. Without that, it is an error."""
        self._inputs, self._on_skip = inputs, on_skip
        self.images = {x.name: y for x in inputs if (y := image_input(x, preprocessing))}
        self.warnings: dict[str, None] = {}  # about the images so far
        self._warned: set[str] = set()
        self.skipped, self._first_skips = 0, dict[str, None]()

    @property
    def skips(self) -> list[str]:
        """The first few frames that were left out, in words, and how many in all."""
        first = list(self._first_skips)
        return first + [f"{self.skipped} frames were skipped in all."] * (self.skipped > len(first))

    def warn(self) -> None:
        """Issue each new warning as Python's own, for a caller that gets no report."""
        for text in self.warnings.keys() - self._warned:
            self._warned.add(text)
            warn_aloud(text)

    def is_path(self, item: object) -> bool:
        """To a model that takes text, a string is a frame."""
        takes_text = any(x.dtype == STRING for x in self._inputs)
        return isinstance(item, os.PathLike) or (isinstance(item, str) and not takes_text)

    def frames(self, items: Iterable[Any]) -> Iterator[Sample]:
        """An item is one frame, or the path of an image, a folder, a video or a file of arrays."""
        for item in items:
            if self.is_path(item):
                yield from self._from_path(path_of(item, "frame"))
                continue
            try:
                yield Sample(getattr(item, "filename", None) or None, self._from_values(item))
            except BadFrameError as error:
                self._skip(error)

    def checked(self, samples: Any) -> list[Any]:
        """A path, or a list of paths and frames, as a list. Its paths must suit the model."""
        if not (samples is None or self.is_path(samples) or isinstance(samples, list | tuple)):
            raise UsageError("Give the samples as a path, or as a list of paths or frames.")
        items = [samples] if self.is_path(samples) else samples or ()
        given = [path_of(x, "frame") if self.is_path(x) else x for x in items]
        self.count([x for x in given if isinstance(x, Path)])
        return given

    def count(self, paths: Sequence[Path]) -> int | None:
        """Check that the paths suit the model, and count their frames. A video's are unknown."""
        counts: list[int | None] = []
        for path in paths:
            if _holds_arrays(path):
                counts.append(InputFile(path, self._inputs).frames)
                continue
            wanted, images = self._only_image(path), _images_at(path)
            counts.append(len(images) or None)
            if not images and path.is_file():
                next(_video(path, wanted), None)
        return None if None in counts else sum(x or 0 for x in counts)

    def random(self, is_photographic: bool) -> Iterator[dict[str, Any]]:
        """The few frames that a run repeats when it is given none."""
        images = self.images if is_photographic else {}
        for seed in range(RANDOM_FRAMES):
            synthetic = {name: x.synthetic(seed) for name, x in images.items()}
            yield random_frame(self._inputs, seed) | synthetic

    def _from_path(self, path: Path) -> Iterator[Sample]:
        if _holds_arrays(path):
            for index, frame in enumerate(InputFile(path, self._inputs)):
                yield Sample(f"{path}#{index}", checked_frame(frame, self._inputs))
            return
        wanted, images = self._only_image(path), _images_at(path)
        for source, found in _decoded(images, wanted) if images else _video(path, wanted):
            if isinstance(found, BadFrameError):
                self._skip(found)
            else:
                yield Sample(source, {wanted.tensor.name: found})

    def _from_values(self, given: Any) -> dict[str, Array]:
        values = {}
        for tensor, value in matched(given, self._inputs):
            if isinstance(value, Image.Image):
                source = getattr(value, "filename", "") or "The image"
                value = self._image(tensor, source).convert(value, source)
            elif isinstance(value, str | os.PathLike) and tensor.name in self.images:
                value = self._image(tensor, str(value)).read(path_of(value, "frame"))
            values[tensor.name] = value
        return checked_frame(values, self._inputs)

    def _only_image(self, path: Path) -> ImageInput:
        if len(self._inputs) != 1:
            names = ", ".join(x.name for x in self._inputs)
            raise UsageError(
                f"{path} is not an .npz file, and the model's inputs are {names}. Save an array "
                "for each with numpy.savez, or give each by its name to latpred.Pipeline."
            )
        return self._image(self._inputs[0], str(path))

    def _image(self, tensor: Tensor, source: str) -> ImageInput:
        if (wanted := self.images.get(tensor.name)) is None:
            raise UsageError(
                f"{source} cannot be the input '{tensor.name}', which is {tensor.dtype} "
                f"{list(tensor.shape)}: an image needs a batch of one, and one or three channels. "
                "Plan with --shape, or give arrays, as in an .npy or .npz file."
            )
        wanted.check()
        self.warnings.update(dict.fromkeys(wanted.warnings))
        return wanted

    def _skip(self, error: BadFrameError) -> None:
        if self._on_skip is None:
            raise UsageError(f"{error} Or give --skip-damaged.") from None
        self.skipped += 1
        text = f"Skipped a frame. {error}"
        if len(self._first_skips) < _SKIPS_KEPT:
            self._first_skips[text] = None
        self._on_skip(text)


def read_frames(
    paths: Sequence[Path], inputs: Sequence[Tensor], preprocessing: Preprocessing
) -> Iterator[dict[str, Array]]:
    """The good frames in these files and folders, as samples for a plan."""
    reader = FrameReader(inputs, preprocessing, lambda _: None)
    return (sample.arrays for sample in reader.frames(paths))


def paced(items: Iterable[Item], rate: float) -> Iterator[Item]:
    """As from a camera, which keeps no more than a second's frames for a slow reader."""
    due = time.monotonic()
    for item in items:
        time.sleep(max(due - time.monotonic(), 0))
        due = max(due, time.monotonic() - 1) + 1 / rate
        yield item


def _holds_arrays(path: Path) -> bool:
    if path.suffix.lower() in (".npy", ".npz") and not path.is_dir():
        return True
    try:
        path.stat()
        if not path.is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as file:
            return file.read(6).startswith((b"\x93NUMPY", b"PK"))
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot open {path}: {cause_of(error, 'no file has such a name')}. "
            "Give the path of a file or a folder on this machine."
        ) from None


def _images_at(path: Path) -> list[Path]:
    """There are none in what may be a video."""
    if not path.is_dir():
        return [path] if path.suffix.lower() in IMAGE_SUFFIXES else []
    try:
        found = [x for x in path.iterdir() if x.suffix.lower() in IMAGE_SUFFIXES]
    except OSError as error:
        raise UsageError(f"Cannot list {path}: {error.strerror}. Check your rights.") from None
    if images := [x for x in found if not x.name.startswith(".") and x.is_file()]:
        return sorted(images, key=_natural_order)
    raise UsageError(
        f"The folder {path} holds no images, such as .jpg or .png files. "
        "Name each folder inside it, and each video, by itself."
    )


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", path.stem.casefold())
    return [int(x) if index % 2 else x for index, x in enumerate(parts)], path.name


def _decoded(paths: list[Path], wanted: ImageInput) -> Iterator[tuple[str, Array | BadFrameError]]:
    """A few ahead, in threads, since a large photograph can take longer than the model."""

    def read(path: Path) -> tuple[str, Array | BadFrameError]:
        try:
            return str(path), wanted.read(path)
        except BadFrameError as error:
            return str(path), BadFrameError(str(error))  # without the pixels in its traceback

    ahead: deque[Future[tuple[str, Array | BadFrameError]]] = deque()
    with ThreadPoolExecutor(_DECODERS) as threads:
        for path in paths:
            ahead.append(threads.submit(read, path))
            if len(ahead) > _DECODERS:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def _video(path: Path, wanted: ImageInput) -> Iterator[tuple[str, Array | BadFrameError]]:
    from latpred.pipeline.frames.videos import video_frames  # FFmpeg is slow to load

    return video_frames(path, wanted)
