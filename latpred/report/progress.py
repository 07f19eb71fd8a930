"""Progress on stderr: a live bar on a terminal, and a few plain lines in a log."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import rich.progress

from latpred.profiler.progress import Progress, Report
from latpred.report.terminal import console, note, printable

_LINES_IN_A_LOG, _LEAST_LOG_INTERVAL_S = 10, 60


class TerminalProgress(Progress):
    def note(self, text: str) -> None:
        note(text)

    def timed(self, total_s: float) -> AbstractContextManager[Report]:
        return _timed_progress(total_s)


def _time_left(seconds: float) -> str:
    minutes, rest = divmod(max(round(seconds), 0), 60)
    return f"{minutes}:{rest:02} left"


@contextmanager
def _timed_progress(total_s: float) -> Iterator[Report]:
    """Progress of a job that takes `total_s`. It draws only when told, so never while timing."""
    start, screen = time.monotonic(), console(stderr=True)
    live = screen.is_terminal
    columns = (
        rich.progress.BarColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
    )
    bar = rich.progress.Progress(
        *columns, console=screen, auto_refresh=False, transient=True, disable=not live
    )
    task = bar.add_task("", total=total_s)
    interval_s = 0.25 if live else max(total_s / _LINES_IN_A_LOG, _LEAST_LOG_INTERVAL_S)
    last_phase, last_drawn = "", start

    def report(phase: str, detail: str) -> None:
        nonlocal last_phase, last_drawn
        now = time.monotonic()
        if phase == last_phase and now - last_drawn < interval_s:
            return
        last_phase, last_drawn = phase, now
        text = ", ".join(filter(None, (phase, detail, _time_left(start + total_s - now))))
        if live:
            bar.update(task, completed=now - start, description=printable(text), refresh=True)
        else:
            note(text)

    if live:
        bar.start()
    try:
        yield report
    finally:
        if live:
            bar.stop()
