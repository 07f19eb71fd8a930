"""Messages on one connection. Each is a JSON header and a raw buffer.

A ZeroMQ message costs far more than a small frame's work. So the small ones that are ready
together go as one bundle: the length of a JSON list of headers and sizes, that list, and the
buffers. None waits for company, except an acknowledgement that its sender can wait for.
"""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from typing import Any

import zmq

from ..protocol.pipeline import AckMessage, Message, RefusalError
from .sockets import Sockets

_MOST_HEADER_BYTES = 64 << 10
_BUNDLE_BYTES, _BUNDLE_MESSAGES = 96 << 10, 32  # a longer one would leave the next stage idle
_SMALL_BYTES = 16 << 10
_HELD_S = 0.05
_LAST, _MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
_as_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

Opened = list[tuple[Message, memoryview]]


def opened(frames: Sequence[Any]) -> Opened:
    """Check a message or a bundle, and give each header with its buffer."""
    try:
        if len(frames) == 1:
            data = frames[0].buffer
            start = 4 + int.from_bytes(data[:4], "little")
            listed, data = _parsed(data[4:start]), data[start:]
        else:
            text, data = (frame.buffer for frame in frames)
            listed = [(_parsed(text), len(data))]
        messages, start = [], 0
        for header, size in listed:
            if not isinstance(header["kind"], str) or size < 0:
                raise ValueError
            messages.append((header, data[start : start + size]))
            start += size
        if start == len(data):
            return messages
    except (ValueError, TypeError, LookupError, RecursionError):
        pass
    raise RefusalError("a message is malformed: it must be a short JSON header and a buffer")


def _parsed(text: memoryview) -> Any:
    return json.loads(str(text, "utf-8")) if len(text) <= _MOST_HEADER_BYTES else None


class MessageChannel:
    """Only the sockets' thread may use it."""

    def __init__(self, sockets: Sockets, socket: Any, route: bytes | None = None) -> None:
        """Begin without bundles, which the other end may not know."""
        self._sockets, self._socket, self._route = sockets, socket, route
        self.bundles = False
        self._listed: list[tuple[Message, int]] = []
        self._buffers: list[Any] = []
        self._size_bytes = 0
        self._held: list[tuple[int, float]] = []  # chunks' numbers, and when they arrived
        self._has_timer = False

    def send(self, header: Message, payload: Any = b"") -> None:
        """Send a message without waiting."""
        if not self.bundles or header["kind"] != "chunk" or len(payload) > _SMALL_BYTES:
            self.flush()
            self._write(_as_json(header).encode(), payload)
            return
        if not self._listed:
            self._sockets.before_waiting.append(self.flush)
        self._listed.append((header, len(payload)))
        self._buffers.append(payload)
        self._size_bytes += len(payload)
        if len(self._listed) >= _BUNDLE_MESSAGES or self._size_bytes >= _BUNDLE_BYTES:
            self.flush()

    def acknowledge(self, messages: Opened) -> None:
        """Chunks that arrived together share one acknowledgement."""
        chunks = [header for header, _ in messages if header["kind"] == "chunk"]
        if not chunks:
            return
        self._held.append((int(chunks[-1]["number"]), time.monotonic()))
        if len(self._held) >= _BUNDLE_MESSAGES or not all(x.get("can_wait") for x in chunks):
            self._release()
        elif not self._has_timer:
            self._has_timer = True
            self._sockets.at(time.monotonic() + _HELD_S, self._release_late)

    def flush(self) -> None:
        if self._listed:
            listed, buffers = self._listed, self._buffers
            self._listed, self._buffers, self._size_bytes = [], [], 0
            self._write_bundle(listed, buffers)

    def _release_late(self) -> None:
        self._has_timer = False
        if self._held:
            self._release()

    def _release(self) -> None:
        """Several are held only for a sender that can wait, and so reads bundles."""
        held, self._held, now, cpu_s = self._held, [], time.monotonic(), time.process_time()
        acks = [AckMessage(kind="ack", number=x, cpu_s=cpu_s, held_s=now - at) for x, at in held]
        if len(acks) == 1:
            self._write(_as_json(acks[0]).encode(), b"")
        else:
            self._write_bundle([(ack, 0) for ack in acks], [])

    def _write_bundle(self, listed: Sequence[tuple[Message, int]], buffers: list[Any]) -> None:
        text = _as_json(listed).encode()
        if len(text) <= _MOST_HEADER_BYTES:
            self._write(None, b"".join((len(text).to_bytes(4, "little"), text, *buffers)))
        else:  # as with very long names of tensors
            for (header, _), buffer in zip(listed, buffers):
                self._write(_as_json(header).encode(), buffer)

    def _write(self, text: bytes | None, payload: Any) -> None:
        if self._socket.closed:  # its host was dismissed, and the next epoch sends the frames again
            return
        try:
            for part in (self._route, text):
                if part is not None:
                    self._socket.send(part, _MORE)
            self._socket.send(payload, _LAST, False)
        except zmq.Again:  # nobody is there, which the silence will show
            pass
