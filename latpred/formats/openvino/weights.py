"""The .bin file of an OpenVINO IR, of which only the constants that steer shapes are read."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from latpred.errors import ModelError
from latpred.formats.openvino.xml import Operation, dtype_of, with_bodies
from latpred.graph.assembler import MAX_VALUE_ELEMENTS, check_shape
from latpred.graph.structure import Tensor

_MAX_FLOATS = 8  # a scale for each axis; anything longer is a weight
_READABLE = ("boolean", "f16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64")


def weights_file(xml: Path) -> Path | None:
    """The .bin file beside an IR, if there is one."""
    return next(filter(Path.is_file, map(xml.with_suffix, (".bin", ".BIN"))), None)


def read_constants(operations: Sequence[Operation], path: Path | None) -> dict[str, Tensor]:
    """The constants, by the name of their operation."""
    stored = {x: _described(x) for x in with_bodies(operations) if x.type == "Const"}
    if path is None:
        return {operation.name: tensor for operation, tensor in stored.items()}
    constants, length = {}, path.stat().st_size
    with path.open("rb") as file:

        @cache
        def stretch(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(size)

        for operation, tensor in stored.items():
            offset, size = int(operation.attrs["offset"]), int(operation.attrs["size"])
            if offset < 0 or offset + size > length:
                raise ModelError(
                    f"{path.name} is truncated, or belongs to another model: it lacks the constant "
                    f"'{operation.name}'. Download it again (`git lfs pull` in a repository)."
                )
            most = _MAX_FLOATS if "float" in tensor.dtype else MAX_VALUE_ELEMENTS
            if tensor.elements <= most and operation.word("element_type") in _READABLE:
                value = np.frombuffer(stretch(offset, tensor.size_bytes), tensor.dtype)
                tensor = Tensor(
                    tensor.name, tensor.shape, tensor.dtype, True, value.reshape(tensor.shape)
                )
            constants[operation.name] = tensor
    return constants


def _described(operation: Operation) -> Tensor:
    shape = tuple(map(int, operation.declared_shape() or ()))
    check_shape(shape, f"The constant '{operation.name}'")
    return Tensor(f"{operation.name}:0", shape, dtype_of(operation.word("element_type")), True)
