"""Times what a pipeline's worker does beside its stages: encodings, and encrypted messages."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from ...addresses import LOOPBACK
from ...tensor_encodings import ENCODINGS, INPUT_ENCODINGS, Encoding
from ..protocol.measuring import HandlingTime
from ..protocol.pipeline import RefusalError
from ..worker.encodings import decode, encode

_ACTIVATIONS = (1, 16, 8, 8), (1, 128, 28, 28)
_IMAGES = (1, 3, 24, 24), (1, 3, 224, 224)
_MESSAGE_BYTES = 100, 400_000
_CASES = 2 * (2 * len((*ENCODINGS[1:], *INPUT_ENCODINGS[1:])) + 1)
_LEAST_RUNS, _TIMEOUT_MS = 3, 5000


def time_handling(seconds: float) -> list[HandlingTime]:
    """What needs a library that the device lacks is left out."""
    timed: list[HandlingTime] = []

    def add(name: str, size_bytes: int, run: Callable[[], object], shares: int = 1) -> None:
        ms = _cpu_ms(run, shares * seconds / (_CASES + 6))
        timed.append({"name": name, "size_bytes": size_bytes, "ms": ms})

    for name in (*ENCODINGS[1:], *INPUT_ENCODINGS[1:]):
        encoding = Encoding(name=name)
        samples = map(_activation, _ACTIVATIONS) if name in ENCODINGS else map(_image, _IMAGES)
        with suppress(RefusalError):
            for array in samples:
                data = encode(array, encoding)
                add(f"encode {name}", array.nbytes, partial(encode, array, encoding))
                restore = partial(decode, data, encoding, array.shape, array.dtype.name)
                add(f"decode {name}", array.nbytes, restore)
    with suppress(ImportError), _connection() as exchange:
        for size_bytes in _MESSAGE_BYTES:
            add("message", size_bytes, partial(exchange, bytes(size_bytes)), shares=4)
    return timed


def _cpu_ms(run: Callable[[], object], seconds: float) -> float:
    """Of all threads, since ZeroMQ encrypts in its own."""
    run()
    runs, end, start_s = 0, time.monotonic() + seconds, time.process_time()
    while runs < _LEAST_RUNS or time.monotonic() < end:
        run()
        runs += 1
    return (time.process_time() - start_s) * 1000 / runs


def _activation(shape: tuple[int, ...]) -> Any:
    """As after a ReLU."""
    return np.random.default_rng(0).standard_normal(shape, np.float32).clip(0)


def _image(shape: tuple[int, ...]) -> Any:
    """Smooth, with a little grain, so that its JPEG is about as large as a photograph's."""
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    return noise.cumsum(axis=2).cumsum(axis=3) + 4 * noise


@contextmanager
def _connection() -> Iterator[Callable[[bytes], None]]:
    """Sends a buffer to this process itself, and awaits a short answer."""
    import zmq

    context: zmq.Context[Any] = zmq.Context()
    context.rcvtimeo = _TIMEOUT_MS
    try:
        server, client = context.socket(zmq.ROUTER), context.socket(zmq.DEALER)
        public, secret = zmq.curve_keypair()
        server.curve_server, server.curve_secretkey = True, secret
        client.curve_serverkey, client.curve_publickey = public, public
        client.curve_secretkey = secret
        port = server.bind_to_random_port(f"tcp://{LOOPBACK}")
        client.connect(f"tcp://{LOOPBACK}:{port}")

        def exchange(data: bytes) -> None:
            client.send(data, copy=False)
            server.send_multipart([server.recv_multipart(copy=False)[0], b"."])
            client.recv()

        yield exchange
    finally:
        context.destroy(linger=0)
