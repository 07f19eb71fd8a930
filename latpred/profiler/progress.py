"""How a long job tells its caller what it is doing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

Report = Callable[[str, str], None]  # the phase, and a detail


class Progress:
    """This one shows nothing."""

    def note(self, text: str) -> None:
        """One line, such as why the job is waiting."""

    def timed(self, total_s: float) -> AbstractContextManager[Report]:
        """For a job that takes `total_s`."""
        return nullcontext(lambda phase, detail: None)
