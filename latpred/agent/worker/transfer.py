"""Chunked transfer: buffers of any size cross a connection in acknowledged chunks.

Little is under way at a time. So a short message is not held up, what is no longer wanted can be
withdrawn, and the acknowledgements show the link's load and bandwidth.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np

from ..protocol.pipeline import ChunkMessage, LinkStats, RefusalError, TransferLabel

MOST_TRANSFER_BYTES = 2**31
LEAST_CHUNK_BYTES, MOST_CHUNK_BYTES = 16 << 10, 1 << 20
_CHUNK_S = 0.02
_CHUNKS_UNDER_WAY = 4
_MOST_UNFINISHED = 256
_OWN_BUFFER_BYTES = 64 << 10


def raw(array: Any) -> memoryview:
    """An array's bytes, without a copy if it is contiguous."""
    array = np.ascontiguousarray(array)
    return np.frombuffer(array, np.uint8).data if array.size else memoryview(b"")


@dataclass
class _Transfer:
    label: TransferLabel
    data: memoryview
    when_sent: Callable[[], None] | None
    offset: int = 0


class _SentChunk(NamedTuple):
    number: int
    size_bytes: int
    sent_at: float
    when_sent: Callable[[], None] | None


class Outbox:
    def __init__(
        self, send: Callable[[ChunkMessage, Any], None], round_trip_s: float = inf
    ) -> None:
        """Begin with nothing to send."""
        self._send = send
        self._waiting: deque[_Transfer] = deque()
        self._under_way: deque[_SentChunk] = deque()
        self._number = self._unacknowledged = 0
        self._round_trip_s, self._latest = round_trip_s, 0.0
        self._recent_bytes, self._recent_s = 4.0 * LEAST_CHUNK_BYTES, _CHUNK_S
        self._totals = LinkStats(bytes=0, busy_s=0, timed_bytes=0, timed_s=0, stalled_s=0)
        self._resize()

    def put(
        self,
        label: TransferLabel,
        data: bytes | memoryview = b"",
        when_sent: Callable[[], None] | None = None,
    ) -> None:
        """Queue a transfer."""
        self._waiting.append(_Transfer(label, memoryview(data), when_sent))
        self._fill()

    def withdraw(self, is_stale: Callable[[TransferLabel], bool]) -> None:
        """Drop waiting transfers that are no longer wanted."""
        self._waiting = deque(x for x in self._waiting if not is_stale(x.label))

    def acknowledge(self, number: int, held_s: float = 0.0) -> None:
        """Note that chunks have arrived together, `held_s` before that was told, and send more."""
        arrived = []
        while self._under_way and self._under_way[0].number <= number:
            arrived.append(self._under_way.popleft())
        if not arrived:
            return
        size, sent_at = sum([chunk.size_bytes for chunk in arrived]), arrived[-1].sent_at
        self._unacknowledged -= size
        self._count(size, sent_at, max(time.monotonic() - held_s, sent_at, self._latest))
        for chunk in arrived:
            if chunk.when_sent:
                chunk.when_sent()
        self._fill()

    @property
    def stalled_s(self) -> float:
        if not self._under_way:
            return 0.0
        return time.monotonic() - max(self._under_way[0].sent_at, self._latest)

    def stats(self) -> LinkStats:
        return {**self._totals, "stalled_s": self.stalled_s}

    def _count(self, size: int, sent: float, now: float) -> None:
        self._round_trip_s = min(self._round_trip_s, now - sent)
        was_queued = self._latest > sent + self._round_trip_s
        seconds, self._latest = now - max(self._latest, sent + self._round_trip_s), now
        self._totals["bytes"] += size
        self._totals["busy_s"] += seconds
        if size >= LEAST_CHUNK_BYTES or (size and was_queued):
            self._totals["timed_bytes"] += size
            self._totals["timed_s"] += seconds
            self._recent_bytes = 0.7 * self._recent_bytes + size
            self._recent_s = 0.7 * self._recent_s + seconds
        self._resize()

    def _resize(self) -> None:
        rate = self._recent_bytes / max(self._recent_s, 1e-6)
        self._chunk = int(min(max(rate * _CHUNK_S, LEAST_CHUNK_BYTES), MOST_CHUNK_BYTES))
        in_the_air = 2 * rate * self._round_trip_s if self._round_trip_s < inf else 0
        self._room = min(_CHUNKS_UNDER_WAY * self._chunk + in_the_air, 32 * MOST_CHUNK_BYTES)

    def _fill(self) -> None:
        while self._waiting and self._unacknowledged < self._room:
            transfer = self._waiting[0]
            start, total = transfer.offset, len(transfer.data)
            transfer.offset = min(start + self._chunk, total)
            is_last, size = transfer.offset == total, transfer.offset - start
            if is_last:
                self._waiting.popleft()
            self._number += 1
            self._unacknowledged += size
            when_sent = transfer.when_sent if is_last else None
            self._under_way.append(_SentChunk(self._number, size, time.monotonic(), when_sent))
            header: ChunkMessage = {
                "kind": "chunk",
                "number": self._number,
                "offset": start,
                "total": total,
                "label": transfer.label,
                "can_wait": "frame" in transfer.label and 2 * self._unacknowledged < self._room,
            }
            self._send(header, transfer.data[start : transfer.offset])


def _whole(payload: memoryview) -> Any:
    """A small one is copied, or it would keep its bundle. NumPy's copy would yield the GIL."""
    if len(payload) >= _OWN_BUFFER_BYTES:
        data = np.frombuffer(payload, np.uint8)
        if data.flags.writeable and data.ctypes.data % 8 == 0:
            return data
    return np.frombuffer(bytearray(payload), np.uint8)


class Inbox:
    """Each sender has one transfer under way at a time."""

    def __init__(self, admit: Callable[[TransferLabel, int], bool]) -> None:
        """Begin with nothing under way."""
        self._admit = admit
        self._unfinished: dict[object, tuple[TransferLabel, Any, int]] = {}

    def take(
        self, sender: object, header: ChunkMessage, payload: memoryview
    ) -> tuple[TransferLabel, Any] | None:
        """A transfer's label and bytes, once it is whole."""
        label, offset, total = header["label"], header["offset"], header["total"]
        begun = self._unfinished.pop(sender, None)
        is_sound = isinstance(label, dict) and type(offset) is type(total) is int
        if not is_sound or not 0 <= offset <= offset + len(payload) <= total:
            raise RefusalError("a chunk is malformed: it does not lie within its transfer")
        if total > MOST_TRANSFER_BYTES:
            raise RefusalError(f"a transfer of {total} bytes is past the limit of 2 GB")
        if offset == 0:
            if not self._admit(label, total):
                return None
            if len(payload) == total:
                return label, _whole(payload)
            begun = label, np.empty(total, np.uint8), 0
        if begun is None or (begun[0], len(begun[1]), begun[2]) != (label, total, offset):
            return None  # the rest of one that was dropped
        data, end = begun[1], offset + len(payload)
        data[offset:end] = np.frombuffer(payload, np.uint8)
        if end == total:
            return label, data
        if len(self._unfinished) >= _MOST_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]
        self._unfinished[sender] = label, data, end
        return None
