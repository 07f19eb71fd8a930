"""A worker's socket. It serves one coordinator at a time, and that one's other workers."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..measure import machine
from ..protocol.pipeline import FEATURES, PROTOCOL, HelloMessage, Message, RefusalError
from .channel import MessageChannel, opened
from .run import WorkerRun, refusal_of
from .sockets import Sockets

_ABANDONED_S = 120
_MOST_SENDERS = 256
_GIVES_WAY_S = 3  # a live coordinator is heard from several times a second


class Listener:
    def __init__(
        self,
        key: str,
        host: str,
        port: int,
        scratch: Path,
        say: Callable[[str], None] = lambda text: None,
    ) -> None:
        """Begin to listen. A ValueError says why it cannot."""
        self._sockets, self._scratch, self._say = Sockets(key), scratch, say
        try:
            self._router, self.port = self._sockets.listen(host, port, self._read)
        except ValueError:
            self._sockets.close()
            raise
        self._run: WorkerRun | None = None
        self._coordinator, self._heard = b"", 0.0
        self._name: str | None = None
        self._channels: dict[bytes, MessageChannel] = {}

    def serve(self) -> None:
        try:
            self._sockets.serve(self._tick)
        finally:
            self._end_run("the worker is stopping")

    def stop(self) -> None:
        self._sockets.stop()

    def _tick(self) -> None:
        if time.monotonic() > self._heard + _ABANDONED_S:
            self._end_run(f"it was silent for {_ABANDONED_S} s")

    def _end_run(self, cause: str) -> None:
        run, self._run = self._run, None
        if run:
            run.close()
            self._say(f"The run ended: {cause}.")

    def _read(self, frames: list[Any]) -> None:
        sender = frames[0].bytes
        if (channel := self._channels.get(sender)) is None:
            if len(self._channels) >= _MOST_SENDERS:
                del self._channels[next(iter(self._channels))]
            channel = self._channels[sender] = MessageChannel(self._sockets, self._router, sender)
        try:
            messages = opened(frames[1:])
            if self._run:
                channel.acknowledge(messages)
            for header, payload in messages:
                self._answer(sender, header, payload)
        except Exception as error:  # no message may take the worker down
            channel.send(refusal_of(error))

    def _answer(self, sender: bytes, header: Message, payload: memoryview) -> None:
        if header["kind"] == "hello":
            self._greet(sender, header)
        elif self._run is None or (header["kind"] != "chunk" and sender != self._coordinator):
            self._channels[sender].send({"kind": "stranger", "cause": "it is not in this run"})
        elif header["kind"] == "chunk":
            self._run.take_chunk(sender, header, payload)
        elif header["kind"] == "bye":
            self._end_run("it released this worker")
        else:
            self._run.take_request(header)
        if sender == self._coordinator:
            self._heard = time.monotonic()

    def _greet(self, sender: bytes, header: HelloMessage) -> None:
        if header["protocol"] != PROTOCOL:
            raise RefusalError("the worker is from another release of latpred: use this one's")
        is_taken = self._run and time.monotonic() < self._heard + _GIVES_WAY_S
        if is_taken and header["name"] != self._name:
            raise RefusalError("the worker is busy with another run or host: give each its own")
        self._end_run("another took its place")
        self._say("A run began.")
        self._coordinator, self._name = sender, header["name"]
        channel = self._channels[sender]
        channel.bundles = "bundles" in header.get("features", ())
        self._run = WorkerRun(self._sockets, self._scratch, channel.send)
        self._run.tell({"kind": "welcome", "cores": machine.cores(), "features": FEATURES})
