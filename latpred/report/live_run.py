"""A running pipeline on stderr: one line that is redrawn on a terminal, and a few in a log."""

import time
from collections.abc import Callable

from rich.live import Live
from rich.text import Text

from latpred.pipeline.coordinator import Event
from latpred.pipeline.reports import Status
from latpred.report.terminal import console, note, printable

_REDRAW_S, _LOG_S = 0.5, 5


class LiveRun:
    def __init__(self, shown: bool) -> None:
        """Prepare the display."""
        self._shown, self._screen = shown, console(stderr=True)
        self._live = Live(console=self._screen, auto_refresh=False, transient=True)
        self._drawn: tuple[float, int] | None = None

    def show_event(self, event: Event) -> None:
        """Print an event above the status line."""
        if self._shown and self._live.is_started:
            self._live.console.print(Text(printable(event.text), "yellow"))
        elif self._shown:
            note(event.text)

    def show_status(self, read: Callable[[], Status], total: int) -> None:
        """Redraw the status, if that is due."""
        now, is_terminal = time.monotonic(), self._screen.is_terminal
        self._drawn = drawn = self._drawn or (now, 1)
        if not self._shown or now < drawn[0] + (_REDRAW_S if is_terminal else _LOG_S):
            return
        status = read()
        self._drawn, rate = (now, status.frames), (status.frames - drawn[1]) / (now - drawn[0])
        loads = [f"stage {x.stage} on {x.host} {x.load:.0%}" for x in status.stages]
        loads += [f"{x.sender} -> {x.receiver} {x.load:.0%}" for x in status.links]
        text = f"{status.frames} of {total} frames, {rate:.3g} a second. Busy: {', '.join(loads)}"
        if is_terminal:
            self._live.start()
            self._live.update(Text(printable(text)), refresh=True)
        else:
            note(text)

    def close(self) -> None:
        self._live.stop()
