"""Buffers of any size cross a connection in acknowledged chunks.

Little is under way at a time. So a short message is not held up, what is no longer wanted can be
withdrawn, and the acknowledgements show the link's load and bandwidth.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from .sockets import Header, RefusalError

MOST_PARCEL_BYTES = 2**31
LEAST_CHUNK_BYTES, MOST_CHUNK_BYTES = 16 << 10, 1 << 20
_CHUNK_S = 0.02
_CHUNKS_UNDER_WAY = 4
_MOST_UNFINISHED = 256


def raw(array: Any) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@dataclass
class _Parcel:
    label: Header
    data: memoryview
    when_sent: Callable[[], None] | None
    offset: int = 0


class Outbox:
    def __init__(self, send: Callable[[Header, Any], None]) -> None:
        self._send = send
        self._waiting: deque[_Parcel] = deque()
        self._under_way: deque[tuple[int, int, float, Callable[[], None] | None]] = deque()
        self._number = self._unacknowledged = 0
        self._round_trip_s, self._latest = inf, 0.0
        self._recent_bytes, self._recent_s = 4.0 * LEAST_CHUNK_BYTES, _CHUNK_S
        # `timed_*` count only the chunks that were large or queued enough to show the bandwidth.
        self._totals = {"bytes": 0.0, "busy_s": 0.0, "timed_bytes": 0.0, "timed_s": 0.0}

    def put(
        self,
        label: Header,
        data: bytes | memoryview = b"",
        when_sent: Callable[[], None] | None = None,
    ) -> None:
        self._waiting.append(_Parcel(label, memoryview(data), when_sent))
        self._fill()

    def withdraw(self, is_stale: Callable[[Header], bool]) -> None:
        self._waiting = deque(x for x in self._waiting if not is_stale(x.label))

    def acknowledge(self, number: int) -> None:
        now = time.monotonic()
        while self._under_way and self._under_way[0][0] <= number:
            _, size, sent, when_sent = self._under_way.popleft()
            self._unacknowledged -= size
            self._count(size, sent, now)
            if when_sent:
                when_sent()
        self._fill()

    @property
    def stalled_s(self) -> float:
        if not self._under_way:
            return 0.0
        return time.monotonic() - max(self._under_way[0][2], self._latest)

    def figures(self) -> dict[str, float]:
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

    def _fill(self) -> None:
        rate = self._recent_bytes / max(self._recent_s, 1e-6)
        chunk = int(min(max(rate * _CHUNK_S, LEAST_CHUNK_BYTES), MOST_CHUNK_BYTES))
        in_the_air = 2 * rate * self._round_trip_s if self._round_trip_s < inf else 0
        room = min(_CHUNKS_UNDER_WAY * chunk + in_the_air, 32 * MOST_CHUNK_BYTES)
        while self._waiting and self._unacknowledged < room:
            parcel = self._waiting[0]
            start, total = parcel.offset, len(parcel.data)
            parcel.offset = min(start + chunk, total)
            is_last, size = parcel.offset == total, parcel.offset - start
            if is_last:
                self._waiting.popleft()
            self._number += 1
            self._unacknowledged += size
            when_sent = parcel.when_sent if is_last else None
            self._under_way.append((self._number, size, time.monotonic(), when_sent))
            place = {"number": self._number, "offset": start, "total": total}
            header = {"kind": "chunk", **place, "label": parcel.label}
            self._send(header, parcel.data[start : parcel.offset])


class Inbox:
    """Each sender has one parcel under way at a time."""

    def __init__(self, admit: Callable[[Header, int], bool]) -> None:
        """`admit` sees a label and a size before any memory is taken. False drops the parcel."""
        self._admit = admit
        self._unfinished: dict[object, tuple[Header, Any, int]] = {}

    def take(
        self, sender: object, header: Header, payload: memoryview
    ) -> tuple[Header, Any] | None:
        """A parcel's label and bytes, once it is whole."""
        label, offset, total = header["label"], header["offset"], header["total"]
        begun = self._unfinished.pop(sender, None)
        is_sound = isinstance(label, dict) and type(offset) is type(total) is int
        if not is_sound or not 0 <= offset <= offset + len(payload) <= total:
            raise RefusalError("a chunk is malformed: it does not lie within its parcel")
        if total > MOST_PARCEL_BYTES:
            raise RefusalError(f"a parcel of {total} bytes is past the limit of 2 GB")
        if offset == 0:
            if not self._admit(label, total):
                return None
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

    def clear(self) -> None:
        self._unfinished.clear()
