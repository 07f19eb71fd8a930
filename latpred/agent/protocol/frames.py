"""Messages between latpred and its agent: a JSON header and a payload of bytes."""

from __future__ import annotations

import json
import struct
from typing import IO, Any

_MARK = b"\x00latpred1"
_LENGTHS = struct.Struct("<II")


def write_frame(stream: IO[bytes], header: object, payload: bytes = b"") -> None:
    """Write one message and flush it."""
    text = json.dumps(header).encode()
    stream.write(_MARK + _LENGTHS.pack(len(text), len(payload)) + text)
    stream.write(payload)
    stream.flush()


def read_frame(stream: IO[bytes]) -> tuple[Any, bytes]:
    """The next message, past anything else that was printed. EOFError if the other side is gone."""
    seen = _read_exactly(stream, len(_MARK))
    while seen != _MARK:
        seen = seen[1:] + _read_exactly(stream, 1)
    header_bytes, payload_bytes = _LENGTHS.unpack(_read_exactly(stream, _LENGTHS.size))
    return json.loads(_read_exactly(stream, header_bytes)), _read_exactly(stream, payload_bytes)


def _read_exactly(stream: IO[bytes], count: int) -> bytes:
    data = stream.read(count)
    if len(data) < count:
        raise EOFError
    return data
