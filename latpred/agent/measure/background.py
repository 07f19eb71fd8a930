"""Background load: a child process with busy threads on every core.

It works only during a request, and ends when its input closes, which no kill can prevent.
"""

from __future__ import annotations

import hashlib
import json
import os
import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from ..protocol.measuring import LoadSpec

_PERIOD_S = 0.02
_HASHED = bytes(256 << 10)
_STREAMED_SHAPE = (24, 1 << 19)  # 48 MB, which is past most caches
_BALLAST_BYTES = 40 << 20  # so large that freeing it gives it back to the system
_thread_time = getattr(time, "thread_time", time.perf_counter)


class _CoreLoad(LoadSpec):
    cores: list[int]


class LoadGenerator:
    """The server's end. Make it before the stopwatch ties the server to one core."""

    def __init__(self) -> None:
        self._cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_setaffinity") else []
        self._process: subprocess.Popen[bytes] | None = None

    @contextmanager
    def running(self, order: LoadSpec | None) -> Iterator[None]:
        """Without an order, the load is the device's own, and the system picks the core."""
        if order is not None:
            self._send(order)
            try:
                yield
            finally:
                self._send({**order, "cpu": 0})
        elif self._cores:
            before = os.sched_getaffinity(0)
            os.sched_setaffinity(0, self._cores)
            try:
                yield
            finally:
                os.sched_setaffinity(0, before)
        else:
            yield

    def _send(self, order: LoadSpec) -> None:
        if self._process is None:
            command = [sys.executable, sys.argv[0], "load"]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
            )
        process = self._process
        assert process.stdin is not None and process.stdout is not None
        with suppress(OSError):
            process.stdin.write(json.dumps({**order, "cores": self._cores}).encode() + b"\n")
            if process.stdout.read(1):
                return
        self._process = None
        process.kill()
        raise RuntimeError(f"the background load ended (exit status {process.wait()})")


def _work(
    step: Callable[[], object],
    core: int | None,
    share: float,
    rivals: int,
    go: threading.Event,
    stop: threading.Event,
) -> None:
    """Take `share` of the time that each of the core's `rivals`, which never rest, gets."""
    if core is not None:
        os.sched_setaffinity(0, {core})
    go.wait()
    while not stop.is_set():
        start = _thread_time()
        end = start + share * _PERIOD_S * random.uniform(0.5, 1.5)
        while _thread_time() < end and not stop.is_set():
            step()
        stop.wait((_thread_time() - start) * rivals * (1 - share) / share)


def _start(
    order: _CoreLoad, step: Callable[[], object], stop: threading.Event
) -> list[threading.Thread]:
    whole, part = divmod(order["cpu"], 1)
    go = threading.Event()  # or the first threads would hold up the start of the others
    cores: Sequence[int | None] = order["cores"] or [None for _ in range(os.cpu_count() or 1)]
    threads = [
        threading.Thread(target=_work, args=(step, core, share, whole + 1, go, stop), daemon=True)
        for core in cores
        for share in [1.0] * int(whole) + [part] * (part >= 0.01)
    ]
    for thread in threads:
        thread.start()
    go.set()
    return threads


def main() -> None:
    streamed = np.ones(_STREAMED_SHAPE, np.uint32)

    def stream() -> None:
        row = streamed[random.randrange(len(streamed))]
        np.add(row, 1, out=row)

    steps: dict[str, Callable[[], object]] = {
        "compute": lambda: hashlib.sha256(_HASHED),
        "memory": stream,
    }
    ballast: list[Any] = []
    threads: list[threading.Thread] = []
    stop = threading.Event()
    try:
        for order in map(json.loads, sys.stdin.buffer):
            stop.set()
            for thread in threads:
                thread.join()
            stop.clear()
            del ballast[(blocks := order["held_bytes"] // _BALLAST_BYTES) :]
            ballast += [np.ones(_BALLAST_BYTES, np.uint8) for _ in range(blocks - len(ballast))]
            threads = _start(order, steps[order["kind"]], stop)
            os.write(1, b"\n")
    finally:
        stop.set()
