"""The server's thread for each client, and the watchdog for clients that fail or fall silent."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from latpred.errors import ConnectionLostError, TrainingError
from latpred.training.running.channel import HEARTBEAT, Channel
from latpred.training.running.client import FAILED

Result = TypeVar("Result")
_TICK_S = 0.25
_PARTING_S = 3  # Gloo never wakes a send that was under way when its peer died


class Watchdog:
    def __init__(self, channels: Sequence[Channel], names: Sequence[str], timeout_s: float) -> None:
        """Start following each client's heartbeat."""
        self._channels, self._timeout_s = channels, timeout_s
        self._names = dict(zip(channels, names, strict=True))
        self.samples_done = dict.fromkeys(channels, 0)
        self._errors: list[BaseException] = []
        self._changed = threading.Event()
        self._threads = [self._start(self._follow_heartbeat, channel) for channel in channels]

    def each(
        self,
        job: Callable[[Channel], Result],
        channels: Sequence[Channel] | None = None,
        tick: Callable[[], None] = lambda: None,
    ) -> list[Result]:
        """Run a job for each client at once. The first failure of any client is raised."""
        channels, results = (
            self._channels if channels is None else channels,
            dict[Channel, Result](),
        )
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        self._threads += [
            self._start(lambda x: results.update({x: job(x)}), channel) for channel in channels
        ]
        while len(results) < len(channels):
            began = time.monotonic()
            self._changed.wait(_TICK_S)
            self._changed.clear()
            self._check(time.monotonic() - began)
            tick()
        return [results[channel] for channel in channels]

    def close(self, is_finished: bool) -> None:
        """Disconnect from the clients."""
        for thread in self._threads if is_finished else ():
            thread.join(self._timeout_s)
        for channel in self._channels:
            channel.disconnect()
        end = time.monotonic() + _PARTING_S
        for thread in self._threads:
            thread.join(max(end - time.monotonic(), 0))

    def _check(self, waited_s: float) -> None:
        if self._errors:
            raise self._errors[0]
        for channel in self.samples_done:
            if channel.silence_s(waited_s) > self._timeout_s:
                raise TrainingError(
                    f"{self._names[channel]} gave no sign of life for {self._timeout_s:g} s."
                )

    def _start(self, job: Callable[[Channel], Any], channel: Channel) -> threading.Thread:
        def guarded() -> None:
            try:
                job(channel)
            except ConnectionLostError as error:
                time.sleep(_TICK_S)  # its last words may be on their way through the other thread
                self._errors.append(TrainingError(f"{self._names[channel]} is gone: {error}."))
            except BaseException as error:
                self._errors.append(error)
            self._changed.set()

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _follow_heartbeat(self, channel: Channel) -> None:
        while (count := int(channel.receive_number(HEARTBEAT))) >= 0:
            self.samples_done[channel] = count
        if count == FAILED:
            raise TrainingError(
                f"{self._names[channel]} failed: {channel.receive_json(HEARTBEAT)['cause']}"
            )
