"""Turns a service manager's signals into a request to stop a run."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from latpred.agent.signals import handling
from latpred.errors import RunError

_OVERDUE_S = 60


@contextmanager
def stop_on_signals(is_endless: bool) -> Iterator[threading.Event]:
    """SIGTERM and SIGHUP set the event. So does the first Ctrl-C, if the run has no other end.

    A run with nothing to report, or one that is stuck, ends by the signal itself. systemd takes
    that as clean too.
    """
    stop, overdue = threading.Event(), threading.Event()
    received: list[signal.Signals] = []

    def insist() -> None:
        overdue.set()
        os.kill(os.getpid(), received[0])

    def handle(number: signal.Signals) -> None:
        if overdue.is_set() or (received and number == signal.SIGINT):
            _end_by(number)
        if not received:  # a terminal that closes sends SIGHUP twice
            received.append(number)
            stop.set()
            watchdog.start()

    watchdog = threading.Timer(_OVERDUE_S, insist)
    watchdog.daemon = True
    try:
        with handling(["SIGTERM", "SIGHUP", *["SIGINT"] * is_endless], handle):
            yield stop
    except RunError as error:
        if received and not error.frames_done:
            _end_by(received[0])
        raise
    finally:
        watchdog.cancel()


def _end_by(number: signal.Signals) -> None:
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
