"""Progress on stderr: a live bar on a terminal, and a few plain lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TextColumn

from latpred.report.terminal import console, note

Report = Callable[[str, str], None]  # the phase, and a detail
_LINES_IN_A_LOG = 10


def _time_left(seconds: float) -> str:
    minutes, rest = divmod(max(round(seconds), 0), 60)
    return f"{minutes}:{rest:02} left"


@contextmanager
def timed_progress(total_s: float, shown: bool) -> Iterator[Report]:
    """Progress of a job that takes `total_s`. It draws only when told, so never while timing."""
    start, screen = time.monotonic(), console(stderr=True)
    live = shown and screen.is_terminal
    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=screen, auto_refresh=False, transient=True, disable=not live)
    task = bar.add_task("", total=total_s)
    interval_s = 0.25 if live else total_s / _LINES_IN_A_LOG
    last_phase, last_drawn = "", start

    def report(phase: str, detail: str) -> None:
        nonlocal last_phase, last_drawn
        now = time.monotonic()
        if not shown or (phase == last_phase and now - last_drawn < interval_s):
            return
        last_phase, last_drawn = phase, now
        text = ", ".join(filter(None, (phase, detail, _time_left(start + total_s - now))))
        if live:
            bar.update(task, completed=now - start, description=text, refresh=True)
        else:
            note(text)

    if live:
        bar.start()
    try:
        yield report
    finally:
        if live:
            bar.stop()
