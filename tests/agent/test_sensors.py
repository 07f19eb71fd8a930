"""Temperature and throttling, from files and a program laid out as on real devices."""

import os

import pytest

from latpred.agent.measure.sensors import Sensors, read_zones
from latpred.device.runner import Health
from latpred.profiler.timing.cooling import health_warnings, is_hot


def test_the_zone_nearest_its_own_limit_counts(tmp_path):
    zones = {"0": (70000, "passive", 75000), "1": (72000, "critical", 73000), "2": (-273000, "", 0)}
    for number, values in zones.items():
        (zone := tmp_path / f"thermal_zone{number}").mkdir()
        for name, value in zip(
            ("temp", "trip_point_0_type", "trip_point_0_temp"), values, strict=True
        ):
            (zone / name).write_text(f"{value}\n")
    assert read_zones(tmp_path) == (70, 75)
    assert read_zones(tmp_path / "none") is None


@pytest.mark.parametrize(
    ("celsius", "flags", "waits", "warning"),
    [
        (50, "0x0", False, None),
        (50, "0xf0000", False, None),  # only since it booted
        (79, "0x0", True, "heat sink"),
        (61, "0x80008", True, "heat sink"),
        (50, "0x50005", False, "power supply"),
    ],
)
def test_a_pi_says_why_it_is_slow(tmp_path, monkeypatch, celsius, flags, waits, warning):
    (tmp_path / "vcgencmd").write_text(f'#!/bin/sh\necho "temp={celsius}.0\'C throttled={flags}"')
    (tmp_path / "vcgencmd").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    health = Health(**Sensors().health())
    assert (health.temperature_c, is_hot(health)) == (celsius, waits)
    assert [warning in text for text in health_warnings([health])] == ([True] if warning else [])
