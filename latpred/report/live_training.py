"""Training on stderr: a line for each round, and on a terminal a bar for the one under way."""

import time
from pathlib import Path
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn

from latpred.report.terminal import console, megabytes, note
from latpred.training.history import Round

_REDRAW_S = 0.25


class LiveTraining:
    def __init__(self, shown: bool, epochs: int) -> None:
        """Prepare the display."""
        self._shown, self._epochs, screen = shown, epochs, console(stderr=True)
        columns = BarColumn(), TextColumn("{task.description}", markup=False)
        self._is_live = shown and screen.is_terminal
        self._bar = Progress(*columns, console=screen, auto_refresh=False, transient=True)
        self._task, self._drawn, self._predicted = self._bar.add_task("", total=1), 0.0, ""

    def show_start(self, cut: str | None, epoch_seconds: float | None, folder: Path) -> None:
        """Show that training begins."""
        self._predicted = f" (predicted {epoch_seconds:.3g} s)" if epoch_seconds else ""
        if self._shown:
            note(f"The cut is after {cut}. " * bool(cut) + f"Saving each round in {folder}")

    def show_progress(self, number: int, share: float) -> None:
        """Redraw the bar, on a terminal."""
        if self._is_live and time.monotonic() > self._drawn + _REDRAW_S:
            self._drawn, text = time.monotonic(), f"Round {number} of {self._epochs}"
            self._bar.start()
            self._bar.update(self._task, completed=max(share, 0), description=text, refresh=True)

    def show_round(self, done: Round) -> None:
        """Print a finished round's line."""
        self.__exit__()
        accuracy = "" if done.accuracy is None else f", accuracy {done.accuracy:.1%}"
        traffic = f", {megabytes(done.bytes_up)} MB up, {megabytes(done.bytes_down)} MB down"
        if self._shown:
            note(
                f"Round {done.number} of {self._epochs}: loss {done.loss:.3f}{accuracy}, "
                f"{done.seconds:.3g} s{self._predicted}{traffic * bool(done.bytes_up)}"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
