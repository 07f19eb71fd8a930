"""Stages, each computing in a thread of its own."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..protocol.pipeline import RefusalError, StageStats
from ..runtimes import Feeds, RuntimeSession

MOST_FRAMES_UNDER_WAY = 64


class Gathering:
    """Collects each frame's tensors until all are there."""

    def __init__(self, names: Sequence[str], when_whole: Callable[[int, Feeds], None]) -> None:
        """Begin with no frames."""
        self.names, self._when_whole = names, when_whole
        self._frames: dict[int, Feeds] = {}

    def add(self, frame: int, name: str, tensor: Any) -> None:
        """Add one tensor of a frame."""
        if frame not in self._frames and len(self._frames) > 2 * MOST_FRAMES_UNDER_WAY:
            raise RefusalError("too many frames are under way")
        found = self._frames.setdefault(frame, {})
        found[name] = tensor
        if len(found) == len(self.names):
            del self._frames[frame]
            self._when_whole(frame, {name: found[name] for name in self.names})

    def forget(self, before: int) -> None:
        """Drop what is left of frames that failed or were given up."""
        self._frames = {frame: x for frame, x in self._frames.items() if frame >= before}


class Activity:
    """For how long any stage of this host has been computing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running, self._since, self._busy_s = 0, 0.0, 0.0

    @contextmanager
    def computing(self) -> Iterator[None]:
        self._change(1)
        try:
            yield
        finally:
            self._change(-1)

    @property
    def busy_s(self) -> float:
        """Up to the latest start or end of a frame, so that it goes with a count of frames."""
        return self._busy_s

    def _change(self, step: int) -> None:
        with self._lock:
            now = time.monotonic()
            self._busy_s += now - self._since if self._running else 0
            self._running, self._since = self._running + step, now


class StageThread:
    def __init__(
        self,
        session: RuntimeSession,
        activity: Activity,
        report: Callable[[int, list[Any] | Exception], None],
    ) -> None:
        """Start the thread."""
        self._session, self._activity, self._report = session, activity, report
        self._frames: queue.Queue[tuple[int, Feeds] | None] = queue.Queue()
        self._totals = StageStats(frames=0, busy_s=0, cpu_s=0, running_s=0)
        self._began: float | None = None
        self._is_stopped = False
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def put(self, frame: int, feeds: Feeds) -> None:
        """Queue a frame."""
        if self._frames.qsize() > 2 * MOST_FRAMES_UNDER_WAY:
            raise RefusalError("too many frames are under way")
        self._frames.put((frame, feeds))

    def stop(self) -> None:
        self._is_stopped = True
        self._frames.put(None)

    def stats(self) -> StageStats:
        began = self._began
        return {**self._totals, "running_s": 0.0 if began is None else time.monotonic() - began}

    def _work(self) -> None:
        while (job := self._frames.get()) is not None and not self._is_stopped:
            self._began, cpu_s = time.monotonic(), time.thread_time()
            result: list[Any] | Exception
            with self._activity.computing():
                try:
                    self._session.feed(job[1])
                    self._session.run()
                    result = self._session.outputs()
                except Exception as error:  # each runtime has its own types of error
                    result = error
            self._totals = StageStats(  # replaced as a whole, for another thread reads it
                frames=self._totals["frames"] + 1,
                busy_s=self._totals["busy_s"] + time.monotonic() - self._began,
                cpu_s=self._totals["cpu_s"] + time.thread_time() - cpu_s,
                running_s=0,
            )
            self._began = None
            self._report(job[0], result)
