"""Frames of arrays: from .npy and .npz files or at random, checked against the model's inputs."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from latpred.agent.worker.objects import decode, encode
from latpred.agent.worker.tensors import random_inputs
from latpred.errors import UsageError, cause_of, suggest
from latpred.formats.stage_parts import can_cross
from latpred.graph.structure import STRING, Array, Container, Tensor
from latpred.pipeline.deployment import spec_of

MOST_ARCHIVE_BYTES = 2 * 10**9
_DAMAGE = (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error)


def checked_frame(given: Any, inputs: Sequence[Tensor]) -> dict[str, Array]:
    """A copy, so that a camera may reuse its buffer while the frame can still be replayed."""
    frame = {}
    for tensor, value in matched(given, inputs):
        if tensor.container:
            frame[tensor.name] = _checked_container(tensor, tensor.container, value)
            continue
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError):
            raise UsageError(
                f"The input '{tensor.name}' is not an array. Give numbers of one shape."
            ) from None
        _check_type(tensor, array)
        if array.shape != tensor.shape:
            raise UsageError(
                f"The input '{tensor.name}' must have the shape {list(tensor.shape)}, not "
                f"{list(array.shape)}. Reshape it, or plan with --shape."
            )
        frame[tensor.name] = np.array(array, tensor.dtype, order="C")
    return frame


def random_frame(inputs: Sequence[Tensor], seed: int) -> dict[str, Any]:
    """Its numbers are those that the source makes from this seed."""
    specs = {tensor.name: spec_of(tensor) for tensor in inputs if can_cross(tensor)}
    numbers = random_inputs(specs, seed)
    return {x.name: numbers[x.name] if x.name in specs else _random_object(x, seed) for x in inputs}


def _random_object(tensor: Tensor, seed: int) -> Any:
    if (container := tensor.container) is None:
        digits = np.random.RandomState(seed).randint(0, 10, tensor.shape)
        return np.asarray(digits).astype(str).astype(object)
    if container.nesting[-1] == "map":
        item = random_frame([Tensor("", (), tensor.dtype)], seed)[""].item()
        entries = {str(seed) if container.key_dtype == STRING else seed: item}
        return [entries] if "sequence" in container.nesting else entries
    items = [random_frame([item], seed)[item.name] for item in container.items]
    return items if "sequence" in container.nesting else next(iter(items), None)


def _checked_container(tensor: Tensor, container: Container, value: Any) -> Any:
    """The runtime checks what is inside."""
    kind = container.nesting[0]
    with suppress(TypeError):
        if isinstance(value, {"sequence": list | tuple, "map": dict}.get(kind, object)):
            return decode(encode(value))
    wanted = {"sequence": "a list", "map": "a dict"}.get(kind, "None, or an array or a list")
    raise UsageError(f"Give the input '{tensor.name}' as {wanted} of arrays, numbers or strings.")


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
            given = matched(_load(self._path), self._inputs)
            arrays = {tensor.name: _as_frames(tensor, array) for tensor, array in given}
            if len({len(array) for array in arrays.values()}) != 1:
                raise UsageError("Its arrays must hold the same number of frames.")
        except UsageError as error:
            raise UsageError(f"{self._path}: {error}") from None
        return arrays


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
        cause = cause_of(error, "it is damaged, or holds something else")
        raise UsageError(
            f"It cannot be read as an .npy or .npz file of numbers ({cause}). "
            "Save the frames with numpy.save or numpy.savez."
        ) from None


def matched(given: Any, inputs: Sequence[Tensor]) -> list[tuple[Tensor, Any]]:
    names = [tensor.name for tensor in inputs]
    takes_map = len(inputs) == 1 and inputs[0].container is not None
    if not isinstance(given, Mapping) or (takes_map and list(given) != names):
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
    if tensor.dtype == STRING:
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise UsageError(f"The input '{tensor.name}' must hold strings. Use .astype(str).")
    elif array.dtype.name != tensor.dtype:
        raise UsageError(
            f"The input '{tensor.name}' must be {tensor.dtype}, not {array.dtype.name}. "
            f"Convert it with .astype('{tensor.dtype}')."
        )


def _as_frames(tensor: Tensor, array: Array) -> Array:
    if tensor.container:
        raise UsageError(
            f"Give the frames to latpred.Pipeline: the input '{tensor.name}' is no tensor, so a "
            "file of arrays cannot hold it."
        )
    _check_type(tensor, array)
    shape = tensor.shape
    lacks_batch = shape[:1] == (1,) and shape[1:] in (array.shape, array.shape[1:])
    is_one = array.shape == shape or (lacks_batch and array.shape == shape[1:])
    frames = 1 if is_one else sum(array.shape[:1])
    if not frames or not (shape in (array.shape, array.shape[1:]) or lacks_batch):
        raise UsageError(
            f"The input '{tensor.name}' must have the shape {list(shape)}, or hold such frames "
            f"along a first axis, but it is {list(array.shape)}. Reshape it, or plan with --shape."
        )
    return array.reshape(frames, *shape)
