"""The user's frames: from .npy and .npz files, and checked against the model's inputs."""

import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from latpred.errors import UsageError, suggest
from latpred.graph.structure import Array, Tensor

Item = TypeVar("Item")
MOST_ARCHIVE_BYTES = 2 * 10**9
_DAMAGE = (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


def checked_frame(given: Any, inputs: Sequence[Tensor]) -> dict[str, Array]:
    """A copy, so that a camera may reuse its buffer while the frame can still be replayed."""
    frame = {}
    for tensor, value in _matched(given, inputs):
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise UsageError(f"The input '{tensor.name}' is not an array: {error}.") from None
        _check_type(tensor, array)
        if array.shape != tensor.shape:
            raise UsageError(
                f"The input '{tensor.name}' must have the shape {list(tensor.shape)}, not "
                f"{list(array.shape)}. Reshape it, or plan with --shape."
            )
        frame[tensor.name] = np.array(array, tensor.dtype, order="C")
    return frame


class InputFile:
    """Each array is one frame, or several along a first axis."""

    def __init__(self, path: Path, inputs: Sequence[Tensor]) -> None:
        """Check the file, and count its frames."""
        self._path, self._inputs = path, inputs
        self.frames = len(next(iter(self._arrays().values())))

    def __iter__(self) -> Iterator[dict[str, Array]]:
        arrays = self._arrays()
        return ({name: x[index] for name, x in arrays.items()} for index in range(self.frames))

    def _arrays(self) -> dict[str, Array]:
        try:
            given = _matched(_load(self._path), self._inputs)
            arrays = {tensor.name: _as_frames(tensor, array) for tensor, array in given}
            if len({len(array) for array in arrays.values()}) != 1:
                raise UsageError("Its arrays must hold the same number of frames.")
        except UsageError as error:
            raise UsageError(f"{self._path}: {error}") from None
        return arrays


def paced(items: Iterable[Item], rate: float) -> Iterator[Item]:
    """As from a camera, which keeps no more than a second's frames for a slow reader."""
    due = time.monotonic()
    for item in items:
        time.sleep(max(due - time.monotonic(), 0))
        due = max(due, time.monotonic() - 1) + 1 / rate
        yield item


def _load(path: Path) -> Array | dict[str, Array]:
    try:
        with path.open("rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("it is neither")
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            if sum(entry.file_size for entry in loaded.zip.infolist()) > MOST_ARCHIVE_BYTES:
                raise UsageError("An .npz file holds at most 2 GB. Use several, or an .npy file.")
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(
            f"It cannot be read as an .npy or .npz file of numbers ({cause}). "
            "Save the frames with numpy.save or numpy.savez."
        ) from None


def _matched(given: Any, inputs: Sequence[Tensor]) -> list[tuple[Tensor, Any]]:
    names = [tensor.name for tensor in inputs]
    if not isinstance(given, Mapping):
        if len(inputs) != 1:
            raise UsageError(f"The model's inputs are {', '.join(names)}. Give each by its name.")
        return [(inputs[0], given)]
    if len(inputs) == 1 and list(given) == ["arr_0"]:  # as numpy.savez names it
        return [(inputs[0], given["arr_0"])]
    spellings = {name.casefold(): name for name in names} | {name: name for name in names}
    found = {}
    for key, value in given.items():
        if (name := spellings.get(key) or spellings.get(str(key).casefold())) is None:
            raise UsageError(f"The model has no input '{key}'. {suggest(str(key), names)}")
        found[name] = value
    if missing := [name for name in names if name not in found]:
        raise UsageError(f"The input '{missing[0]}' is missing. Give each of: {', '.join(names)}.")
    return [(tensor, found[tensor.name]) for tensor in inputs]


def _check_type(tensor: Tensor, array: Array) -> None:
    if array.dtype.name != tensor.dtype:
        raise UsageError(
            f"The input '{tensor.name}' must be {tensor.dtype}, not {array.dtype.name}. "
            f"Convert it with .astype('{tensor.dtype}')."
        )


def _as_frames(tensor: Tensor, array: Array) -> Array:
    _check_type(tensor, array)
    shape = tensor.shape
    lacks_batch = shape[:1] == (1,) and shape[1:] in (array.shape, array.shape[1:])
    if not array.size or not (shape in (array.shape, array.shape[1:]) or lacks_batch):
        raise UsageError(
            f"The input '{tensor.name}' must have the shape {list(shape)}, or hold such frames "
            f"along a first axis, but it is {list(array.shape)}. Reshape it, or plan with --shape."
        )
    return array.reshape(-1, *shape)
