"""One host's share of one plan: its stages, and where each tensor goes next."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from ..protocol.pipeline import (
    EpochStats,
    FailedLabel,
    OutputLabel,
    StageSpec,
    TensorLabel,
    WorkOrder,
)
from ..runtimes import Feeds, RuntimeSession
from .stages import Activity, Gathering, StageThread
from .tensors import START, as_transfer, random_inputs
from .transfer import Outbox

RANDOM_FRAMES = 8  # they take turns, since making one takes longer than many a stage


class Outlets(Protocol):
    to_coordinator: Outbox

    def to_peer(self, host: str) -> Outbox:
        """The outbox to another worker."""

    def soon(self, job: Callable[[], None]) -> None:
        """Hand a job to the sockets' thread."""


class HostStages:
    def __init__(self, order: WorkOrder, sessions: list[RuntimeSession], outlets: Outlets) -> None:
        """Start a thread for each stage."""
        self.epoch, self.specs = int(order["epoch"]), order["specs"]
        self._routes, self._outlets = order["routes"], outlets
        self._activity = Activity()
        self._stages: dict[int, StageThread] = {}
        self._gatherings: list[Gathering] = []
        self._frames: dict[int, float] = {}  # when each began, on the source
        self._floor = 0
        for stage, session in zip(order["stages"], sessions):
            own = StageThread(session, self._activity, partial(self._from_thread, stage))
            self._stages[stage["number"]] = own
            self._gatherings.append(Gathering(stage["inputs"], partial(_without_start, own)))
        if order["outputs"]:
            self._gatherings.append(Gathering(order["outputs"], self._finish))
        self._readers = defaultdict(list)
        for gathering in self._gatherings:
            for name in gathering.names:
                self._readers[name].append(gathering)
        self._inputs = {name: self.specs[name] for name in order["inputs"]}
        self._given: dict[int, Feeds] = defaultdict(dict)
        self._random: dict[int, Feeds] = {}

    def stop(self) -> None:
        for stage in self._stages.values():
            stage.stop()

    def wait(self, seconds: float) -> None:
        """Wait for the stopped threads to end."""
        for stage in self._stages.values():
            stage.thread.join(seconds)

    def stats(self) -> EpochStats:
        stages = {str(number): stage.stats() for number, stage in self._stages.items()}
        return {"epoch": self.epoch, "stages": stages, "busy_s": self._activity.busy_s}

    def forget(self, before: int) -> None:
        """Drop what is left of frames that failed or were given up."""
        self._floor = before
        for gathering in self._gatherings:
            gathering.forget(before)
        for kept in (self._frames, self._given):
            for frame in [frame for frame in kept if frame < before]:
                del kept[frame]

    def give(self, frame: int, name: str, tensor: Any) -> None:
        """An input, which waits for its frame's start."""
        self._given[frame][name] = tensor

    def start(self, frame: int, seed: int | None) -> None:
        """Begin a frame on the source."""
        if seed is not None and (seed := seed % RANDOM_FRAMES) not in self._random:
            self._random[seed] = random_inputs(self._inputs, seed)
        inputs = self._given.pop(frame, {}) if seed is None else self._random[seed]
        self._frames[frame] = time.monotonic()
        self._pass_on(frame, {START: np.zeros(0, np.uint8), **inputs})

    def receive(self, frame: int, name: str, tensor: Any) -> None:
        """Pass a tensor to the stages that read it."""
        for gathering in self._readers.get(name, ()) if frame >= self._floor else ():
            gathering.add(frame, name, tensor)

    def _pass_on(self, frame: int, tensors: Feeds) -> None:
        for name, tensor in tensors.items():
            for host in self._routes.get(name, ()):
                shape, data = as_transfer(self.specs[name], tensor)
                label = TensorLabel(
                    what="tensor", epoch=self.epoch, frame=frame, name=name, shape=shape
                )
                self._outlets.to_peer(host).put(label, data)
        for name, tensor in tensors.items():
            self.receive(frame, name, tensor)

    def _from_thread(self, stage: StageSpec, frame: int, result: list[Any] | Exception) -> None:
        self._outlets.soon(partial(self._computed, stage, frame, result))

    def _computed(self, stage: StageSpec, frame: int, result: list[Any] | Exception) -> None:
        if isinstance(result, Exception):
            cause = str(result).strip()[:2000] or type(result).__name__
            label = FailedLabel(
                what="failed", epoch=self.epoch, frame=frame, stage=stage["number"], cause=cause
            )
            self._outlets.to_coordinator.put(label)
        else:
            self._pass_on(frame, dict(zip(stage["outputs"], result)))

    def _finish(self, frame: int, outputs: Feeds) -> None:
        began = self._frames.pop(frame, None)
        taken_ms = None if began is None else (time.monotonic() - began) * 1000
        for name, tensor in outputs.items():
            shape, data = as_transfer(self.specs[name], tensor)
            label = OutputLabel(
                what="output", epoch=self.epoch, frame=frame, name=name, shape=shape, ms=taken_ms
            )
            self._outlets.to_coordinator.put(label, data)


def _without_start(stage: StageThread, frame: int, feeds: Feeds) -> None:
    stage.put(frame, {name: tensor for name, tensor in feeds.items() if name != START})
