import sqlite3
import zlib
from contextlib import closing

import pytest

from latpred.device.runner import ExecutedKernel, Visit
from latpred.errors import MeasurementError, ProfileError, UsageError
from latpred.loading.models import load_model
from latpred.profiler.timing.drift import follow_drift
from latpred.profiler.timing.protocol import TimingPlan, measure_models
from latpred.profiler.timing.store import FILE_NAME, Role, VisitCount, open_store
from latpred.profiles.platform import Platform
from latpred.quantities import parse_duration
from tests.simulated_device import SimulatedDevice, true_ms

PLATFORM = Platform("1.0", "cpu")
VISIT = Visit((1.5, 1.25), (ExecutedKernel(("a",), True, False, None, (0.5,)),), (0.04,))


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("10m", 600), ("90", 90), (90, 90), ("1H30M", 5400), (" 1.5 min ", 90), ("20 seconds", 20)],
)
def test_durations(text, seconds):
    assert parse_duration(text, "--budget", 5) == seconds


@pytest.mark.parametrize(
    "text", ["", "ten", "-5m", "10x", "nan", "inf", "500ms", "1s", "0", "999h"]
)
def test_a_bad_duration_names_its_flag(text):
    with pytest.raises(UsageError, match=r"--budget .*Give"):
        parse_duration(text, "--budget", 5)


def test_raw_samples_and_failures_are_kept(tmp_path):
    name = "'; DROP TABLE visits; --"
    with open_store(tmp_path, PLATFORM) as store:
        store.record(Role.MODEL, name, VISIT)
        store.record(Role.MODEL, name, "it crashed")
    with open_store(tmp_path, PLATFORM) as store:
        assert store.visits(Role.MODEL, name) == [VISIT]
        assert store.tallies(Role.MODEL) == [VisitCount(name, 1, 1)]
        assert store.tallies(Role.TRAINING) == []


def test_fresh_or_a_new_runtime_starts_a_series_and_keeps_the_old(tmp_path):
    def add_one(platform, fresh=False, finish=True):
        with open_store(tmp_path, platform, fresh) as store:
            store.record(Role.MODEL, "m", VISIT)
            if finish:
                store.mark_profiled()
            return len(store.visits(Role.MODEL, "m"))

    assert [add_one(PLATFORM), add_one(PLATFORM), add_one(Platform("2.0", "cpu"))] == [1, 2, 1]
    assert add_one(PLATFORM, fresh=True, finish=False) == 1
    assert add_one(PLATFORM, fresh=True) == 2  # the interrupted run is resumed
    assert add_one(PLATFORM, fresh=True) == 1
    assert sqlite3.connect(tmp_path / FILE_NAME).execute(
        "SELECT count(*) FROM visits"
    ).fetchone() == (6,)


def test_a_damaged_or_newer_store_is_refused_and_left_alone(tmp_path):
    path = tmp_path / FILE_NAME
    sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close()
    for message, content in (("Upgrade", path.read_bytes()), ("damaged", b"rubbish " * 99)):
        path.write_bytes(content)
        with pytest.raises(ProfileError, match=message), open_store(tmp_path, PLATFORM):
            pass
        assert path.read_bytes() == content


def test_latency_is_the_undisturbed_time_and_a_crash_stops_only_its_model(tmp_path):
    device = SimulatedDevice(busy_share=0.8, fault=lambda call: "crash" if call == 3 else None)
    models = [load_model(f"zoo:{name}") for name in ("lenet", "alexnet", "mobilenet_v2")]
    with open_store(tmp_path, PLATFORM) as store:
        first, failed, last = measure_models(
            device, store, models, TimingPlan(10), lambda _: 0, device.clock
        )
        assert len(store.visits(Role.MODEL, "zoo:lenet")) == 2 * first.rounds
    assert isinstance(failed, MeasurementError)
    assert device.now == pytest.approx(10, abs=0.6)
    assert last.latency_ms == true_ms(models[2].graph)
    assert last.median_ms == pytest.approx(1.4 * last.latency_ms)


@pytest.mark.parametrize("blob", [b"rubbish", zlib.compress(b"{}"), 7])
def test_a_damaged_row_is_reported_as_damage(tmp_path, blob):
    with open_store(tmp_path, PLATFORM) as store:
        store.record(Role.MODEL, "m", VISIT)
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as database, database:
        database.execute("UPDATE visits SET samples = ?", (blob,))
    with pytest.raises(ProfileError, match="damaged"), open_store(tmp_path, PLATFORM) as store:
        store.visits(Role.MODEL, "m")


def test_a_change_of_speed_is_followed_and_the_latest_counts_most():
    def histories(slow_from_s):
        return [
            [(t, ms * (1.2 if t >= slow_from_s else 1)) for t in range(0, 600, 2)]
            for ms in (1, 5, 30)
        ]

    steady, stepped = follow_drift(histories(999)), follow_drift(histories(300))
    assert (steady.expected, steady.spread) == (1, 1)
    assert (stepped.at(100), stepped.at(500)) == pytest.approx((1, 1.2))
    assert 1.15 < stepped.expected < 1.2
    assert stepped.spread == pytest.approx(stepped.expected)
