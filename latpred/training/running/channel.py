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
from latpred.training.running.cutting import Form

DATA, PULSE = 0, 1  # channels, each with an order of its own
_NOTE_BYTES = 2048
_CHUNK_BYTES = 1 << 18  # each shows that a slow link is alive
_NO_LIMIT = timedelta(days=30)  # silence is noticed by the pulse


class Transfer:
    def __init__(
        self, wire: "Channel", data: Tensor, works: list[Any], forms: Sequence[Form]
    ) -> None:
        self._wire, self._data, self._works, self._forms = wire, data, works, forms

    def wait(self) -> list[Tensor]:
        """What was received."""
        try:
            for work in self._works:
                work.wait(_NO_LIMIT)
                self._wire.heard = time.monotonic()
        except RuntimeError as error:
            raise ConnectionLostError("its process ended, or the connection broke") from error
        pieces = torch.split(self._data, list(map(_size_bytes, self._forms))) if self._forms else ()
        aligned = (piece.clone() if piece.storage_offset() else piece for piece in pieces)
        return [
            x.view(form.dtype).view(form.shape)
            for x, form in zip(aligned, self._forms, strict=True)
        ]


def _size_bytes(form: Form) -> int:
    return prod(form.shape) * form.dtype.itemsize


class Channel:
    def __init__(self, group: Any, peer: int) -> None:
        self._group, self.peer = group, peer
        self.sent_bytes = self.received_bytes = 0  # of data
        self.heard = time.monotonic()

    def send(self, tensors: Sequence[Tensor], channel: int = DATA) -> Transfer:
        data = torch.cat([x.detach().contiguous().view(-1).view(torch.uint8) for x in tensors])
        self.sent_bytes += len(data) * (channel == DATA)
        return self._start(self._group.send, data, channel, ())

    def receive(self, forms: Sequence[Form], channel: int = DATA) -> Transfer:
        """The sender waits until this is called, so call it early."""
        data = torch.empty(sum(map(_size_bytes, forms)), dtype=torch.uint8)
        self.received_bytes += len(data) * (channel == DATA)
        return self._start(self._group.recv, data, channel, forms)

    def say(self, note: dict[str, Any], channel: int = DATA) -> None:
        text = json.dumps(note, ensure_ascii=False).encode(errors="replace").ljust(_NOTE_BYTES)
        self.send([torch.frombuffer(bytearray(text), dtype=torch.uint8)], channel).wait()

    def hear(self, channel: int = DATA) -> dict[str, Any]:
        (text,) = self.receive([Form((_NOTE_BYTES,), torch.uint8)], channel).wait()
        return dict(json.loads(text.numpy().tobytes()))

    def send_number(self, number: float, channel: int = DATA) -> None:
        self.send([torch.tensor([number], dtype=torch.float64)], channel).wait()

    def receive_number(self, channel: int = DATA) -> float:
        return float(self.receive([Form((1,), torch.float64)], channel).wait()[0])

    def sever(self) -> None:
        """A wait that times out makes Gloo close every connection, which wakes all other waits."""
        try:
            self._group.recv([torch.empty(1)], self.peer, PULSE + 1).wait(timedelta(milliseconds=1))
        except RuntimeError:
            return

    def _start(self, action: Any, data: Tensor, channel: int, forms: Sequence[Form]) -> Transfer:
        try:
            works = [
                action([chunk], self.peer, channel) for chunk in torch.split(data, _CHUNK_BYTES)
            ]
        except RuntimeError as error:
            raise ConnectionLostError("its process ended, or the connection broke") from error
        return Transfer(self, data, works, forms)
