"""One member's connection to another, over torch.distributed. Only tensors cross.

Both ends know every message's size beforehand, so none can make the receiver take more memory.
"""

import json
import time
from collections.abc import Sequence
from datetime import timedelta
from math import prod
from typing import Any

import torch
from torch import Tensor

from latpred.errors import ConnectionLostError
from latpred.training.running.cutting import TorchTensorSpec

DATA, HEARTBEAT = 0, 1  # message tags, each with an order of its own
_NOTE_BYTES = 2048
_CHUNK_BYTES = 1 << 18  # each shows that a slow link is alive
_FROZEN_S = 2  # a longer tick is this process's own pause
_NO_LIMIT = timedelta(days=30)  # silence is noticed by the heartbeat


class Transfer:
    def __init__(
        self, channel: "Channel", data: Tensor, works: list[Any], specs: Sequence[TorchTensorSpec]
    ) -> None:
        """Follow a message that is under way."""
        self._channel, self._data, self._works, self._specs = channel, data, works, specs

    def wait(self) -> list[Tensor]:
        """What was received."""
        try:
            for work in self._works:
                work.wait(_NO_LIMIT)
                self._channel.heard = time.monotonic()
        except RuntimeError as error:
            raise ConnectionLostError("its process ended, or the connection broke") from error
        pieces = torch.split(self._data, list(map(_size_bytes, self._specs))) if self._specs else ()
        aligned = (piece.clone() if piece.storage_offset() else piece for piece in pieces)
        return [
            x.view(spec.dtype).view(spec.shape)
            for x, spec in zip(aligned, self._specs, strict=True)
        ]


def _size_bytes(spec: TorchTensorSpec) -> int:
    return prod(spec.shape) * spec.dtype.itemsize


class Channel:
    def __init__(self, group: Any, peer: int) -> None:
        """Address one member of a group."""
        self._group, self.peer = group, peer
        self.sent_bytes = self.received_bytes = 0  # of data
        self.heard = time.monotonic()

    def send(self, tensors: Sequence[Tensor], tag: int = DATA) -> Transfer:
        """Start sending tensors as one message."""
        data = torch.cat([x.detach().contiguous().view(-1).view(torch.uint8) for x in tensors])
        self.sent_bytes += len(data) * (tag == DATA)
        return self._start(self._group.send, data, tag, ())

    def receive(self, specs: Sequence[TorchTensorSpec], tag: int = DATA) -> Transfer:
        """Start receiving a message. The sender waits until this is called, so call it early."""
        data = torch.empty(sum(map(_size_bytes, specs)), dtype=torch.uint8)
        self.received_bytes += len(data) * (tag == DATA)
        return self._start(self._group.recv, data, tag, specs)

    def send_json(self, note: dict[str, Any], tag: int = DATA) -> None:
        """Send a small JSON object, and wait until it has gone."""
        text = json.dumps(note, ensure_ascii=False).encode(errors="replace").ljust(_NOTE_BYTES)
        self.send([torch.frombuffer(bytearray(text), dtype=torch.uint8)], tag).wait()

    def receive_json(self, tag: int = DATA) -> dict[str, Any]:
        """Wait for a small JSON object."""
        (text,) = self.receive([TorchTensorSpec((_NOTE_BYTES,), torch.uint8)], tag).wait()
        return dict(json.loads(text.numpy().tobytes()))

    def send_number(self, number: float, tag: int = DATA) -> None:
        """Send a number, and wait until it has gone."""
        self.send([torch.tensor([number], dtype=torch.float64)], tag).wait()

    def receive_number(self, tag: int = DATA) -> float:
        """Wait for a number."""
        return float(self.receive([TorchTensorSpec((1,), torch.float64)], tag).wait()[0])

    def silence_s(self, tick_s: float) -> float:
        """Since the peer was last heard. `tick_s` is the time since this was last asked."""
        self.heard += tick_s if tick_s > _FROZEN_S else 0
        return time.monotonic() - self.heard

    def disconnect(self) -> None:
        """A wait that times out makes Gloo close every connection, which wakes all other waits."""
        try:
            self._group.recv([torch.empty(1)], self.peer, HEARTBEAT + 1).wait(
                timedelta(milliseconds=1)
            )
        except RuntimeError:
            return

    def _start(
        self, action: Any, data: Tensor, tag: int, specs: Sequence[TorchTensorSpec]
    ) -> Transfer:
        try:
            works = [action([chunk], self.peer, tag) for chunk in torch.split(data, _CHUNK_BYTES)]
        except RuntimeError as error:
            raise ConnectionLostError("its process ended, or the connection broke") from error
        return Transfer(self, data, works, specs)
