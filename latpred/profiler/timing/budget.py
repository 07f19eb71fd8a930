"""Wall-time budgets."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

Clock = Callable[[], float]


@dataclass(frozen=True)
class Deadline:
    end: float
    clock: Clock = time.monotonic
    sleep: Callable[[float], None] = time.sleep

    @property
    def left_s(self) -> float:
        return self.end - self.clock()

    def within(self, seconds: float) -> "Deadline":
        """The deadline that is `seconds` from now, or this one if it comes sooner."""
        return replace(self, end=min(self.end, self.clock() + seconds))
