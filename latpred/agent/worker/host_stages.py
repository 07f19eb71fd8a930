"""One host's share of one plan: its stages, and where each tensor goes next."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from ..protocol.pipeline import (
    EpochStats,
    FailedLabel,
    OutputLabel,
    StageSpec,
    StartLabel,
    TensorLabel,
    WorkOrder,
)
from ..runtimes import Feeds, RuntimeSession
from .decoding import DecoderStage
from .stages import MOST_FRAMES_UNDER_WAY, Activity, Gathering, Lane
from .tensors import START, as_encoded, as_tensor, as_transfer, is_encoded, random_inputs
from .transfer import Outbox

RANDOM_FRAMES = 8  # they take turns, since making one takes longer than many a stage
_NOTHING = np.zeros(0, np.uint8)


class Outlets(Protocol):
    to_coordinator: Outbox

    def to_peer(self, host: str) -> Outbox:
        """The outbox to another worker."""

    def soon(self, job: Callable[[], None]) -> None:
        """Hand a job to the sockets' thread."""


class HostStages:
    def __init__(self, order: WorkOrder, sessions: list[RuntimeSession], outlets: Outlets) -> None:
        """Start a lane for each stage."""
        self.epoch, self.specs = int(order["epoch"]), order["specs"]
        self._routes, self._outlets = order["routes"], outlets
        self._activity = Activity()
        self._window = int(order.get("window", MOST_FRAMES_UNDER_WAY))
        self._stages: dict[int, Lane] = {}
        self._coders: dict[str, Lane] = {}  # by tensor, which is either encoded or decoded here
        self._lanes: list[Lane] = []
        self._gatherings: list[Gathering] = []
        self._frames: dict[int, float] = {}  # when each began, on the source
        self._counts: dict[int, Sequence[int]] = {}  # of each frame that is a decoder's step
        self._floor = 0
        for stage, session in zip(order["stages"], sessions):
            decodes = "decoding" in stage
            work = DecoderStage(stage, session).step if decodes else partial(_run, session)
            lane = self._stages[stage["number"]] = self._lane(work, partial(self._computed, stage))
            put = partial(self._put_step, lane) if decodes else lane.put
            self._gatherings.append(Gathering(stage["inputs"], self._window, put))
        if order["outputs"]:
            self._gatherings.append(Gathering(order["outputs"], self._window, self._finish))
        self._readers = defaultdict(list)
        for gathering in self._gatherings:
            for name in gathering.names:
                self._readers[name].append(gathering)
        self._inputs = {name: self.specs[name] for name in order["inputs"]}
        self._given: dict[int, Feeds] = defaultdict(dict)
        self._random: dict[int, Feeds] = {}

    def stop(self) -> None:
        for lane in self._lanes:
            lane.stop()
        self._routes, self._readers = {}, defaultdict(list)  # for results that are still to come
        self._random.clear()

    def wait(self, seconds: float) -> None:
        """Wait for the stopped threads to end."""
        for lane in self._lanes:
            lane.thread.join(seconds)

    def stats(self) -> EpochStats:
        stages = {str(number): stage.stats() for number, stage in self._stages.items()}
        return {"epoch": self.epoch, "stages": stages, "busy_s": self._activity.busy_s}

    def forget(self, before: int) -> None:
        """Drop what is left of frames that failed or were given up."""
        self._floor = before
        for gathering in self._gatherings:
            gathering.forget(before)
        for kept in (self._frames, self._given, self._counts):
            for frame in [frame for frame in kept if frame < before]:
                del kept[frame]

    def take(self, label: TensorLabel, data: Any) -> None:
        """Take a checked transfer. An input waits for its frame's start."""
        frame, name = int(label["frame"]), label["name"]
        if "counts" in label:
            self._counts[frame] = label["counts"]
        if label["what"] == "input":
            self._given[frame][name] = as_tensor(self.specs, label, data)
        elif is_encoded(self.specs[name], label):
            self._coder(name, self._decode, self._decoded).put(frame, (label, data))
        else:
            self._receive(frame, name, as_tensor(self.specs, label, data))

    def start(self, label: StartLabel) -> None:
        """Begin a frame on the source."""
        frame, seed = int(label["frame"]), label["seed"]
        if "counts" in label:
            self._counts[frame] = label["counts"]
        if seed is not None and (seed := seed % RANDOM_FRAMES) not in self._random:
            self._random[seed] = random_inputs(self._inputs, seed)
        inputs = self._given.pop(frame, {}) if seed is None else self._random[seed]
        self._frames[frame] = time.monotonic()
        self._pass_on(frame, {START: _NOTHING, **inputs})

    def _lane(self, work: Callable[[Any], Any], report: Callable[[int, Any], None]) -> Lane:
        self._lanes.append(Lane(work, report, self._activity, self._window, self._outlets.soon))
        return self._lanes[-1]

    def _put_step(self, lane: Lane, frame: int, feeds: Feeds) -> None:
        lane.put(frame, (feeds, self._counts[frame]))

    def _coder(
        self, name: str, work: Callable[[str, Any], Any], report: Callable[[str, int, Any], None]
    ) -> Lane:
        if name not in self._coders:
            self._coders[name] = self._lane(partial(work, name), partial(report, name))
        return self._coders[name]

    def _receive(self, frame: int, name: str, tensor: Any) -> None:
        for gathering in self._readers.get(name, ()) if frame >= self._floor else ():
            gathering.add(frame, name, tensor)

    def _pass_on(self, frame: int, tensors: Feeds) -> None:
        for name, tensor in tensors.items():
            if name not in self._routes:
                continue
            if "encoding" in self.specs[name]:
                self._coder(name, self._encode, self._encoded).put(frame, tensor)
            else:
                self._send(frame, name, *as_transfer(self.specs[name], tensor))
        for name, tensor in tensors.items():
            self._receive(frame, name, tensor)

    def _send(self, frame: int, name: str, shape: list[int], data: bytes | memoryview) -> None:
        label = TensorLabel(what="tensor", epoch=self.epoch, frame=frame, name=name, shape=shape)
        if frame in self._counts:
            label["counts"] = self._counts[frame]
        for host in self._routes.get(name, ()):
            self._outlets.to_peer(host).put(label, data)

    def _encode(self, name: str, tensor: Any) -> tuple[list[int], bytes]:
        return as_encoded(self.specs[name], tensor)

    def _encoded(self, name: str, frame: int, result: tuple[list[int], bytes] | Exception) -> None:
        if isinstance(result, Exception):
            self._fail(frame, 0, result)
        else:
            self._send(frame, name, *result)

    def _decode(self, name: str, transfer: tuple[TensorLabel, Any]) -> Any:
        return as_tensor(self.specs, *transfer)

    def _decoded(self, name: str, frame: int, result: Any) -> None:
        if isinstance(result, Exception):
            self._fail(frame, 0, result)
        else:
            self._receive(frame, name, result)

    def _computed(self, stage: StageSpec, frame: int, result: list[Any] | Exception) -> None:
        if isinstance(result, Exception):
            self._fail(frame, stage["number"], result)
        else:
            self._pass_on(frame, dict(zip(stage["outputs"], result)))

    def _fail(self, frame: int, stage: int, error: Exception) -> None:
        cause = str(error).strip()[:2000] or type(error).__name__
        label = FailedLabel(what="failed", epoch=self.epoch, frame=frame, stage=stage, cause=cause)
        self._outlets.to_coordinator.put(label)

    def _finish(self, frame: int, outputs: Feeds) -> None:
        began = self._frames.pop(frame, None)
        taken_ms = None if began is None else (time.monotonic() - began) * 1000
        for name, tensor in outputs.items():
            shape, data = as_transfer(self.specs[name], tensor)
            label = OutputLabel(
                what="output", epoch=self.epoch, frame=frame, name=name, shape=shape, ms=taken_ms
            )
            self._outlets.to_coordinator.put(label, data)


def _run(session: RuntimeSession, feeds: Feeds) -> list[Any]:
    feeds.pop(START, None)
    session.feed(feeds)
    session.run()
    return session.outputs()
