"""Keeps trying to reach lost hosts, in the background and with back-off."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from latpred.errors import DeviceError
from latpred.pipeline.workers.remote import Remote
from latpred.pipeline.workers.worker_pool import WorkerPool

_FIRST_RETRY_S, _LONGEST_RETRY_S = 1.0, 30.0
_HOLD_DOWN_S = (1, 10, 60, 300, 900)  # after a host's first loss, its second, and so on
_FORGIVEN_S = 900
_CLOSING_S = 5


def retry_s(failures: int) -> float:
    """The pause after so many failures in a row."""
    return min(_FIRST_RETRY_S * 2.0 ** min(failures - 1, 16), _LONGEST_RETRY_S) if failures else 0


@dataclass
class HoldDown:
    """A host that keeps failing stays out for longer each time, so that the plan does not flap."""

    _losses: int = 0
    back_at: float | None = None

    def after_loss_s(self, now: float) -> float:
        """Count a loss, and say how long the host stays out."""
        if self.back_at is not None and now > self.back_at + _FORGIVEN_S:
            self._losses = 0
        self._losses, self.back_at = min(self._losses + 1, len(_HOLD_DOWN_S)), None
        return _HOLD_DOWN_S[self._losses - 1]


@dataclass
class _Absence:
    due_at: float
    thread: threading.Thread | None = None
    failures: int = 0
    outcomes: list[Remote | Exception] = field(default_factory=list)
    cause: str = ""


class Rejoiner:
    """Its methods are for one thread, and only `close` waits. Each attempt has its own thread."""

    def __init__(self, pool: WorkerPool, on_failure: Callable[[str], None]) -> None:
        """`on_failure` hears why a host is still away, whenever the cause is a new one."""
        self._pool, self._on_failure = pool, on_failure
        self._absences: dict[str, _Absence] = {}
        self._hold_downs: dict[str, HoldDown] = {}

    def seek(self, host: str, cause: str = "") -> None:
        """Begin to look for a host that was dismissed."""
        now, hold_down = time.monotonic(), self._hold_downs.setdefault(host, HoldDown())
        self._absences[host] = _Absence(now + hold_down.after_loss_s(now), cause=cause)

    def hurry(self, within_s: float) -> None:
        """No frame moves until a host is back, so holding one down gains nothing."""
        for absence in self._absences.values():
            absence.due_at = min(absence.due_at, time.monotonic() + within_s)

    def poll(self) -> list[str]:
        """Begin the attempts that are due, and give the hosts that have joined the pool again."""
        now, back = time.monotonic(), []
        for host, absence in list(self._absences.items()):
            if absence.thread is None and now >= absence.due_at:
                arguments = host, absence.outcomes
                absence.thread = threading.Thread(target=self._try, args=arguments, daemon=True)
                absence.thread.start()
            if not absence.outcomes:
                continue
            if isinstance(outcome := absence.outcomes.pop(), Remote):
                del self._absences[host]
                self._hold_downs[host].back_at = now
                self._pool.admit(outcome)
                back.append(host)
                continue
            absence.thread, absence.failures = None, absence.failures + 1
            absence.due_at = now + retry_s(absence.failures)
            if not isinstance(outcome, DeviceError | OSError):
                raise outcome
            if str(outcome) != absence.cause and not self._pool.is_closing:
                absence.cause = str(outcome)
                self._on_failure(absence.cause)
        return back

    def close(self) -> None:
        """An attempt that takes longer sees that the pool is closed, and ends its own worker."""
        end = time.monotonic() + _CLOSING_S
        for absence in self._absences.values():
            if absence.thread:
                absence.thread.join(max(end - time.monotonic(), 0))
            for outcome in absence.outcomes:
                if isinstance(outcome, Remote):
                    self._pool.soon(outcome.disconnect)

    def _try(self, host: str, outcomes: list[Remote | Exception]) -> None:
        try:
            outcomes.append(self._pool.reach(host, may_ask=False))
        except Exception as error:  # `poll` deals with it
            outcomes.append(error)
