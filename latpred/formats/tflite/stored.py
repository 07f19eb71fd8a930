"""What a TFLite file stores: codes, options, types and the bytes of its weights."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers
from flatbuffers.number_types import Int32Flags, Uint32Flags, Uint64Flags
from flatbuffers.table import Table

from latpred.errors import ModelError
from latpred.formats.tflite.builtins import CUSTOM, DETECTION
from latpred.formats.tflite.tables import fields_of
from latpred.graph.assembler import MAX_RANK, Typed, check_shape
from latpred.graph.structure import STRING, Array, MalformedLayerError

_DAMAGE = (struct.error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError)
_MOST_OPTIONS = 4096
# Places in the tables, of fields that the `tflite` package reads wrongly or does not know yet.
_BUILTIN_CODE, _EXTERNAL_ID, _EXTERNAL_GROUPS, _EXTERNAL_BUFFERS = 10, 24, 20, 22


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if type(code) is int}


_CODES = _names(tflite.BuiltinOperator) | {209: "STABLEHLO_CASE"}
_UNIONS = {name: _names(getattr(tflite, name)) for name in ("BuiltinOptions", "BuiltinOptions2")}
_DTYPES = {code: name.lower() for code, name in _names(tflite.TensorType).items()}
_DTYPES[tflite.TensorType.STRING] = STRING
_DTYPES |= {19: "int2", 20: "uint4", 21: "float8_e4m3fn", 22: "float8_e5m2"}


@contextmanager
def reading_tflite() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = f": {error}" if isinstance(error, MalformedLayerError) else ""
        raise ModelError(
            f"The TFLite file is truncated or damaged{cause}. Convert or download it again."
        ) from None


def mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def listed(vector: Any) -> list[Any]:
    return list(vector.tolist()) if isinstance(vector, np.ndarray) else []  # an absent one is 0


def builtin_code(entry: Any) -> int:
    """The schema has an old and a new field, and the runtime takes the larger."""
    return int(max(entry.BuiltinCode(), entry._tab.GetSlot(_BUILTIN_CODE, 0, Int32Flags)))


def declared(tensor: Any) -> Typed:
    sizes = tensor.ShapeAsNumpy()
    shape = tuple(sizes[: MAX_RANK + 1].tolist()) if isinstance(sizes, np.ndarray) else ()
    check_shape(shape, "A tensor")
    return shape, _DTYPES.get(tensor.Type(), "uint8")


def free_dimensions(tensor: Any) -> list[int | str]:
    """Its shape, with an empty name for each size that the file leaves open."""
    shape = declared(tensor)[0]
    if tensor.ShapeSignatureLength() != len(shape):
        return list(shape)
    return ["" if tensor.ShapeSignature(i) < 0 else n for i, n in enumerate(shape)]


def options_of(operator: Any) -> Any:
    """Its table of options, or None."""
    for union, kinds in _UNIONS.items():
        kind = kinds.get(getattr(operator, f"{union}Type")(), "NONE")
        if kind != "NONE" and (table := getattr(operator, union)()) is not None:
            options = getattr(tflite, kind)()
            options.Init(table.Bytes, table.Pos)
            return options
    return None


def attributes_of(operator: Any, code: str) -> dict[str, Any]:
    """The numbers among its options, by their names in the file."""
    if code == DETECTION:
        root = flexbuffers.GetRoot(operator.CustomOptionsAsNumpy()[:_MOST_OPTIONS].tobytes()).AsMap
        pairs = ((root.Keys[i].AsKey, root.Values[i]) for i in range(min(len(root), 64)))
        return {key: x.Value for key, x in pairs if x.IsNumeric or x.IsBool}
    if (options := options_of(operator)) is None:
        return {}
    attrs: dict[str, Any] = {"options": type(options).__name__}
    for field in fields_of(attrs["options"]):
        if hasattr(options, f"{field}AsNumpy"):
            attrs[field] = listed(getattr(options, f"{field}AsNumpy")())[:_MOST_OPTIONS]
        elif isinstance(value := getattr(options, field)(), int | float):
            attrs[field] = value
    return attrs


@dataclass(frozen=True)
class _External:
    name: str
    offset: int
    length: int
    packing: str


class StoredModel:
    def __init__(self, data: mmap.mmap | bytes, folder: Path) -> None:
        """Files of weights are in the folder, and are opened only when they are asked for."""
        self._data, self._folder = data, folder
        self.model = tflite.Model.GetRootAs(self._data)
        self._codes: dict[int, str] = {}
        self._buffer_count = self.model.BuffersLength()
        groups = [_text(table, 4) for table in self._tables(_EXTERNAL_GROUPS)]
        self.external = {
            table.GetSlot(4, 0, Uint32Flags): _External(
                groups[table.GetSlot(6, 0, Uint32Flags)],
                table.GetSlot(8, 0, Uint64Flags),
                table.GetSlot(10, 0, Uint64Flags),
                _text(table, 12),
            )
            for table in self._tables(_EXTERNAL_BUFFERS)
        }

    def _tables(self, slot: int) -> list[Table]:
        root = self.model._tab
        if not (offset := root.Offset(slot)):
            return []
        places = (root.Vector(offset) + 4 * index for index in range(root.VectorLen(offset)))
        return [Table(root.Bytes, root.Indirect(place)) for place in places]

    def subgraph(self, number: int) -> Any:
        """One of its graphs."""
        if not 0 <= number < self.model.SubgraphsLength():
            raise MalformedLayerError(f"graph {number} does not exist")
        return self.model.Subgraphs(number)

    def code_of(self, operator: Any) -> str:
        """The operator's name in the schema, or its custom name."""
        if (index := operator.OpcodeIndex()) not in self._codes:
            self._codes[index] = self._code(index)
        return self._codes[index]

    def _code(self, index: int) -> str:
        if index >= self.model.OperatorCodesLength():
            raise MalformedLayerError("an operator has no code")
        entry = self.model.OperatorCodes(index)
        code = builtin_code(entry)
        if code == tflite.BuiltinOperator.CUSTOM:
            return CUSTOM + (entry.CustomCode() or b"")[:100].decode(errors="replace")
        return _CODES.get(code, f"builtin {code}")

    def external_id(self, tensor: Any) -> int:
        """Not 0 if its values are in another file."""
        return int(tensor._tab.GetSlot(_EXTERNAL_ID, 0, Uint32Flags)) if self.external else 0

    def bytes_of(self, tensor: Any) -> Array:
        """Its values, from the flatbuffer, from behind it, or from another file."""
        if number := self.external_id(tensor):
            return self._from_another_file(self.external[number])
        if (index := tensor.Buffer()) >= self._buffer_count:
            raise MalformedLayerError(f"buffer {index} does not exist")
        buffer = self.model.Buffers(index)
        if buffer.Offset() > 1:
            return self.stretch(buffer.Offset(), buffer.Size())
        data = buffer.DataAsNumpy()
        return data if isinstance(data, np.ndarray) else np.zeros(0, np.uint8)

    def stretch(self, offset: int, size: int) -> Array:
        """Bytes that lie behind the flatbuffer."""
        if offset + size > len(self._data):
            raise MalformedLayerError("its weights end past the end of the file")
        return np.frombuffer(self._data, np.uint8, size, offset)

    def _from_another_file(self, where: _External) -> Array:
        folder = self._folder.resolve()
        path = (folder / where.name).resolve()
        if not path.is_relative_to(folder) or not path.is_file():
            raise ModelError(f"Put the file of weights {where.name!r} in the model's folder.")
        if where.packing not in ("", "unpacked"):
            raise ModelError(
                f"Convert the model with its weights inside: those in {where.name!r} are packed "
                f"as {where.packing!r}, which only one accelerator reads."
            )
        if where.offset + where.length > path.stat().st_size:
            raise ModelError(f"Download {where.name!r} again: it lacks some of the weights.")
        return np.frombuffer(mapped(path), np.uint8, where.length, where.offset)


def open_stored(path: Path) -> StoredModel:
    return StoredModel(mapped(path), path.parent)


def _text(table: Table, slot: int) -> str:
    offset = table.Offset(slot)
    return bytes(table.String(offset + table.Pos)).decode(errors="replace") if offset else ""
