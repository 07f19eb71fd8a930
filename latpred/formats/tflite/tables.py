"""Copies the tables of a TFLite file into a new one, field by field."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers.number_types import VOffsetTFlags

from latpred.errors import ModelError

_UNIONS = {"Details": "QuantizationDetails"}
_UNIONS |= dict.fromkeys(("ArraySegments", "ArrayIndices"), "SparseIndexVector")
_MAY_GROW = ("Operator", "SubGraph")  # their newer fields only help debugging
_TENSOR_FIELDS = 11  # the last names an external buffer, whose bytes a copy holds itself


@cache
def fields_of(table: str) -> list[str]:
    start = f"{table}Add"
    names = (name.removeprefix(start) for name in vars(tflite) if name.startswith(start))
    return [name for name in names if hasattr(getattr(tflite, table), name)]


class TableCopier:
    def __init__(self, builder: flatbuffers.Builder) -> None:
        """Write tables into one flatbuffer."""
        self._b = builder

    def copy(self, table: Any, **changed: Any) -> int:
        """Copy a table, and return its offset."""
        name = type(table).__name__
        fields = {x: changed[x] if x in changed else self._field(table, x) for x in fields_of(name)}
        getattr(tflite, f"{name}Start")(self._b)
        known = len(self._b.current_vtable)
        known = max(known, _TENSOR_FIELDS) if name == "Tensor" else known
        if name not in _MAY_GROW and _has_fields_from(table._tab, known):
            raise _too_new(name)
        return self._finish(name, fields)

    def new(self, name: str, **fields: Any) -> int:
        """Write a table, and return its offset."""
        getattr(tflite, f"{name}Start")(self._b)
        return self._finish(name, fields)

    def numbers(self, values: Any, dtype: Any = np.int32) -> int:
        """Write a vector of numbers, and return its offset."""
        return int(self._b.CreateNumpyVector(np.asarray(values, dtype)))

    def tables(self, offsets: Sequence[int]) -> int:
        """Write a vector of tables, and return its offset."""
        self._b.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._b.PrependUOffsetTRelative(offset)
        return int(self._b.EndVector())

    def _finish(self, name: str, fields: dict[str, Any]) -> int:
        for field, value in fields.items():
            if value is not None:
                getattr(tflite, f"{name}Add{field}")(self._b, value)
        return int(self._b.EndObject())

    def _field(self, table: Any, field: str) -> Any:
        read = getattr(table, field)
        if hasattr(table, f"{field}IsNone"):
            if getattr(table, f"{field}IsNone")():
                return None
            if hasattr(table, f"{field}AsNumpy"):
                return self.numbers(getattr(table, f"{field}AsNumpy")(), None)
            count = getattr(table, f"{field}Length")()
            return self.tables([self.copy(read(index)) for index in range(count)])
        value = read()
        if isinstance(value, bytes):
            return self._b.CreateString(value)
        if isinstance(value, flatbuffers.table.Table):
            kinds = vars(getattr(tflite, _UNIONS.get(field, field)))
            code = getattr(table, f"{field}Type")()
            if (kind := next((x for x, number in kinds.items() if number == code), None)) is None:
                raise _too_new(field)
            if kind == "NONE":
                return None
            member = getattr(tflite, kind)()
            member.Init(value.Bytes, value.Pos)
            return self.copy(member)
        return self.copy(value) if hasattr(value, "_tab") else value


def _has_fields_from(table: Any, first: int) -> bool:
    vtable = table.Pos - table.Get(flatbuffers.number_types.SOffsetTFlags, table.Pos)
    return any(map(table.Offset, range(4 + 2 * first, table.Get(VOffsetTFlags, vtable), 2)))


def _too_new(what: str) -> ModelError:
    return ModelError(
        f"The file's {what} are newer than the installed TFLite schema, so a stage would lose "
        "them. Run: pip install --upgrade tflite"
    )
