"""What a tensor that is sent must look like."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from ..protocol.pipeline import OutputLabel, RefusalError, TensorLabel, TensorSpec
from .objects import OBJECT, decode, encode
from .transfer import raw

DTYPES = (
    *("float16", "float32", "float64", "complex64", "complex128", "bool", OBJECT),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
START = ""  # an empty tensor of each frame, for a stage that reads no other
_MOST_AXES = 32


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
    is_shape = isinstance(shape, list) and len(shape) <= _MOST_AXES
    if not is_shape or not all(type(size) is int and 0 <= size < 2**40 for size in shape):
        raise RefusalError(f"the tensor '{name}' has a malformed shape")
    if spec["is_exact"] and shape != list(spec["shape"]):
        raise RefusalError(f"the tensor '{name}' has the shape {shape}, not {list(spec['shape'])}")
    if size_bytes != prod(shape) * np.dtype(spec["dtype"]).itemsize:
        raise RefusalError(f"the tensor '{name}' cannot be {size_bytes} bytes of {spec['dtype']}")


def as_tensor(specs: Mapping[str, TensorSpec], label: TensorLabel | OutputLabel, data: Any) -> Any:
    """View a checked transfer as an array, or decode it."""
    dtype = specs[label["name"]]["dtype"]
    return decode(data.tobytes()) if dtype == OBJECT else data.view(dtype).reshape(label["shape"])


def as_transfer(spec: TensorSpec, value: Any) -> tuple[list[int], bytes | memoryview]:
    """The shape for a value's label, and its bytes."""
    return ([], encode(value)) if spec["dtype"] == OBJECT else (list(value.shape), raw(value))


def stand_in(shape: Sequence[int], dtype: str) -> Any:
    """An input to load a stage with."""
    return np.full(shape, "1" if dtype == OBJECT else 1, dtype)


def random_inputs(specs: Mapping[str, TensorSpec], seed: int) -> dict[str, Any]:
    """The same on every host and NumPy. Wide integers may be indices, so they are 0 or 1."""
    random, inputs = np.random.RandomState(seed), {}
    for name, spec in specs.items():
        dtype, shape = np.dtype(spec["dtype"]), tuple(spec["shape"])
        if dtype.kind in "fc":
            values: Any = random.random_sample(shape)
        else:
            is_pixel = dtype.kind != "b" and dtype.itemsize == 1
            values = random.randint(0, 256 if is_pixel else 2, shape)
        inputs[name] = np.asarray(values).astype(dtype)
    return inputs
