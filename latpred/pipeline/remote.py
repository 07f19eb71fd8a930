"""The coordinator's connection to one worker. Only the sockets' thread may call its methods."""

import json
import secrets
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

import zmq

from latpred.addresses import joined
from latpred.agent.worker.parcels import Inbox, Outbox
from latpred.agent.worker.sockets import PROTOCOL, Header, RefusalError, Sockets, opened, send

_MOST_FIGURES_BYTES = 16 << 20
_FIGURES_KEPT = 6


class Receiver(Protocol):
    """Of the parcels that are about frames."""

    def admits(self, label: Header, size_bytes: int) -> bool: ...

    def receive(self, host: str, label: Header, data: Any) -> None: ...


class Remote:
    def __init__(
        self,
        host: str,
        address: tuple[str, int],
        sockets: Sockets,
        receiver: Receiver | None,
        when_changed: Callable[[], None],
    ) -> None:
        self.host, self.address = host, address
        self._sockets, self._receiver, self._when_changed = sockets, receiver, when_changed
        self.outbox, self._inbox = Outbox(self.send), Inbox(self._admits)
        self.heard = time.monotonic()
        self.is_welcome = False
        self.fault: str | None = None  # why it counts as gone
        self.refusal: str | None = None  # of a message, which sending again would not help
        self.pieces: set[str] = set()
        self.ready: Header = {}
        self.cores = 1
        # The latest probe's seconds, and the CPU time so far of this worker and of its peer.
        self.probed: tuple[float, ...] | None = None
        self.figures: deque[Header] = deque(maxlen=_FIGURES_KEPT)

    def connect(self) -> None:
        self._dealer = self._sockets.dealer(self.address[0], self._read)
        self._monitor = self._dealer.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._sockets.watch(self._monitor, self._disconnected)
        self._dealer.connect(f"tcp://{joined(*self.address)}")
        self.send({"kind": "hello", "protocol": PROTOCOL, "name": secrets.token_hex(8)})

    def disconnect(self) -> None:
        self.send({"kind": "bye"})
        self._dealer.disable_monitor()
        self._sockets.discard(self._monitor)
        self._sockets.discard(
            self._dealer, linger_ms=500 if self.is_welcome and not self.fault else 0
        )

    def send(self, header: Header, payload: Any = b"") -> None:
        send(self._dealer, (), header, payload)

    def _disconnected(self, frames: list[Any]) -> None:
        self.fault = self.fault or (
            "its worker ended, or the connection to it broke"
            if self.is_welcome
            else f"what listens on {joined(*self.address)} refused the key, or is no worker. "
            "Give key_file the key that the worker was started with"
        )
        self._when_changed()

    def _read(self, frames: list[Any]) -> None:
        self.heard = time.monotonic()
        try:
            header, payload = opened(frames)
            if header["kind"] == "ack":
                self.outbox.acknowledge(header["number"])
            elif header["kind"] == "chunk":
                self.send({"kind": "ack", "number": header["number"]})
                self._take(header, payload)
            else:
                self._note(header)
                self._when_changed()
        except (RefusalError, LookupError, TypeError, ValueError, MemoryError) as error:
            self.refusal = f"it sent a message that cannot be used: {error}"

    def _admits(self, label: Header, size_bytes: int) -> bool:
        if label["what"] == "figures":
            return size_bytes <= _MOST_FIGURES_BYTES
        return self._receiver is not None and self._receiver.admits(label, size_bytes)

    def _take(self, header: Header, payload: memoryview) -> None:
        if (parcel := self._inbox.take(self.host, header, payload)) is None:
            return
        if parcel[0]["what"] == "figures":
            self.figures.append(json.loads(parcel[1].tobytes()))
        elif self._receiver:
            self._receiver.receive(self.host, *parcel)

    def _note(self, header: Header) -> None:
        kind = header["kind"]
        if kind == "welcome":
            self.is_welcome, self.cores = True, int(header["cores"])
        elif kind == "ready" and header["epoch"] >= self.ready.get("epoch", 0):
            self.ready = header
        elif kind == "probed":
            own_s, peer_s = header["cpu_s"]
            self.probed = float(header["seconds"]), float(own_s), float(peer_s)
        elif kind == "stranger" or (kind == "refused" and not self.is_welcome):
            self.fault = self.fault or str(header["cause"])
        elif kind == "refused":
            self.refusal = str(header["cause"])
