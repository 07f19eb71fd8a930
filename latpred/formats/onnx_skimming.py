"""Reads the structure of an ONNX file, and seeks past the values of its large tensors."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from latpred.errors import ModelError
from latpred.graph.assembler import MAX_LAYERS, MAX_VALUE_ELEMENTS

# By the numbers in onnx.proto, the fields of each message that lead to a tensor's values.
_VALUES = "values"
_FIELDS: Mapping[str, Mapping[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "function": {7: "node", 11: "attribute"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 22: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": dict.fromkeys((4, 5, 7, 9, 10, 11), _VALUES),
}
_NUMBER, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_SMALL_BYTES = 16 * MAX_VALUE_ELEMENTS  # holds any constant whose value is kept
_MOST_FIELDS = 10 * MAX_LAYERS
_MOST_DEPTH = 100  # Protobuf's own limit


def structure_of(path: Path) -> bytes:
    """The model's bytes without those values. ValueError says that it is no Protobuf message."""
    with path.open("rb") as file:
        return _Skimmer(file).message("model", os.fstat(file.fileno()).st_size, 0)


class _Skimmer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._fields = 0

    def message(self, kind: str, size: int, depth: int) -> bytes:
        if depth > _MOST_DEPTH:
            raise ValueError("it is nested too deeply")
        file, leads, kept = self._file, _FIELDS[kind], []
        position = file.tell()
        end = position + size
        while position < end:
            self._count_field()
            head = file.read(20)
            key, key_end = _number(head, 0)
            inner, encoding = leads.get(key >> 3), key & 7
            if key < 8:
                raise ValueError("it holds a field without a number")
            if encoding in _FIXED_BYTES:
                length, start = _FIXED_BYTES[encoding], key_end
            elif encoding in (_NUMBER, _DELIMITED):
                length, start = _number(head, key_end)
                length *= encoding == _DELIMITED
            else:
                raise ValueError("it holds an unknown kind of field")
            following = position + start + length
            if following > end:
                raise ValueError("it is truncated")
            if inner == _VALUES and encoding != _DELIMITED:
                following = end  # one field for each element, which Protobuf reads faster
            if inner is None or length <= _SMALL_BYTES:
                file.seek(position)
                kept.append(file.read(following - position))
            elif inner != _VALUES:
                file.seek(position + start)
                body = self.message(inner, length, depth + 1)
                kept += (head[:key_end], _encoded(len(body)), body)
            position = file.seek(following)
        return b"".join(kept)

    def _count_field(self) -> None:
        self._fields += 1
        if self._fields > _MOST_FIELDS:
            raise ModelError(
                f"The model is past the limit of {_MOST_FIELDS} layers, weights and shapes. "
                "Split it first."
            )


def _number(data: bytes, start: int) -> tuple[int, int]:
    """A varint, and where it ends."""
    value = shift = 0
    for byte in data[start : start + 10]:
        value |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            return value, start + shift // 7
    raise ValueError("it is truncated")


def _encoded(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes((*digits, number))
