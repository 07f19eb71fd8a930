"""Encrypted ZeroMQ sockets, and the one thread that may touch them."""

from __future__ import annotations

import errno
import heapq
import os
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

import zmq
from zmq.utils import z85

from ...addresses import is_link_local, joined, numeric_host, with_scope_of
from .keys import key_pair

MOST_MESSAGE_BYTES = 2 << 20  # ZeroMQ drops the connection of a longer one, before reading it
_MOST_UNREAD = 16  # messages of a connection, so 32 MB
_TICK_S, _TURN_S, _NAP_S = 0.05, 0.002, 0.0003
# Plain numbers, since the members of an enum are slow to use.
_NOBLOCK, _EVENTS, _POLLIN = int(zmq.NOBLOCK), int(zmq.EVENTS), int(zmq.POLLIN)

Job = Callable[[], None]


class Sockets:
    def __init__(self, key: str) -> None:
        """Make the context and the poller."""
        self._public, self._secret = key_pair(key)
        self._context: zmq.Context[Any] = zmq.Context()
        self._poller = zmq.Poller()
        self._readers: dict[Any, Callable[[list[Any]], None]] = {}
        self._jobs: deque[Callable[[], None]] = deque()
        self._timers: list[tuple[float, int, Job]] = []
        self._timer_numbers = count()
        self.before_waiting: list[Job] = []  # each runs once, when nothing else is left to do
        self._is_awake = True
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._poller.register(self._woken.fileno(), zmq.POLLIN)
        self._is_stopped = False
        self._own_host = ""

    def listen(self, host: str, port: int, read: Callable[[list[Any]], None]) -> tuple[Any, int]:
        """Open a router, and give it with its port. A ValueError says why it cannot."""
        if is_link_local(host) and "%" not in host:
            raise ValueError(f"Add the interface to the link-local address, as in {host}%eth0.")
        gate = self._context.socket(zmq.REP)
        gate.bind("inproc://zeromq.zap.01")
        self.watch(gate, lambda request: gate.send_multipart(self._verdict(request)))
        router = self._new(zmq.ROUTER, host)
        router.curve_server = True
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._own_host = numeric_host(socket.getaddrinfo(host, None, family)[0][4])
            router.bind(f"tcp://{joined(self._own_host, port)}")
        except (zmq.ZMQError, OSError, UnicodeError) as error:
            router.close()
            code = getattr(error, "errno", None) or -1
            cause = os.strerror(code) if code > 0 else "There is no such address"
            remedy = "Choose another port" if code == errno.EADDRINUSE else "Check the address"
            raise ValueError(f"Cannot listen on {joined(host, port)}: {cause}. {remedy}.") from None
        self.watch(router, read)
        return router, int(router.last_endpoint.rpartition(b":")[2])

    def dealer(self, host: str, read: Callable[[list[Any]], None]) -> Any:
        """A client socket that is not yet connected."""
        dealer = self._new(zmq.DEALER, host)
        dealer.curve_serverkey = self._public
        self.watch(dealer, read)
        return dealer

    def endpoint(self, host: str, port: int) -> str:
        """What a dealer connects to. A link-local peer is on the link where this one listens."""
        return f"tcp://{joined(with_scope_of(self._own_host, host), port)}"

    def watch(self, source: Any, read: Callable[[list[Any]], None]) -> None:
        """Poll a socket from now on."""
        self._readers[source] = read
        self._poller.register(source, zmq.POLLIN)

    def discard(self, source: Any, linger_ms: int = 0) -> None:
        """Stop polling a socket, and close it."""
        if self._readers.pop(source, None):
            self._poller.unregister(source)
            source.close(linger_ms)

    def soon(self, job: Callable[[], None]) -> None:
        """The only method for other threads, beside `stop`."""
        self._jobs.append(job)
        if not self._is_awake:
            self._is_awake = True
            with suppress(OSError):
                self._waker.send(b".")

    def at(self, moment: float, job: Job) -> None:
        """Run a job at a time of the monotonic clock. Equal times keep their order."""
        heapq.heappush(self._timers, (moment, next(self._timer_numbers), job))

    def stop(self) -> None:
        self.soon(lambda: setattr(self, "_is_stopped", True))

    def serve(self, tick: Callable[[], None]) -> None:
        """Poll the sockets and run the jobs until stopped."""

        def ticking() -> None:
            self.at(time.monotonic() + _TICK_S, ticking)
            tick()

        self.at(0, ticking)
        try:
            while not self._is_stopped:
                self._read()
                while self._timers[0][0] <= time.monotonic():
                    heapq.heappop(self._timers)[2]()
                while self._jobs:
                    self._jobs.popleft()()
                while self.before_waiting:
                    self.before_waiting.pop()()
        finally:
            self.close()

    def close(self) -> None:
        self._context.destroy(linger=0)
        self._woken.close()
        self._waker.close()

    def _read(self) -> None:
        """Wait for a message, a job or the next timer."""
        self._is_awake = False
        left_s = 0 if self._jobs else max(self._timers[0][0] - time.monotonic(), 0)
        ready = self._poller.poll(int(left_s * 1000))
        self._is_awake = True
        if not ready and 0 < left_s < 0.001:  # ZeroMQ waits in whole milliseconds
            time.sleep(min(left_s, _NAP_S))
        for source, _ in ready:
            if source in self._readers:
                self._drain(source)
            elif source == self._woken.fileno():
                self._woken.recv(4096)

    def _drain(self, source: Any) -> None:
        """What has queued up is read in one turn, so that its results can leave together."""
        end = time.monotonic() + _TURN_S
        while source in self._readers and time.monotonic() < end:
            if not source.get(_EVENTS) & _POLLIN:
                return
            frames = [source.recv(_NOBLOCK, False)]
            while frames[-1].more:
                frames.append(source.recv(_NOBLOCK, False))
            self._readers[source](frames)

    def _new(self, kind: int, host: str) -> Any:
        new = self._context.socket(kind)
        new.curve_publickey, new.curve_secretkey = self._public, self._secret
        new.ipv6, new.linger, new.maxmsgsize = ":" in host, 0, MOST_MESSAGE_BYTES
        new.sndhwm, new.rcvhwm = 0, _MOST_UNREAD  # an outbox bounds what is sent
        return new

    def _verdict(self, request: list[Any]) -> list[bytes]:
        """ZeroMQ asks about each client whose handshake has proven its key (RFC 27)."""
        version, number, *_, mechanism, client = (frame.bytes for frame in request)
        is_ours = mechanism == b"CURVE" and client == z85.decode(self._public)
        return [version, number, b"200" if is_ours else b"400", b"", b"", b""]
