"""The temperature of the device, and whether it has slowed down for heat or lack of power."""

from __future__ import annotations

import platform
import re
import shutil
import subprocess
import time
from pathlib import Path

from ..protocol.measuring import HealthReading
from .machine import text_of

_ZONES = Path("/sys/class/thermal")
_FRESH_S = 2.0
# A Raspberry Pi throttles from 80 °C. Desktop processors run hotter.
_USUAL_LIMIT_C = 80.0 if platform.machine().startswith(("arm", "aarch")) else 95.0
_STUCK_ZONE = "PMIC-Die"  # a Jetson Nano's always reads 100 °C
_SURFACE_ALERT = "hot-surface-alert"  # a Jetson Orin's warning not to touch it, which slows nothing
# The bits of `vcgencmd get_throttled` that describe the present moment.
_UNDERVOLTAGE, _SLOWED = 0b0001, 0b1110


def _millidegrees(path: Path) -> float | None:
    try:
        celsius = int(text_of(path)) / 1000
    except ValueError:
        return None
    return celsius if 0 < celsius < 150 else None  # an absent sensor reads as nonsense


def _throttling_c(zone: Path) -> float | None:
    """The zone's lowest trip point that slows the device."""
    actions: dict[str, set[str]] = {}
    for binding in zone.glob("cdev*_trip_point"):
        action = text_of(zone / binding.name.removesuffix("_trip_point") / "type")
        actions.setdefault(f"trip_point_{text_of(binding).strip()}", set()).add(action.strip())
    trips = [path.name.removesuffix("_type") for path in zone.glob("trip_point_*_type")]
    limits = [
        _millidegrees(zone / f"{trip}_temp") or 0
        for trip in trips
        if text_of(zone / f"{trip}_type").strip() == "passive"
        and actions.get(trip) != {_SURFACE_ALERT}
    ]
    return min((limit for limit in limits if limit >= 60), default=None)


def read_zones(zones: Path) -> tuple[float, float] | None:
    """The temperature and the limit of the zone that is nearest to its limit."""
    limits = {
        zone: _throttling_c(zone)
        for zone in zones.glob("thermal_zone*")
        if text_of(zone / "type").strip() != _STUCK_ZONE
    }
    # A zone that only drives a fan may get as hot as those that throttle.
    otherwise = max(_USUAL_LIMIT_C, min(filter(None, limits.values()), default=0))
    found = [
        (celsius, limit or otherwise)
        for zone, limit in limits.items()
        if (celsius := _millidegrees(zone / "temp")) is not None
    ]
    return max(found, key=lambda pair: pair[0] - pair[1], default=None)


def _ask_firmware(question: str, pattern: str) -> str | None:
    try:
        answer = subprocess.run(
            ["vcgencmd", question], stdin=subprocess.DEVNULL, capture_output=True, timeout=2
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(pattern, answer.stdout.decode(errors="replace"))
    return match[1] if match else None


class Sensors:
    def __init__(self) -> None:
        self._is_pi = shutil.which("vcgencmd") is not None
        self._read_at = 0.0
        self._health: HealthReading | None = None

    def health(self, fresh: bool = False) -> HealthReading:
        """The temperature and the throttling flags."""
        if fresh or self._health is None or time.monotonic() - self._read_at >= _FRESH_S:
            self._read_at, self._health = time.monotonic(), self._read()
        return self._health

    def _read(self) -> HealthReading:
        firmware_c = self._is_pi and _ask_firmware("measure_temp", r"temp=(\d+\.?\d*)")
        try:
            reading = (float(firmware_c), 80.0) if firmware_c else read_zones(_ZONES)
        except OSError:
            reading = None
        flags = int((self._is_pi and _ask_firmware("get_throttled", r"=0x([0-9a-f]+)")) or "0", 16)
        return {
            "temperature_c": reading[0] if reading else None,
            "limit_c": reading[1] if reading else None,
            "throttled": bool(flags & _SLOWED),
            "undervoltage": bool(flags & _UNDERVOLTAGE),
        }
