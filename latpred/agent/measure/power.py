"""The power that the device draws while it computes, where Linux has a counter for it."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .machine import text_of

# These watch one part, or a battery that may be charging, and so say nothing of the processor.
_OTHER_PARTS = re.compile(r"BAT|.*battery|ucsi|amdgpu|radeon|nouveau|i915|xe$|nvme")


def _number(path: Path) -> int | None:
    text = text_of(path).strip()
    return int(text) if text.isdigit() else None


def _rapl_counters(powercap: Path) -> list[Path]:
    """`psys` is the whole platform. A package holds its cores, but not its memory."""
    # AMD's zones have this name too. The pattern leaves out intel-rapl-mmio, which repeats them.
    counters = [x for x in powercap.glob("intel-rapl:*/energy_uj") if _number(x) is not None]
    names = {counter: text_of(counter.with_name("name")).strip() for counter in counters}
    whole = [counter for counter in counters if names[counter] == "psys"]
    return whole or [x for x in counters if names[x].startswith(("package", "dram"))]


def _hwmon_inputs(hwmon: Path, pattern: str) -> list[Path]:
    chips = [x for x in hwmon.glob("hwmon*") if not _OTHER_PARTS.match(text_of(x / "name"))]
    return [path for chip in chips for path in chip.glob(pattern) if _number(path) is not None]


def _microjoules_since(before: int | None, counter: Path) -> int | None:
    after = _number(counter)
    if before is None or after is None:
        return None
    if after >= before:
        return after - before
    wraps_at = _number(counter.with_name("max_energy_range_uj"))
    return None if wraps_at is None else after + wraps_at - before


class PowerMeter:
    def __init__(self, classes: Path = Path("/sys/class")) -> None:
        """Find the machine's energy and power counters."""
        rapl, hwmon = _rapl_counters(classes / "powercap"), classes / "hwmon"
        self._counters = rapl or _hwmon_inputs(hwmon, "energy*_input")
        self._gauges = [] if self._counters else _hwmon_inputs(hwmon, "power*_input")
        # hwmon does not say which rails hold which others, but the largest is nearest the whole.
        self._are_disjoint = bool(rapl)
        self.latest_mw: float | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Sets `latest_mw` to the mean power over the block."""
        before = [_number(counter) for counter in self._counters]
        start = time.perf_counter()
        yield
        seconds = time.perf_counter() - start
        used = map(_microjoules_since, before, self._counters)
        readings = [x and x / seconds for x in used] + [_number(x) for x in self._gauges]
        microwatts = [reading for reading in readings if reading is not None]
        self.latest_mw = None
        if microwatts and len(microwatts) == len(readings):
            self.latest_mw = (sum(microwatts) if self._are_disjoint else max(microwatts)) / 1000
