"""The frames under way: each is kept until its outputs are taken, so that it can be replayed."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from latpred.agent.protocol.pipeline import (
    FailedLabel,
    OutputLabel,
    PingMessage,
    StartLabel,
    TensorLabel,
    TensorSpec,
    epoch_of,
)
from latpred.agent.worker.tensors import as_tensor, as_transfer, check_tensor
from latpred.agent.worker.transfer import Outbox
from latpred.errors import LatpredError, ModelError, RunError, UsageError
from latpred.graph.structure import Array

MOST_BYTES_UNDER_WAY = 256 << 20


@dataclass(frozen=True)
class Context:
    """A language model's tokens so far. Its frame is a step on the first that no cache holds."""

    input_name: str
    tokens: Array
    most_new: int


# A number is the seed of random inputs, which the source makes.
Inputs = Mapping[str, Array] | int | Context


@dataclass
class Frame:
    number: int
    inputs: Inputs
    outputs: dict[str, Array] = field(default_factory=dict)
    epoch: int = 0  # in which it was last sent
    sent_at: float = 0.0
    done_at: float | None = None
    latency_ms: float = 0.0
    error: Exception | None = None
    counts: tuple[int, int] | None = None  # of a step's new and past tokens


@dataclass
class _Stream:
    most_under_way: int | None
    is_fed: bool = False
    error: BaseException | None = None  # of the inputs


