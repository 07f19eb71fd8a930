"""A worker's socket. It serves one coordinator at a time, and that one's other workers."""

from __future__ import annotations

import time
from functools import partial
from pathlib import Path
from typing import Any

from ..measure import machine
from .run import Run, refusal_of
from .sockets import PROTOCOL, Header, RefusalError, Sockets, opened, send

_REQUESTS = ("ack", "ping", "peers", "probe", "spin")
_ABANDONED_S = 120
_GIVES_WAY_S = 3  # a live coordinator is heard from several times a second


class Listener:
    def __init__(self, key: str, host: str, port: int, scratch: Path) -> None:
        self._sockets, self._scratch = Sockets(key), scratch
        try:
            self._router, self.port = self._sockets.listen(host, port, self._read)
        except ValueError:
            self._sockets.close()
            raise
        self._run: Run | None = None
        self._coordinator, self._name, self._heard = b"", None, 0.0

    def serve(self) -> None:
        try:
            self._sockets.serve(self._tick)
        finally:
            self._end_run()

    def stop(self) -> None:
        self._sockets.stop()

    def _tick(self) -> None:
        if time.monotonic() > self._heard + _ABANDONED_S:
            self._end_run()

    def _end_run(self) -> None:
        run, self._run = self._run, None
        if run:
            run.close()

    def _read(self, frames: list[Any]) -> None:
        sender = frames[0].bytes
        try:
            self._answer(sender, *opened(frames[1:]))
        except Exception as error:  # no message may take the worker down
            send(self._router, [sender], refusal_of(error))

    def _answer(self, sender: bytes, header: Header, payload: memoryview) -> None:
        kind = header["kind"]
        if kind == "hello":
            self._greet(sender, header)
        elif self._run is None or (kind != "chunk" and sender != self._coordinator):
            send(self._router, [sender], {"kind": "stranger", "cause": "it is not in this run"})
        elif kind == "chunk":
            ack = {"kind": "ack", "number": header["number"], "cpu_s": time.process_time()}
            send(self._router, [sender], ack)
            self._run.take_chunk(sender, header, payload)
        elif kind == "bye":
            self._end_run()
        elif kind in _REQUESTS:
            getattr(self._run, kind)(header)
        else:
            raise RefusalError(f"a message has the unknown kind '{kind}'")
        if sender == self._coordinator:
            self._heard = time.monotonic()

    def _greet(self, sender: bytes, header: Header) -> None:
        if header["protocol"] != PROTOCOL:
            raise RefusalError("the worker is from another release of latpred: use this one's")
        is_taken = self._run and time.monotonic() < self._heard + _GIVES_WAY_S
        if is_taken and header["name"] != self._name:
            raise RefusalError("the worker is busy with another run or host: give each its own")
        self._end_run()
        self._coordinator, self._name = sender, header["name"]
        self._run = Run(self._sockets, self._scratch, partial(send, self._router, [sender]))
        self._run.tell({"kind": "welcome", "cores": machine.cores()})
