"""The link from one worker to another, as it is or held to a bandwidth and a delay."""

from __future__ import annotations

import time
from collections import deque
from functools import partial
from typing import Any

from ..protocol.pipeline import AckMessage, ChunkMessage, LinkEmulation
from .channel import MessageChannel
from .sockets import Sockets
from .transfer import Outbox

_JITTER_S = 0.005  # of this machine's own scheduling, which is no part of an emulated link


class Peer:
    def __init__(self, sockets: Sockets, dealer: Any) -> None:
        """Begin with nothing to send."""
        self.dealer, self.channel = dealer, MessageChannel(sockets, dealer)
        self.outbox = Outbox(self.channel.send)
        self.emulation: LinkEmulation | None = None
        self.cpu_s = 0.0  # of its whole process so far

    def acknowledge(self, ack: AckMessage) -> None:
        """Take its acknowledgement."""
        self.cpu_s = ack["cpu_s"]
        self.outbox.acknowledge(ack["number"], ack.get("held_s", 0.0))


class EmulatedPeer(Peer):
    """A chunk is sent when its last byte would arrive, and its acknowledgement is delayed too."""

    def __init__(self, sockets: Sockets, dealer: Any, emulation: LinkEmulation) -> None:
        """Begin with an idle link."""
        super().__init__(sockets, dealer)
        self._sockets, self.emulation = sockets, emulation
        self._byte_s = 8 / (emulation["mbps"] * 1e6)
        self._delay_s = emulation["delay_ms"] / 1000
        self._return_s = emulation["return_delay_ms"] / 1000
        self.outbox = Outbox(self._hold, self._delay_s + self._return_s)
        self._free_at = 0.0
        self._due: deque[tuple[int, float, float]] = deque()  # number, arrival, time on the wire

    def acknowledge(self, ack: AckMessage) -> None:
        """The real way there counts only as far as it is the slower, so that it still shows."""
        self.cpu_s = ack["cpu_s"]
        arrived_at = time.monotonic() - ack.get("held_s", 0.0)
        while self._due and self._due[0][0] <= ack["number"]:
            number, due_at, wire_s = self._due.popleft()
            told_at = max(due_at, arrived_at - wire_s - _JITTER_S) + self._return_s
            self._sockets.at(told_at, partial(self._tell, number, told_at))

    def _hold(self, header: ChunkMessage, payload: Any) -> None:
        wire_s = len(payload) * self._byte_s
        self._free_at = max(self._free_at, time.monotonic()) + wire_s
        due_at = self._free_at + self._delay_s
        self._due.append((header["number"], due_at, wire_s))
        self._sockets.at(due_at, partial(self.channel.send, header, payload))

    def _tell(self, number: int, told_at: float) -> None:
        self.outbox.acknowledge(number, time.monotonic() - told_at)