class Flow:
    def __init__(self, outputs: list[str]) -> None:
        """Begin with no frames."""
        self._outputs, self._specs = outputs, dict[str, TensorSpec]()
        self._output_specs = self._specs
        self._seeds = 1  # the source keeps a random frame for each
        self._lock = threading.RLock()
        # Two, so that neither the thread that takes outputs nor the feeder wakes for nothing.
        self._progress, self._room = (threading.Condition(self._lock) for _ in range(2))
        self._has_news = False
        self._cached_tokens = 0  # on the workers, in this epoch and stream
        self._frames: dict[int, Frame] = {}  # in order
        self._unsent: deque[Frame] = deque()
        self._stream: _Stream | None = None
        self._source: Outbox | None = None
        self._error: Exception | None = None
        self.soon: Callable[[Callable[[], None]], None] = lambda job: None
        self.epoch, self.window = 0, 1
        self.admitted = self.finished = self.replayed = 0
        self.starved_s = 0.0  # spent waiting for inputs

    def state(self) -> PingMessage:
        with self._lock:
            floor = next(iter(self._frames), self.admitted)
            return {"kind": "ping", "epoch": self.epoch, "floor": floor}

    @property
    def is_backlogged(self) -> bool:
        with self._lock:
            return sum(x.done_at is None for x in self._frames.values()) >= self.window - 1

    def stream(
        self, inputs: Iterator[Inputs], most: int | None = None
    ) -> Generator[Frame, None, None]:
        """The inputs are drawn in a thread of their own, and only while there is room."""
        stream, count = _Stream(most), 0
        with self._lock:
            if self._stream is not None:
                raise UsageError("The pipeline is still on other inputs. Finish or close those.")
            self._stream, self._cached_tokens = stream, 0
        try:
            threading.Thread(target=self._feed, args=(stream, inputs), daemon=True).start()
            while frame := self._next_done(stream, count):
                yield frame
                count += 1
        finally:
            with self._lock:
                self._stream = None
                self._frames.clear()
                self._unsent.clear()
                self._room.notify_all()

    def fail(self, error: Exception) -> None:
        """End the flow."""
        with self._lock:
            self._error = self._error or error
            self._room.notify_all()
            self._progress.notify_all()

    # The next five run in the sockets' thread.

    def switch(self, epoch: int, specs: dict[str, TensorSpec], source: Outbox, window: int) -> None:
        """Move to a new plan, and replay the unfinished frames."""
        with self._lock:
            if self._source:
                self._source.withdraw(lambda label: epoch_of(label) is not None)
            self.epoch, self._specs, self._source, self.window = epoch, specs, source, window
            self._cached_tokens = 0
            self._output_specs = {name: specs[name] for name in self._outputs}
            sizes = (prod(x["shape"]) * np.dtype(x["dtype"]).itemsize for x in specs.values())
            self._seeds = max(MOST_BYTES_UNDER_WAY // max(sum(sizes), 1), 1)
            self._unsent = deque(x for x in self._frames.values() if x.done_at is None)
            self._room.notify_all()
        self._send()

    def admits(self, label: OutputLabel | FailedLabel, size_bytes: int) -> bool:
        """Whether a transfer is wanted, before memory is taken for it."""
        if label["epoch"] != self.epoch or label["frame"] not in self._frames:
            return False
        if label["what"] == "output":
            check_tensor(self._output_specs, label, size_bytes)
        return label["what"] == "output" or not size_bytes

    def receive(self, host: str, label: OutputLabel | FailedLabel, data: Any) -> None:
        """Take an output of a frame, or the news that it failed."""
        with self._lock:
            frame = self._frames.get(label["frame"])
            if frame is None or frame.done_at is not None or label["epoch"] != self.epoch:
                return
            if label["what"] == "output":
                frame.outputs[label["name"]] = as_tensor(self._specs, label, data)
            else:
                step = f"Stage {label['stage']}" if label["stage"] else "An encoding"
                cause = f"{step} on '{host}' failed: {label['cause'].removesuffix('.')}."
                frame.error = ModelError(f"{cause} Check that frame's values.")
            if frame.error or len(frame.outputs) == len(self._outputs):
                frame.outputs = {x: frame.outputs[x] for x in self._outputs if x in frame.outputs}
                frame.done_at = time.monotonic()
                # The source's own figure leaves out the way to and from this process.
                own_ms = label["ms"] if label["what"] == "output" else None
                frame.latency_ms = own_ms or (frame.done_at - frame.sent_at) * 1000
                self.finished += 1
                self._cached_tokens = sum(frame.counts or ())
                if not self._has_news:
                    self._has_news = True
                    self.soon(self._announce)

    def _announce(self) -> None:
        """Once for all the frames that came together."""
        with self._lock:
            self._has_news = False
            self._progress.notify_all()

    def _send(self) -> None:
        with self._lock:
            # After a switch to a smaller window, the later frames wait for their turn.
            due, end = [], next(iter(self._frames), 0) + self.window
            while self._source and self._unsent and self._unsent[0].number < end:
                due.append(self._unsent.popleft())
        for frame in due:
            assert self._source is not None
            self.replayed += bool(frame.epoch)
            frame.epoch, frame.sent_at, frame.outputs = self.epoch, time.monotonic(), {}
            epoch, number, given = self.epoch, frame.number, frame.inputs
            if isinstance(given, Context):
                past = self._cached_tokens
                new = given.tokens[None, past : past + given.most_new]
                given, frame.counts = {given.input_name: new}, (new.size, past)
            for name, tensor in () if isinstance(given, int) else given.items():
                shape, data = as_transfer(self._specs[name], tensor)
                label = TensorLabel(what="input", epoch=epoch, frame=number, name=name, shape=shape)
                self._source.put(label, data)
            seed = given if isinstance(given, int) else None
            start = StartLabel(what="start", epoch=epoch, frame=number, seed=seed)
            if frame.counts:
                start["counts"] = frame.counts
            self._source.put(start)

    def _feed(self, stream: _Stream, inputs: Iterator[Inputs]) -> None:
        try:
            while self._has_room(stream):
                began = time.monotonic()
                if (given := next(inputs, None)) is None:
                    break
                self.starved_s += time.monotonic() - began
                with self._lock:
                    if self._stream is stream:
                        given = given % self._seeds if isinstance(given, int) else given
                        frame = self._frames[self.admitted] = Frame(self.admitted, given)
                        self._unsent.append(frame)
                        self.admitted += 1
                    is_first = len(self._unsent) == 1
                if is_first:
                    self.soon(self._send)
        except BaseException as error:  # it is raised where the outputs are taken
            stream.error = error
        with self._lock:
            stream.is_fed = True
            self._progress.notify_all()

    def _has_room(self, stream: _Stream) -> bool:
        with self._lock:
            while self._stream is stream and not self._error:
                if len(self._frames) < min(stream.most_under_way or self.window, self.window):
                    return True
                self._room.wait()
        return False

    def _next_done(self, stream: _Stream, count: int) -> Frame | None:
        with self._lock:
            while True:
                first = next(iter(self._frames.values()), None)
                if first and first.done_at is not None:
                    if first.error:
                        raise _stopped(first.error, count)
                    del self._frames[first.number]
                    if len(self._frames) >= self.window:  # it has narrowed, so some are unsent
                        self.soon(self._send)
                    self._room.notify_all()
                    return first
                if self._error:
                    raise _stopped(self._error, count)
                if first is None and stream.is_fed:
                    if stream.error:
                        raise _stopped(stream.error, count)
                    return None
                self._progress.wait()


def _stopped(error: BaseException, count: int) -> BaseException:
    """An error of the user's own code stays as it is."""
    if not isinstance(error, LatpredError):
        return error
    done = {0: "No frame was done", 1: "Frame 0 was done"}.get(
        count, f"Frames 0 to {count - 1} were done"
    )
    stopped = RunError(f"The run stopped at frame {count}. {error} {done}.", count)
    stopped.__cause__ = error
    return stopped
