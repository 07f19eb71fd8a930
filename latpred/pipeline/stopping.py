"""Ends a stream of frames on request, once the frames under way are done."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress

from latpred.pipeline.flow import Flow, Frame, Inputs

_POLL_S = 0.05


class _StoppedError(Exception):
    """It wakes a reader that waits for an input or a host that may never come."""


class Stopper:
    def __init__(
        self, flow: Flow, stop: threading.Event | None, grace_s: float, say: Callable[[str], None]
    ) -> None:
        """Once `stop` is set, the frames under way get `grace_s` to finish."""
        self._flow, self._grace_s, self._say = flow, grace_s, say
        self._stop = stop or threading.Event()

    @property
    def is_stopping(self) -> bool:
        return self._stop.is_set()

    def stream(self, inputs: Iterator[Inputs]) -> Generator[Frame, None, None]:
        """As `Flow.stream`, but a request to stop ends it as the end of the inputs would."""
        ended = threading.Event()
        threading.Thread(target=self._watch, args=[ended], daemon=True).start()
        try:
            with closing(self._flow.stream(self._taken(inputs))) as frames, suppress(_StoppedError):
                yield from frames
        finally:
            ended.set()

    def _taken(self, inputs: Iterator[Inputs]) -> Iterator[Inputs]:
        while not self.is_stopping and (given := next(inputs, None)) is not None:
            yield given

    def _watch(self, ended: threading.Event) -> None:
        while not self.is_stopping:
            if ended.wait(_POLL_S):
                return
        end = time.monotonic() + self._grace_s
        while not ended.wait(_POLL_S):
            left = self._flow.admitted - self._flow.state()["floor"]
            if not left or time.monotonic() > end:
                try:
                    if left:
                        self._say(
                            f"The run stops without {left} of its frames, which did not finish."
                        )
                finally:
                    self._flow.fail(_StoppedError())
                return
