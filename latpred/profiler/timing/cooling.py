"""A device that throttles is a different device, so measuring waits for a hot one to cool."""

import time
from collections.abc import Callable, Iterable

from latpred.device.runner import Health, Runner
from latpred.profiler.timing.budget import Clock

COOLING = "Waiting for the device to cool"
_PAUSE_FROM_C, _RESUME_FROM_C = 2, 8  # below the device's limit
_POLL_S, _LONGEST_WAIT_S = 1.0, 60.0
_MOST_SHARE = 0.5  # of the time so far, or else a device that never cools gets no profile


def is_hot(health: Health, margin_c: float = _PAUSE_FROM_C) -> bool:
    """Waiting does nothing for a weak power supply."""
    if health.throttled and not health.undervoltage:
        return True
    celsius, limit = health.temperature_c, health.limit_c
    return celsius is not None and limit is not None and celsius >= limit - margin_c


def describe_heat(health: Health) -> str:
    facts = (
        health.temperature_c and f"{health.temperature_c:.0f} °C",
        health.throttled and "throttled",
    )
    return ", ".join(str(fact) for fact in facts if fact)


def health_warnings(readings: Iterable[Health]) -> list[str]:
    readings = list(readings)
    hot = [health for health in readings if is_hot(health)]
    warnings = []
    if hot:
        hottest = max(health.temperature_c or 0 for health in hot)
        warnings.append(
            f"The device was hot{f' ({hottest:.0f} °C)' if hottest else ''} or throttled in "
            f"{len(hot)} of {len(readings)} readings, so its times may be too long. "
            "Give it a heat sink or a fan."
        )
    if any(health.undervoltage for health in readings):
        warnings.append(
            "The device's voltage was low, which slows it. Use a stronger power supply."
        )
    return warnings


class Cooling:
    def __init__(
        self,
        runner: Runner,
        span_s: float,
        clock: Clock = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._runner, self._clock, self._sleep = runner, clock, sleep
        self._start, self._waited_s = clock(), 0.0
        self._advance_s = min(span_s / 4, _LONGEST_WAIT_S)

    def wait(self, health: Health, left_s: float, on_wait: Callable[[Health], None]) -> None:
        start = self._clock()
        allowed_s = max(self._advance_s, _MOST_SHARE * (start - self._start)) - self._waited_s
        end = start + min(allowed_s, _LONGEST_WAIT_S, left_s) - _POLL_S
        hot = is_hot(health)
        while hot and self._clock() <= end:
            on_wait(health)
            self._sleep(_POLL_S)
            health = self._runner.health()
            hot = is_hot(health, _RESUME_FROM_C)
        self._waited_s += self._clock() - start
