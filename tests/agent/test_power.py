"""Power, from a folder laid out like sysfs. Nothing here has read a real counter."""

from dataclasses import replace

import pytest

from latpred.agent.measure import power
from latpred.agent.measure.power import PowerMeter
from latpred.agent.measure.stopwatch import Stopwatch
from latpred.profiler.fitting import fit_profile
from latpred.profiler.timing.store import Role, open_store
from latpred.profiles.library import choose_profile
from latpred.profiles.profile import summary_of
from latpred.profiles.profile_files import save_profile
from latpred.profiles.target import TargetQuery
from latpred.report.profile_tables import show_profile
from tests.simulated_device import SimulatedDevice


def write(root, folders):
    for folder, files in folders.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (root / folder / name).write_text(f"{value}\n")


def zone(name, microjoules):
    return {"name": name, "energy_uj": microjoules, "max_energy_range_uj": 100_000_000}


def milliwatts(root, monkeypatch, before, after):
    """Over two seconds, in which the files change."""
    write(root, before)
    meter = PowerMeter(root)
    with monkeypatch.context() as patch:
        patch.setattr(power.time, "perf_counter", iter([10.0, 12.0]).__next__)
        with meter.watching():
            write(root, after)
    return meter.latest_mw


def test_rapl_adds_packages_and_memory_once_and_survives_a_wrap(tmp_path, monkeypatch):
    zones = {
        "intel-rapl:0": ("package-0", 95_000_000, 15_000_000),
        "intel-rapl:0:0": ("core", 0, 12_000_000),
        "intel-rapl:0:1": ("dram", 0, 4_000_000),
        "intel-rapl-mmio:0": ("package-0", 0, 20_000_000),
    }
    states = [{f"powercap/{key}": zone(x[0], x[i]) for key, x in zones.items()} for i in (1, 2)]
    assert milliwatts(tmp_path, monkeypatch, *states) == 12_000
    for state, microjoules in zip(states, (0, 60_000_000), strict=True):
        state["powercap/intel-rapl:1"] = zone("psys", microjoules)
    assert milliwatts(tmp_path, monkeypatch, *states) == 30_000


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"power1_input": 1, "power2_input": 2}, {"power1_input": 4_500_000}, 4500),
        ({"energy1_input": 1_000_000}, {"energy1_input": 7_000_000}, 3000),
        ({"energy1_input": 9}, {"energy1_input": 1}, None),  # it has no known range
        ({"power1_input": 1}, {"power1_input": ""}, None),
        ({"name": "BAT0", "power1_input": 5}, {}, None),
        ({"temp1_input": 5}, {}, None),
    ],
)
def test_hwmon_gives_its_largest_rail_or_nothing(tmp_path, monkeypatch, before, after, expected):
    unreadable = {"powercap/intel-rapl:0": zone("package-0", "")}
    states = {"hwmon/hwmon0": before} | unreadable, {"hwmon/hwmon0": after}
    assert milliwatts(tmp_path, monkeypatch, *states) == expected


def test_the_meter_watches_the_runs(tmp_path):
    write(tmp_path, {"hwmon/hwmon0": {"power1_input": 1}})
    meter = PowerMeter(tmp_path)

    def run():
        write(tmp_path, {"hwmon/hwmon0": {"power1_input": 3_000_000}})

    Stopwatch(threads=0).time_calmly(run, 1, 0, 0, meter.watching)
    assert meter.latest_mw == 3000


def test_a_profile_keeps_and_shows_the_mean_power(frozen_profile, capsys):
    record = choose_profile(TargetQuery("local")).record
    with open_store(frozen_profile, record.platform) as store:
        fit = (record.target, record.platform, SimulatedDevice.setup, store, record.rules)
        assert fit_profile(*fit).record.conditions.power_mw is None
        name = next(tally.name for tally in store.tallies(Role.VALIDATION) if tally.visits)
        for power_mw in (0.0, 9000.0):
            visit = store.visits(Role.VALIDATION, name)[0]
            store.record(Role.VALIDATION, name, replace(visit, power_mw=power_mw))
        save_profile(fit_profile(*fit), frozen_profile)
    summary = summary_of(choose_profile(TargetQuery("local")), frozen_profile)
    assert summary.conditions["power_mw"] == 4500
    show_profile(summary)
    assert "drawing 4.5 W" in capsys.readouterr().out
