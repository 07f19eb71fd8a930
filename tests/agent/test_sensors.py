"""Temperature and throttling, from files and a program laid out as on real devices."""

import io
import os

import pytest

from latpred.agent.measure.power import PowerMeter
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


def add_zone(root, name, celsius, *trips):
    """Each trip is its type, its temperature and the cooling devices that are bound to it."""
    zone = root / f"thermal_zone{len(list(root.glob('thermal_zone*')))}"
    zone.mkdir()
    files = {"type": name, "temp": celsius * 1000}
    for number, (kind, limit_c, *devices) in enumerate(trips):
        files |= {f"trip_point_{number}_type": kind, f"trip_point_{number}_temp": limit_c * 1000}
        for device in devices:
            (root / device).mkdir(exist_ok=True)
            (root / device / "type").write_text(f"{device}\n")
            link = zone / f"cdev{len(list(zone.glob('cdev*')))}"
            link.symlink_to(root / device)
            files[f"{link.name}_trip_point"] = number
    for file, value in files.items():
        (zone / file).write_text(f"{value}\n")
    return zone


def test_an_orin_is_hot_where_it_throttles_and_not_at_its_surface_alert(tmp_path):
    throttle = ("passive", 99, "cpufreq-cpu0", "cpu-throttle-alert")
    add_zone(tmp_path, "cpu-thermal", 84, throttle, ("passive", 70, "hot-surface-alert"))
    add_zone(tmp_path, "tj-thermal", 85, ("active", 74, "pwm-fan"), ("critical", 104))
    assert read_zones(tmp_path) == (85, 99)
    add_zone(tmp_path, "case", 65, ("passive", 70, "hot-surface-alert", "cpufreq-cpu0"))
    assert read_zones(tmp_path) == (65, 70)


def test_a_nanos_constant_sensor_is_not_heat(tmp_path):
    add_zone(tmp_path, "PMIC-Die", 100)
    add_zone(tmp_path, "CPU-therm", 34, ("passive", 97, "cpu-balanced"))
    assert read_zones(tmp_path) == (34, 97)


def test_sensors_that_are_powered_down_are_left_out(tmp_path, monkeypatch):
    """An empty pipe that does not block answers EAGAIN, as they do."""
    add_zone(tmp_path, "cpu-thermal", 50, ("passive", 99))
    asleep = add_zone(tmp_path, "cv0-thermal", 0) / "temp"
    asleep.unlink()
    os.mkfifo(asleep)
    (chip := tmp_path / "hwmon/hwmon0").mkdir(parents=True)
    (chip / "power1_input").symlink_to(asleep)
    (chip / "power2_input").write_text("5000000\n")

    def without_blocking(*arguments, **options):
        return open(*arguments, **options, opener=lambda x, how: os.open(x, how | os.O_NONBLOCK))

    with asleep.open("r+b", buffering=0), monkeypatch.context() as patch:
        patch.setattr(io, "open", without_blocking)
        assert read_zones(tmp_path) == (50, 99)
        meter = PowerMeter(tmp_path)
        with meter.watching():
            pass
    assert meter.latest_mw == 5000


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
