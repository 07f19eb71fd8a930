"""Wall-time budgets."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from latpred.errors import UsageError

Clock = Callable[[], float]

MAX_SECONDS = 7 * 24 * 3600
_PART = r"(\d+\.?\d*|\.\d+)\s*(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1}


def parse_duration(given: str | float, flag: str, least_s: float) -> float:
    """Seconds, from `90s`, `10m`, `1h30m` or a bare number of seconds."""
    text = str(given).strip().lower()
    text += "s" if re.fullmatch(r"[\d.]+", text) else ""
    if len(text) > 50 or not re.fullmatch(f"(?:{_PART})+", text):
        raise UsageError(f"{flag} cannot be '{given}'. Give a duration such as 30s, 10m or 1h.")
    seconds = sum(float(n) * _UNIT_SECONDS[unit[0]] for n, unit in re.findall(_PART, text))
    if seconds < least_s:
        raise UsageError(f"{flag} {given} is too short. Give at least {least_s:g}s.")
    if seconds > MAX_SECONDS:
        raise UsageError(f"{flag} {given} is too long. Give at most {MAX_SECONDS // 3600}h.")
    return seconds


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
