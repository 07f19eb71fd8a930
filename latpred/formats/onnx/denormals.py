"""Finds denormal weights: from a sample where a file is skimmed, and in full where it is run."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

SAMPLE_BYTES = 256
DENORMAL_CAUTION = (
    "Set the model's denormal weights (under 1.2e-38) to zero: they can make ONNX Runtime tens of "
    "times slower on an x86 CPU, which no prediction includes."
)
_FLOAT = onnx.TensorProto.FLOAT
_LEAST_SHARE = 0.02  # of one kernel or matrix
_MOST_VALUES = 1 << 24  # of one weight, to bound the memory


def begins_denormal(weights: Sequence[onnx.TensorProto]) -> bool:
    """By the first values of each weight, which cost next to nothing to look at."""
    floats = [x for x in weights[:] if x.data_type == _FLOAT]  # a slice is quicker to go through
    samples = [x.raw_data[:SAMPLE_BYTES] or _typed_sample(x) for x in floats]
    return _share(_bits(b"".join(samples))) > 0 and any(
        len(weight.dims) > 1 and _share(_bits(sample)) >= _LEAST_SHARE
        for weight, sample in zip(floats, samples, strict=True)
    )


def _typed_sample(weight: onnx.TensorProto) -> bytes:
    return np.array(weight.float_data[: SAMPLE_BYTES // 4], "<f4").tobytes()


def holds_denormals(weights: Iterable[onnx.TensorProto], files: Mapping[str, Path]) -> bool:
    """By all values. `files` are those that external weights may be read from."""
    kernels = (x for x in weights if x.data_type == _FLOAT and len(x.dims) > 1)
    return any(_share(_stored_bits(x, files)) >= _LEAST_SHARE for x in kernels)


def _stored_bits(weight: onnx.TensorProto, files: Mapping[str, Path]) -> NDArray[np.uint32]:
    place = {entry.key: entry.value for entry in weight.external_data}
    if (path := files.get(place.get("location", ""))) is not None:
        count = min(prod(weight.dims), _MOST_VALUES)
        return np.fromfile(path, "<u4", count, offset=int(place.get("offset", 0)))
    return _bits(weight.raw_data or np.array(weight.float_data, "<f4").tobytes())


def _bits(data: bytes) -> NDArray[np.uint32]:
    return np.frombuffer(data, "<u4", min(len(data) // 4, _MOST_VALUES))


def _share(bits: NDArray[np.uint32]) -> float:
    """Without its sign bit, a denormal lies above zero and below the first exponent."""
    return int(np.count_nonzero((bits << 1) - 1 < 0xFFFFFF)) / max(len(bits), 1)
