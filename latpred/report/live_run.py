"""A running pipeline on stderr: one line that is redrawn on a terminal, and a few in a log."""

import time
from collections.abc import Callable
from contextlib import suppress

from rich.live import Live
from rich.text import Text

from latpred.pipeline.coordinator import Event
from latpred.pipeline.reports import Status
from latpred.report.terminal import console, note, printable

_REDRAW_S, _LOG_S, _SERVICE_LOG_S = 0.5, 5, 60


class LiveRun:
    def __init__(self, shown: bool, is_endless: bool = False) -> None:
        """Prepare the display."""
        self._log_s = _SERVICE_LOG_S if is_endless else _LOG_S
        self._shown, self._screen = shown, console(stderr=True)
        self._live = Live(
            console=self._screen, auto_refresh=False, transient=True, redirect_stdout=False
        )
        self._drawn: tuple[float, int] | None = None

    def show_event(self, event: Event) -> None:
        """Print an event above the status line."""
        with suppress(OSError):  # after SIGHUP, the terminal may be gone
            if self._shown and self._live.is_started:
                self._live.console.print(Text(printable(event.text), "yellow"))
            elif self._shown:
                note(event.text)

    def log(self, text: str) -> None:
        """A line for a log. A terminal has the status line instead."""
        if self._shown and not self._screen.is_terminal:
            with suppress(OSError):
                note(text)

    def show_status(self, read: Callable[[], Status], total: int | None) -> None:
        """Redraw the status, if that is due."""
        now, is_terminal = time.monotonic(), self._screen.is_terminal
        self._drawn = drawn = self._drawn or (now, 1)
        if not self._shown or now < drawn[0] + (_REDRAW_S if is_terminal else self._log_s):
            return
        status = read()
        self._drawn, rate = (now, status.frames), (status.frames - drawn[1]) / (now - drawn[0])
        loads = [f"stage {x.stage} on {x.host} {x.load:.0%}" for x in status.stages]
        loads += [f"{x.sender} -> {x.receiver} {x.load:.0%}" for x in status.links]
        done = f"{status.frames} of {total}" if total else status.frames
        text = f"{done} frames, {rate:.3g} a second. Busy: {', '.join(loads)}"
        if is_terminal:
            with suppress(OSError):
                self._live.start()
                self._live.update(Text(printable(text)), refresh=True)
        self.log(text)

    def close(self) -> None:
        with suppress(OSError):
            self._live.stop()
