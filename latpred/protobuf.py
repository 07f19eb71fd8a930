"""Just enough of Protocol Buffers' wire format to read and write fields without a library."""

from __future__ import annotations

from collections import defaultdict

VARINT, DELIMITED = 0, 2  # wire types
FIXED_BYTES = {1: 8, 5: 4}  # the sizes of the other wire types


def byte_fields(message: memoryview) -> dict[int, list[memoryview]]:
    """The strings and nested messages, by field number. Numbers are skipped."""
    fields = defaultdict(list)
    position = 0
    while position < len(message):
        tag, position = read_varint(message, position)
        if tag & 7 == DELIMITED:
            length, position = read_varint(message, position)
            fields[tag >> 3].append(message[position : position + length])
            position += length
        elif tag & 7 == VARINT:
            _, position = read_varint(message, position)
        else:
            position += FIXED_BYTES[tag & 7]
    return fields


def read_varint(data: bytes | memoryview, start: int) -> tuple[int, int]:
    """A varint's value, and the position after it.

    Raises:
        ValueError: It does not end within the data, or within ten bytes.
    """
    try:
        value = data[start]
        if value < 128:
            return value, start + 1
        value &= 127
        for count in range(1, 10):
            byte = data[start + count]
            value |= (byte & 127) << 7 * count
            if byte < 128:
                return value, start + count + 1
    except IndexError:
        pass
    raise ValueError("it is truncated")


def encode_varint(number: int) -> bytes:
    """The bytes of a varint."""
    number, digits = number % 2**64, bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes((*digits, number))


def field_head(number: int, length: int) -> bytes:
    """The bytes that come before a string or a nested message."""
    return encode_varint(number << 3 | DELIMITED) + encode_varint(length)
