"""Reads the structure of an ONNX file, and seeks past the values of its large tensors."""

import os
from collections.abc import Mapping
from functools import lru_cache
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
_SMALL_FILE_BYTES = 1 << 18  # Protobuf parses this much sooner than Python could skim it
_RAW_DATA, _FLOAT_DATA = 9, 4
_SAMPLE_HEAD = field_head(_RAW_DATA, SAMPLE_BYTES)
_MOST_FIELDS = 10 * MAX_LAYERS
_MOST_DEPTH = 100  # Protobuf's own limit
_HEAD_BYTES = 20  # two varints: a field's key, and its number or length
_BLOCK_BYTES = 8192
# Keys of one byte, which a varint follows.
_USUAL_KEYS = frozenset(field << 3 | x for field in range(1, 16) for x in (VARINT, DELIMITED))
_known_head = lru_cache(maxsize=1024)(field_head)  # skimmed tensors are of nearly one length


def structure_of(path: Path) -> bytes:
    """The model's bytes. Unless the file is small, large tensors have only their first values.

    Raises:
        ValueError: The file is no Protobuf message.
    """
    with path.open("rb", buffering=0) as file:
        if (size := os.fstat(file.fileno()).st_size) <= _SMALL_FILE_BYTES:
            return file.read()
        return bytes(_Skimmer(file).message("model", 0, size, 0))


class _Skimmer:
    """It reads in blocks, since the pages of a mapped file would count as the process's memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._fields = 0
        self._block, self._block_start = b"", 0

    def message(self, kind: str, position: int, end: int, depth: int) -> bytearray:
        """This loop meets every node and weight, so it decodes the usual heads without a call."""
        if depth > _MOST_DEPTH:
            raise ValueError("it is nested too deeply")
        leads, kept, fields = _FIELDS[kind], bytearray(), 0
        unchanged = position  # where the run of fields that stay as they are began
        block, base = self._block, self._block_start
        last_head = len(block) - _HEAD_BYTES
        while position < end:
            if (offset := position - base) > last_head:
                # A field that stays may have run past the block, and then the next block has it.
                if unchanged < (block_end := min(position, base + len(block))):
                    kept += block[unchanged - base : block_end - base]
                    unchanged = block_end
                self._count(fields)
                block, base, fields = self._load(unchanged, position), unchanged, 0
                offset, last_head = position - base, len(block) - _HEAD_BYTES
            key, number, start = block[offset], block[offset + 1], position + 2
            if key not in _USUAL_KEYS:
                key, number, start = _unusual_head(block, offset, base)
            elif number > 127:
                if (second := block[offset + 2]) < 128:
                    number, start = number & 127 | second << 7, start + 1
                elif (third := block[offset + 3]) < 128:
                    number, start = number & 127 | (second & 127) << 7 | third << 14, start + 2
                else:
                    key, number, start = _unusual_head(block, offset, base)
            fields += 1
            if key & 7 != DELIMITED:
                if leads.get(key >> 3) == _VALUES:
                    break  # one field for each element, which Protobuf reads faster
                position = start
                continue
            following = start + number
            if number > _SMALL_BYTES:
                if following > end:
                    raise ValueError("it is truncated")
                if inner := leads.get(key >> 3):
                    kept += block[unchanged - base : offset]
                    unchanged = following
                    if inner != _VALUES:
                        body = self.message(inner, start, following, depth + 1)
                        kept += _known_head(key >> 3, len(body))
                        kept += body
                        block, base = self._block, self._block_start
                        last_head = len(block) - _HEAD_BYTES
                    elif key >> 3 in (_RAW_DATA, _FLOAT_DATA):
                        kept += _SAMPLE_HEAD + self._bytes(start, start + SAMPLE_BYTES)
            position = following
        if position > end:
            raise ValueError("it is truncated")
        self._count(fields)
        if unchanged < end:
            kept += self._bytes(unchanged, end)
        return kept

    def _count(self, fields: int) -> None:
        self._fields += fields
        if self._fields > _MOST_FIELDS:
            raise ModelError(
                f"The model is past the limit of {_MOST_FIELDS} layers, weights and shapes. "
                "Split it first."
            )

    def _load(self, start: int, position: int) -> bytes:
        """A block from `start` to well past `position`. At the file's end, a head still fits."""
        self._block_start, size = self._file.seek(start), position - start + _BLOCK_BYTES
        self._block = self._file.read(size)
        if len(self._block) < size:
            self._block = self._block.ljust(size, b"\0")
        return self._block

    def _bytes(self, start: int, end: int) -> bytes:
        offset = start - self._block_start
        if 0 <= offset <= len(self._block) - (end - start):
            return self._block[offset : offset + end - start]
        self._file.seek(start)
        return self._file.read(end - start)


def _unusual_head(block: bytes, offset: int, base: int) -> tuple[int, int, int]:
    """A field's key, its length if it has one, and the position after its head or its number."""
    key, offset = read_varint(block, offset)
    if key < 8:
        raise ValueError("it holds a field without a number")
    if key & 7 in (VARINT, DELIMITED):
        number, offset = read_varint(block, offset)
        return key, number, base + offset
    if key & 7 not in FIXED_BYTES:
        raise ValueError("it holds an unknown kind of field")
    return key, 0, base + offset + FIXED_BYTES[key & 7]
