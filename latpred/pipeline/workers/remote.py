"""The coordinator's connection to one worker. Its methods are for the sockets' thread."""

import hashlib
import json
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import zmq

from latpred.addresses import joined
from latpred.agent.protocol.pipeline import (
    FEATURES,
    PROTOCOL,
    ChunkMessage,
    FailedLabel,
    Message,
    OutputLabel,
    ReadyMessage,
    RefusalError,
    TransferLabel,
    WeightLabel,
    WorkerStats,
)
from latpred.agent.worker.channel import MessageChannel, opened
from latpred.agent.worker.sockets import Sockets
from latpred.agent.worker.transfer import Inbox, Outbox

_MOST_STATS_BYTES = 16 << 20
_STATS_KEPT, _PIECES_UNDER_WAY = 6, 8


@dataclass(frozen=True)
class LinkProbe:
    seconds: float
    sender_cpu_s: float  # of its whole process so far
    receiver_cpu_s: float


class Receiver(Protocol):
    """Of the transfers that are about frames."""

    def admits(self, label: OutputLabel | FailedLabel, size_bytes: int) -> bool:
        """Whether a transfer is wanted, before memory is taken for it."""

    def receive(self, host: str, label: OutputLabel | FailedLabel, data: Any) -> None:
        """Take an output of a frame, or the news that it failed."""


class Remote:
    def __init__(
        self,
        host: str,
        address: tuple[str, int],
        sockets: Sockets,
        receiver: Receiver | None,
        when_changed: Callable[[], None],
    ) -> None:
        """Prepare the connection, without opening it."""
        self.host, self.address = host, address
        self._sockets, self._receiver, self._when_changed = sockets, receiver, when_changed
        self.outbox, self._inbox = Outbox(self.send), Inbox(self._admits)
        self.heard = time.monotonic()
        self.is_welcome = False
        self.fault: str | None = None  # why it counts as gone
        self.refusal: str | None = None  # of a message, which sending again would not help
        self.pieces: set[str] = set()
        self._queued_pieces = self._sent_pieces = 0  # of weights. Each has one thread that counts
        self.ready = ReadyMessage(kind="ready", epoch=0, error=None)
        self.cores = 1
        self.features: frozenset[str] = frozenset()
        self.timed_ms: list[float | None] | None = None
        self.probed: LinkProbe | None = None
        self.stats: deque[WorkerStats] = deque(maxlen=_STATS_KEPT)

    def connect(self) -> None:
        self._dealer = self._sockets.dealer(self.address[0], self._read)
        self._channel = MessageChannel(self._sockets, self._dealer)
        self._monitor = self._dealer.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        self._sockets.watch(self._monitor, self._disconnected)
        self._dealer.connect(self._sockets.endpoint(*self.address))
        name = secrets.token_hex(8)
        self.send({"kind": "hello", "protocol": PROTOCOL, "name": name, "features": FEATURES})

    def disconnect(self) -> None:
        self.send({"kind": "bye"})
        self._dealer.disable_monitor()
        self._sockets.discard(self._monitor)
        self._sockets.discard(
            self._dealer, linger_ms=500 if self.is_welcome and not self.fault else 0
        )

    def send(self, header: Message, payload: Any = b"") -> None:
        """Send a message to the worker."""
        self._channel.send(header, payload)

    def upload(self, piece: bytes) -> str:
        """Send a piece of a file unless the worker has it, and give its name. For any thread."""
        name = hashlib.sha256(piece).hexdigest()
        if name not in self.pieces:
            self.pieces.add(name)
            self._sockets.soon(partial(self.outbox.put, {"what": "piece"}, piece))
        return name

    def upload_weight(
        self, file: str, pieces: Iterable[bytes], wait: Callable[[Callable[[], bool]], None]
    ) -> None:
        """Send a weight unless the worker has it, reading little ahead. For one other thread."""
        if file in self.pieces:
            return
        offset = 0
        for piece in pieces:
            wait(lambda: self._queued_pieces - self._sent_pieces < _PIECES_UNDER_WAY)
            self._queued_pieces += 1
            label = WeightLabel(what="weight", file=file, offset=offset)
            self._sockets.soon(partial(self.outbox.put, label, piece, self._count_piece))
            offset += len(piece)
        self.pieces.add(file)

    def send_after_uploads(self, header: Message) -> None:
        """A plain message would overtake them. For any thread."""
        send = partial(self.send, header)
        self._sockets.soon(partial(self.outbox.put, {"what": "probe"}, b"", send))

    def _count_piece(self) -> None:
        self._sent_pieces += 1
        self._when_changed()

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
            messages = opened(frames)
            self._channel.acknowledge(messages)
            for header, payload in messages:
                if header["kind"] == "chunk":
                    self._take(header, payload)
                elif header["kind"] == "ack":
                    self.outbox.acknowledge(header["number"], header.get("held_s", 0.0))
                else:
                    self._note(header)
                    self._when_changed()
        except (RefusalError, LookupError, TypeError, ValueError, MemoryError) as error:
            self.refusal = f"it sent a message that cannot be used: {error}"

    def _admits(self, label: TransferLabel, size_bytes: int) -> bool:
        if label["what"] == "figures":
            return size_bytes <= _MOST_STATS_BYTES
        if label["what"] in ("output", "failed") and self._receiver:
            return self._receiver.admits(label, size_bytes)
        return False

    def _take(self, header: ChunkMessage, payload: memoryview) -> None:
        if (transfer := self._inbox.take(self.host, header, payload)) is None:
            return
        label, data = transfer
        if label["what"] == "figures":
            self.stats.append(json.loads(data.tobytes()))
        elif label["what"] in ("output", "failed") and self._receiver:
            self._receiver.receive(self.host, label, data)

    def _note(self, header: Message) -> None:
        if header["kind"] == "welcome":
            self.features = frozenset(header.get("features", ()))
            self._channel.bundles = "bundles" in self.features
            self.is_welcome, self.cores = True, int(header["cores"])
        elif header["kind"] == "timed":
            self.timed_ms = [None if ms is None else float(ms) for ms in header["mean_ms"]]
        elif header["kind"] == "ready" and header["epoch"] >= self.ready["epoch"]:
            self.ready = header
        elif header["kind"] == "probed":
            own_s, peer_s = header["cpu_s"]
            self.probed = LinkProbe(float(header["seconds"]), float(own_s), float(peer_s))
        elif header["kind"] == "stranger" or (header["kind"] == "refused" and not self.is_welcome):
            self.fault = self.fault or str(header["cause"])
        elif header["kind"] == "refused":
            self.refusal = str(header["cause"])
