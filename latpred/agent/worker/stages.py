"""The work on a frame: each stage, and each encoding or decoding, has a lane of its own.

At most a window of frames is under way. So where more are queued, the first were given up.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..protocol.pipeline import StageStats
from ..runtimes import Feeds

MOST_FRAMES_UNDER_WAY = 64
_QUICK_CPU_S, _QUICK_S = 0.0003, 0.002  # about what handing over to a thread and back costs
_SLOW_RUNS = 2  # one alone may have had cold caches


class Gathering:
    """Collects each frame's tensors until all are there."""

    def __init__(
        self, names: Sequence[str], window: int, when_whole: Callable[[int, Feeds], None]
    ) -> None:
        """Begin with no frames."""
        self.names, self._window, self._when_whole = names, window, when_whole
        self._frames: dict[int, Feeds] = {}

    def add(self, frame: int, name: str, tensor: Any) -> None:
        """Add one tensor of a frame."""
        found = self._frames.setdefault(frame, {})
        found[name] = tensor
        if len(found) == len(self.names):
            del self._frames[frame]
            self._when_whole(frame, {name: found[name] for name in self.names})
        elif len(self._frames) > self._window:
            del self._frames[min(self._frames)]

    def forget(self, before: int) -> None:
        """Drop what is left of frames that failed or were given up."""
        self._frames = {frame: x for frame, x in self._frames.items() if frame >= before}


class Activity:
    """For how long any lane of this host has been computing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running, self._since = 0, 0.0
        self.busy_s = 0.0  # up to the latest start or end, so that it goes with a count of frames

    def change(self, step: int) -> float:
        """Count a lane that starts (1) or ends (-1), and give the time."""
        with self._lock:
            now = time.monotonic()
            self.busy_s += now - self._since if self._running else 0
            self._running, self._since = self._running + step, now
        return now


class Lane:
    """Works on one frame after another in its thread, or at once while that is the cheaper.

    `put` and `report` run in the sockets' thread. The result may be an exception.
    """

    def __init__(
        self,
        work: Callable[[Any], Any],
        report: Callable[[int, Any], None],
        activity: Activity,
        window: int,
        soon: Callable[[Callable[[], None]], None],
    ) -> None:
        """Start the thread."""
        self._work, self._report, self._activity, self._soon = work, report, activity, soon
        self._queued: deque[tuple[int, Any]] = deque(maxlen=window)
        self._changed = threading.Condition()
        self._awaited: int | None = None  # the last frame that the thread was given, until reported
        self._totals = StageStats(frames=0, busy_s=0, cpu_s=0, running_s=0)
        self._began: float | None = None
        self._slow_runs = _SLOW_RUNS  # in a row
        self._is_stopped = False
        self.thread = threading.Thread(target=self._serve, daemon=True)
        self.thread.start()

    def put(self, frame: int, given: Any) -> None:
        """Take a frame."""
        if self._slow_runs < _SLOW_RUNS and self._awaited is None:
            self._report(frame, self._timed(given))
            return
        self._awaited = frame
        with self._changed:
            self._queued.append((frame, given))
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._queued.clear()
            self._changed.notify()

    def stats(self) -> StageStats:
        began = self._began
        return {**self._totals, "running_s": 0.0 if began is None else time.monotonic() - began}

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queued or self._is_stopped)
                if self._is_stopped:
                    return
                frame, given = self._queued.popleft()
            self._soon(partial(self._done, frame, self._timed(given)))
            del given  # it may be large, and the next far off

    def _done(self, frame: int, result: Any) -> None:
        if frame == self._awaited:
            self._awaited = None
        self._report(frame, result)

    def _timed(self, given: Any) -> Any:
        began = self._began = self._activity.change(1)
        cpu_before_s = time.thread_time()
        try:
            result = self._work(given)
        except Exception as error:  # each runtime has its own types of error
            result = error
        cpu_s, busy_s = time.thread_time() - cpu_before_s, self._activity.change(-1) - began
        self._totals = {  # replaced as a whole, for another thread reads it
            "frames": self._totals["frames"] + 1,
            "busy_s": self._totals["busy_s"] + busy_s,
            "cpu_s": self._totals["cpu_s"] + cpu_s,
            "running_s": 0,
        }
        is_quick = cpu_s < _QUICK_CPU_S and busy_s < _QUICK_S
        self._began, self._slow_runs = None, 0 if is_quick else self._slow_runs + 1
        return result
