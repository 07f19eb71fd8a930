"""Just enough Protocol Buffers to list a graph's nodes on a device that has no onnx package."""

from __future__ import annotations

from collections import defaultdict

_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def byte_fields(message: memoryview) -> dict[int, list[memoryview]]:
    """The strings and nested messages, by field number. Numbers are skipped."""
    fields = defaultdict(list)
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        if tag & 7 == _BYTES:
            length, position = _varint(message, position)
            fields[tag >> 3].append(message[position : position + length])
            position += length
        elif tag & 7 == _VARINT:
            _, position = _varint(message, position)
        else:
            position += _FIXED_SIZES[tag & 7]
    return fields


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[position]
        value, position, shift = value | (byte & 127) << shift, position + 1, shift + 7
        if byte < 128:
            return value, position
