"""What a tensor that is sent must look like."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from ..protocol.pipeline import OutputLabel, RefusalError, TensorLabel, TensorSpec
from . import encodings
from .objects import OBJECT, decode, encode
from .transfer import MOST_TRANSFER_BYTES, raw

DTYPES = (
    *("float16", "float32", "float64", "complex64", "complex128", "bool", OBJECT),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
START = ""  # an empty tensor of each frame, for a stage that reads no other
_MOST_AXES = 32
_RANDOM_VALUES = 1 << 20  # at a time, since each is drawn in eight bytes


def check_tensor(
    specs: Mapping[str, TensorSpec], label: TensorLabel | OutputLabel, size_bytes: int
) -> None:
    """Refuse a tensor that is not as expected, before memory is taken for it."""
    name, shape = label["name"], label["shape"]
    if name not in specs:
        raise RefusalError(f"no tensor '{name!s:.80}' is expected")
    spec = specs[name]
    if spec["dtype"] == OBJECT:  # its size is that of its text
        return
    is_shape = type(shape) is list and len(shape) <= _MOST_AXES and {*map(type, shape)} <= {int}
    if not is_shape or (shape and not 0 <= min(shape) <= max(shape) < 2**40):
        raise RefusalError(f"the tensor '{name}' has a malformed shape")
    if spec["is_exact"] and shape != list(spec["shape"]):
        raise RefusalError(f"the tensor '{name}' has the shape {shape}, not {list(spec['shape'])}")
    raw_bytes = prod(shape) * np.dtype(spec["dtype"]).itemsize
    if not is_encoded(spec, label):
        if size_bytes != raw_bytes:
            raise RefusalError(
                f"the tensor '{name}' cannot be {size_bytes} bytes of {spec['dtype']}"
            )
    elif raw_bytes > MOST_TRANSFER_BYTES:
        raise RefusalError(f"the tensor '{name}' would unpack past the limit of 2 GB")
    elif size_bytes > raw_bytes:
        raise RefusalError(f"the tensor '{name}' cannot be {size_bytes} bytes when it is encoded")


def is_encoded(spec: TensorSpec, label: TensorLabel | OutputLabel) -> bool:
    """Only between workers."""
    return "encoding" in spec and label["what"] == "tensor"


def as_tensor(specs: Mapping[str, TensorSpec], label: TensorLabel | OutputLabel, data: Any) -> Any:
    """View a checked transfer as an array, or decode it."""
    spec = specs[label["name"]]
    dtype = spec["dtype"]
    if is_encoded(spec, label):
        return encodings.decode(data, spec["encoding"], label["shape"], dtype)
    return decode(data.tobytes()) if dtype == OBJECT else np.ndarray(label["shape"], dtype, data)


def as_transfer(spec: TensorSpec, value: Any) -> tuple[list[int], bytes | memoryview]:
    """The shape for a value's label, and its bytes."""
    return ([], encode(value)) if spec["dtype"] == OBJECT else (list(value.shape), raw(value))


def as_encoded(spec: TensorSpec, value: Any) -> tuple[list[int], bytes]:
    """As `as_transfer`, for a tensor that has an encoding."""
    return list(value.shape), encodings.encode(value, spec["encoding"])


def stand_in(shape: Sequence[int], dtype: str) -> Any:
    """An input to load a stage with."""
    return np.full(shape, "1" if dtype == OBJECT else 1, dtype)


def random_inputs(specs: Mapping[str, TensorSpec], seed: int) -> dict[str, Any]:
    """The same on every host and NumPy. Wide integers may be indices, so they are 0 or 1."""
    random, inputs = np.random.RandomState(seed), {}
    for name, spec in specs.items():
        dtype = np.dtype(spec["dtype"])
        inputs[name] = np.empty(tuple(spec["shape"]), dtype)
        flat = inputs[name].reshape(-1)
        for part in (flat[x : x + _RANDOM_VALUES] for x in range(0, len(flat), _RANDOM_VALUES)):
            if dtype.kind in "fc":
                part[:] = random.random_sample(len(part))
            else:
                is_pixel = dtype.kind != "b" and dtype.itemsize == 1
                part[:] = random.randint(0, 256 if is_pixel else 2, len(part))
    return inputs
