"""Reads the structure of an ONNX file, and seeks past the values of its large tensors."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from latpred.errors import ModelError
from latpred.formats.onnx.denormals import SAMPLE_BYTES
from latpred.graph.assembler import MAX_LAYERS, MAX_VALUE_ELEMENTS
from latpred.protobuf import DELIMITED, FIXED_BYTES, VARINT, field_head, read_varint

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
_SMALL_BYTES = 16 * MAX_VALUE_ELEMENTS  # holds any constant whose value is kept
_RAW_DATA, _FLOAT_DATA = 9, 4
_SAMPLE_HEAD = field_head(_RAW_DATA, SAMPLE_BYTES)
_MOST_FIELDS = 10 * MAX_LAYERS
_MOST_DEPTH = 100  # Protobuf's own limit
_HEAD_BYTES = 20  # two varints: a field's key, and its number or length
_BLOCK_BYTES = 8192
# Keys of one byte.
_SHORT_DELIMITED_KEYS = frozenset(field << 3 | DELIMITED for field in range(1, 16))
_SHORT_NUMBER_KEYS = {
    kind: frozenset(field << 3 | VARINT for field in range(1, 16) if leads.get(field) != _VALUES)
    for kind, leads in _FIELDS.items()
}


def structure_of(path: Path) -> bytes:
    """The model's bytes, with only the first values of its large tensors.

    Raises:
        ValueError: The file is no Protobuf message.
    """
    with path.open("rb") as file:
        return _Skimmer(file).message("model", 0, os.fstat(file.fileno()).st_size, 0)


class _Skimmer:
    """It reads in blocks, since the pages of a mapped file would count as the process's memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._fields = 0
        self._block, self._block_start = b"", 0

    def message(self, kind: str, position: int, end: int, depth: int) -> bytes:
        if depth > _MOST_DEPTH:
            raise ValueError("it is nested too deeply")
        leads, kept = _FIELDS[kind], []
        unchanged = position  # where the run of fields that stay as they are began
        while (position := self._past_short_fields(position, end, kind)) < end:
            key, start, length = self._head(position)
            inner, following = leads.get(key >> 3), start + length
            if following > end:
                raise ValueError("it is truncated")
            if inner == _VALUES and key & 7 != DELIMITED:
                break  # one field for each element, which Protobuf reads faster
            if inner is not None and length > _SMALL_BYTES:
                kept.append(self._bytes(unchanged, position))
                unchanged = following
                if inner != _VALUES:
                    body = self.message(inner, start, following, depth + 1)
                    kept += (field_head(key >> 3, len(body)), body)
                elif key >> 3 in (_RAW_DATA, _FLOAT_DATA):
                    kept += (_SAMPLE_HEAD, self._bytes(start, start + SAMPLE_BYTES))
            position = following
        kept.append(self._bytes(unchanged, end))
        return b"".join(kept)

    def _past_short_fields(self, position: int, end: int, kind: str) -> int:
        """Nearly all fields are short, and stay. It stops at any other, and at the block's end."""
        block, base, count = self._block, self._block_start, 0
        offset, stop = position - base, min(end - base, len(block) - 2)
        short_numbers = _SHORT_NUMBER_KEYS[kind]
        while offset < stop:
            key, first = block[offset], block[offset + 1]
            if first < 128:
                following, length = offset + 2, first
            elif (second := block[offset + 2]) < 128:
                following, length = offset + 3, first & 127 | second << 7  # under _SMALL_BYTES
            else:
                break
            if key in _SHORT_DELIMITED_KEYS:
                following += length
            elif key not in short_numbers:
                break
            if base + following > end:
                break
            offset, count = following, count + 1
        self._count_fields(count)
        return base + offset

    def _count_fields(self, count: int) -> None:
        self._fields += count
        if self._fields > _MOST_FIELDS:
            raise ModelError(
                f"The model is past the limit of {_MOST_FIELDS} layers, weights and shapes. "
                "Split it first."
            )

    def _head(self, position: int) -> tuple[int, int, int]:
        """A field's key, and the start and length of what follows its head."""
        self._count_fields(1)
        if position + _HEAD_BYTES > self._block_start + len(self._block):
            self._block_start = self._file.seek(position)
            self._block = self._file.read(_BLOCK_BYTES)
        key, offset = read_varint(self._block, position - self._block_start)
        if key < 8:
            raise ValueError("it holds a field without a number")
        encoding = key & 7
        if encoding == DELIMITED:
            length, offset = read_varint(self._block, offset)
        elif encoding == VARINT:
            length, offset = 0, read_varint(self._block, offset)[1]
        elif encoding in FIXED_BYTES:
            length = FIXED_BYTES[encoding]
        else:
            raise ValueError("it holds an unknown kind of field")
        return key, self._block_start + offset, length

    def _bytes(self, start: int, end: int) -> bytes:
        offset = start - self._block_start
        if start == end or 0 <= offset <= len(self._block) - (end - start):
            return self._block[offset : offset + end - start]
        self._file.seek(start)
        return self._file.read(end - start)
