"""Best, mean and 90th percentile, on the simulated device under a recording of a busy host."""

import json
import shutil
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import latpred
from latpred.errors import MeasurementError
from latpred.loading.models import load_model
from latpred.profiler import measuring
from latpred.profiler.fitting import fit_profile
from latpred.profiler.profiling import make_profile
from latpred.profiler.slowdown.recording import MinimumBias
from latpred.profiler.slowdown.refreshing import profile_to_refresh, refresh
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import open_store
from latpred.profiles.predicting import predict_graph
from latpred.profiles.target import Target
from tests.busy_device import BusyDevice
from tests.command import json_from
from tests.command import latpred as run
from tests.conftest import FROZEN
from tests.simulated_device import NEIGHBOUR_COST, true_ms

TARGET = Target("local")
MODELS = ["zoo:mobilenet_v3_small", "zoo:mobilenet_v2", "zoo:resnet18", "zoo:resnet50"]
MODEL = MODELS[1]


def store_of(device):
    return open_store(TARGET.folder, device.platform, clock=device.clock)


def refreshed(device):
    with store_of(device) as store:
        deadline = Deadline(device.now + 30, device.clock, device.sleep)
        refresh(profile_to_refresh(TARGET), device, store, deadline, lambda *_: None)
    assert -1 < deadline.left_s - 1 < 1


@pytest.fixture(scope="module")
def busy_home(shared, tmp_path_factory):
    folder, device = tmp_path_factory.mktemp("busy"), BusyDevice(shared / "data/busy_host.csv.xz")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LATPRED_HOME", str(folder))
        patch.setattr("latpred.profiler.collection._SUPPLEMENT_SHARE", 0)
        with store_of(device) as store:
            make_profile(TARGET, device, store, Deadline(180, device.clock, device.sleep))
    return folder


@pytest.fixture
def device(shared, busy_home, home, monkeypatch):
    """Just after it was profiled while busy. `measure` and `evaluate` run on it too."""
    shutil.copytree(busy_home, home)
    made = BusyDevice(shared / "data/busy_host.csv.xz")
    made.now = 180
    monkeypatch.setattr(measuring, "waiting_for", lambda *_: nullcontext(made))
    monkeypatch.setattr(measuring, "time", SimpleNamespace(monotonic=made.clock))
    return made


def plain_loop(device, name, seconds=30):
    ms = true_ms(load_model(name).graph)
    return device.run_ms([ms] * round(seconds * 1000 / ms / 1.5))


def test_all_three_statistics_survive_a_busy_profile(device):
    for name in MODELS:
        device.now = 30  # the host grows busier after the profile
        predicted, runs = latpred.predict(name, "local"), plain_loop(device, name, 150)
        truth = {
            "best": true_ms(load_model(name).graph),
            "mean": runs.mean(),
            "p90": np.quantile(runs, 0.9),
        }
        assert truth["mean"] > 1.4 * truth["best"]
        assert predicted.statistics_ms == pytest.approx(truth, rel=0.08)
        for statistic, (low, high) in predicted.intervals_ms.items():
            assert low < truth[statistic] < high
        assert sum("was busy" in text for text in predicted.warnings) == 1


def test_the_interval_of_the_best_holds_the_fastest_run_of_a_short_loop(device):
    predicted = latpred.predict(MODEL, "local")
    low, high = predicted.interval_ms
    fastest = np.array([plain_loop(device, MODEL, 5).min() for _ in range(40)])
    assert fastest.max() > 1.15 * true_ms(load_model(MODEL).graph)
    assert np.mean((low < fastest) & (fastest < high)) >= 0.85 and high < predicted.mean_ms


def test_the_intervals_of_a_busy_profile_hold_when_the_host_calms_down(device):
    calm_ms = 1.1 * true_ms(load_model(MODEL).graph)
    intervals = latpred.predict(MODEL, "local").intervals_ms
    assert intervals["mean"][0] < calm_ms and intervals["p90"][0] < calm_ms


def test_no_interval_reaches_below_that_of_the_best_time(device):
    profile = profile_to_refresh(TARGET)
    # Long pauses stretch the tail of the short reference networks, and not that of a longer model.
    paused = {
        name: replace(x, present_ms=x.present_ms | {"p90": 3 * x.present_ms["p90"]})
        for name, x in profile.record.slowdown.references.items()
    }
    slowdown = replace(profile.record.slowdown, references=paused)
    profile = replace(profile, record=replace(profile.record, slowdown=slowdown))
    intervals = predict_graph(load_model(MODEL), profile, "kernel").intervals_ms
    assert min(low for low, _ in intervals.values()) == intervals["best"][0]


def test_the_least_times_alone_would_make_long_networks_too_slow(device, monkeypatch):
    record, model = profile_to_refresh(TARGET).record, load_model("zoo:resnet50")
    monkeypatch.setattr(MinimumBias, "factor", lambda *_: 1.0)
    with store_of(device) as store:
        naive = fit_profile(TARGET, record.platform, device.setup, store, record.rules)
    assert (
        predict_graph(model, naive, "kernel").best_ms
        > 1.04 * latpred.predict(model.graph, "local").best_ms
    )


@pytest.mark.parametrize("method", ["kernel", "layer", "lookup"])
@pytest.mark.parametrize("statistic", ["best", "mean", "p90"])
def test_the_statistic_decides_the_total_its_interval_and_the_kernels(device, method, statistic):
    usual = latpred.predict(MODEL, "local", method=method)
    chosen = latpred.predict(MODEL, "local", method=method, statistic=statistic.upper())
    assert (usual.statistic, chosen.statistic) == ("best", statistic)
    assert chosen.latency_ms == usual.statistics_ms[statistic]
    assert chosen.interval_ms == usual.intervals_ms[statistic]
    assert sum(kernel.latency_ms for kernel in chosen.kernels) == pytest.approx(chosen.latency_ms)


def test_a_refresh_follows_a_host_that_calms_down_and_keeps_the_kernels(device, tmp_path):
    (known := tmp_path / "known.csv").write_text(f"model,latency_ms\n{MODEL},20")
    latpred.calibrate([], "local", csv=known)
    predictors = (TARGET.folder / "predictors.npz").read_bytes()
    busy, truth = (
        latpred.predict(MODEL, "local", calibrated=False),
        true_ms(load_model(MODEL).graph),
    )
    device.is_busy, device.clock_factor = False, 1.1
    refreshed(device)

    calm = latpred.predict(MODEL, "local", calibrated=False)
    assert calm.statistics_ms == pytest.approx(
        dict.fromkeys(calm.statistics_ms, 1.1 * truth), rel=0.04
    )
    assert calm.refreshed_at > busy.refreshed_at and not any("busy" in x for x in calm.warnings)
    # The busy spell was seen, so it may come back.
    assert any("is unsteady" in text for text in calm.warnings)
    assert calm.intervals_ms["mean"][1] > busy.mean_ms > calm.intervals_ms["best"][1]
    assert (TARGET.folder / "predictors.npz").read_bytes() == predictors
    assert "calibrated" in latpred.predict(MODEL, "local").profile


def test_a_further_profile_after_the_clock_changed_gives_the_present_speed(device):
    device.is_busy, device.clock_factor = False, 1.3
    with store_of(device) as store:
        make_profile(TARGET, device, store, Deadline(device.now + 30, device.clock, device.sleep))
    truth = 1.3 * true_ms(load_model(MODEL).graph)
    assert latpred.predict(MODEL, "local").best_ms == pytest.approx(truth, rel=0.05)


def test_evaluate_tells_a_changed_machine_from_a_bad_profile(device):
    device.clock_factor = 1.25
    changed = latpred.evaluate(MODELS, "local", statistic="mean", duration="60s")
    assert changed.drift_percent == pytest.approx(25, abs=7) and changed.mape > 15
    assert changed.mape_without_drift < 5 and "--refresh" in changed.warnings[0]
    assert list(changed.statistics) == ["best", "mean", "p90"]

    device.clock_factor = 1.0
    device._alone_ms = lambda graph: true_ms(graph) * (1 if "reference" in graph.name else 1.5)
    wrong = latpred.evaluate(MODELS, "local", statistic="mean", duration="60s")
    assert abs(wrong.drift_percent) < 6 and wrong.mape_without_drift > 25


def test_one_network_that_is_bound_by_memory_does_not_set_the_speed_of_all(device):
    device.is_busy = False
    refreshed(device)
    before = latpred.predict(MODEL, "local").best_ms
    device._alone_ms = lambda graph: true_ms(graph) * (1.7 if "large weights" in graph.name else 1)
    assert abs(latpred.evaluate(MODELS[:1], "local", duration="20s").drift_percent) < 1
    refreshed(device)
    assert latpred.predict(MODEL, "local").best_ms == pytest.approx(before, rel=0.02)


def test_measure_gives_what_a_plain_loop_does_and_says_that_the_device_is_busy(device):
    measured, runs = latpred.measure(MODEL, "local", duration="30s"), plain_loop(device, MODEL)
    loop = {"best": runs.min(), "mean": runs.mean(), "p90": np.quantile(runs, 0.9)}
    assert measured.statistics_ms == pytest.approx(loop, rel=0.06)
    for statistic, (low, high) in measured.intervals_ms.items():
        assert 0.9 * high < measured.statistics_ms[statistic] < 1.1 * low and low < high
    assert measured.latency_ms == measured.best_ms and "busy" in measured.warnings[0]


def test_busy_neighbours_and_an_idle_device_need_no_model_of_load(device):
    usual = latpred.predict(MODEL, "local")
    assert latpred.predict(MODEL, "local", load=0).latency_ms == usual.mean_ms
    for share in (0.5, 1):
        beside = latpred.predict(MODEL, "local", load=f"neighbours={share}")
        assert beside.latency_ms / usual.mean_ms == pytest.approx(
            1 + share * (NEIGHBOUR_COST - 1), rel=0.05
        )
    with pytest.raises(latpred.ProfileError, match="--under-load"):
        latpred.predict(MODEL, "local", load=1)


def test_a_load_adds_to_the_present_slowdown(device):
    shutil.copy(FROZEN / "load-1.json", TARGET.folder / "load.json")
    loaded = latpred.predict(MODEL, "local", load=1, statistic="p90")
    assert 1.8 < loaded.mean_ms / latpred.predict(MODEL, "local").mean_ms < 2.6
    assert (loaded.statistic, loaded.p90_ms) == ("mean", None)
    assert "no 90th percentile under load" in loaded.warnings[-1]


def test_the_terminal_and_the_files_show_the_mean_beside_the_best(device, tmp_path):
    table, page = tmp_path / "times.csv", tmp_path / "times.html"
    result = run("predict", MODEL, "--device", "local", "--csv", table, "--report", page)
    first, _, others = result.stdout.splitlines()[:3]
    assert first.endswith("at best") and others.startswith("Mean ") and "days ago" in others
    assert result.stderr.count("was busy") == 1
    data = json_from("predict", MODEL, "--device", "local", "--statistic", "mean")
    assert data["latency_ms"] == data["mean_ms"] and str(data["mean_ms"]) in table.read_text()
    assert "90th percentile" in page.read_text()


def test_a_format_1_profile_knows_only_the_best_until_it_is_refreshed(frozen_profile, shared):
    old = latpred.predict(MODEL, "local", statistic="mean")
    assert (old.statistic, old.mean_ms, old.p90_ms, old.refresh_age_s) == ("best", None, None, None)
    assert "--refresh" in old.warnings[-1]
    device = BusyDevice(shared / "data/busy_host.csv.xz")
    device.clock_factor = 1.3
    refreshed(device)
    busy = latpred.predict(MODEL, "local")
    assert busy.latency_ms == old.latency_ms and busy.mean_ms > 1.4 * busy.best_ms
    # The first refresh's speed was not the profile's, so a faster one must not shorten the times.
    device.is_busy, device.clock_factor = False, 1.0
    refreshed(device)
    calm = latpred.predict(MODEL, "local")
    assert calm.latency_ms == old.latency_ms == pytest.approx(calm.mean_ms)


def test_a_reference_network_that_failed_in_one_refresh_is_back_in_the_next(device):
    def fails_on_attention(model, *rest):
        if "attention" in model.name:
            raise MeasurementError("the runtime crashed")
        return BusyDevice.time_loop(device, model, *rest)

    before = profile_to_refresh(TARGET).record.slowdown.references
    device.time_loop = fails_on_attention
    refreshed(device)
    assert latpred.predict(MODEL, "local").mean_ms > 1.4 * true_ms(load_model(MODEL).graph)
    del device.time_loop
    refreshed(device)
    after = profile_to_refresh(TARGET).record.slowdown.references
    assert all(
        x.present_ms and x.profiled_ms == before[name].profiled_ms for name, x in after.items()
    )
    assert len(after) == 7


def test_a_refresh_refuses_another_platform_and_leaves_the_profile(device):
    before = (TARGET.folder / "profile.json").read_bytes()
    device.platform = replace(device.platform, runtime_version="2")
    with pytest.raises(latpred.ProfileError, match="now has runtime version 2"):
        refreshed(device)
    assert (TARGET.folder / "profile.json").read_bytes() == before


@pytest.mark.parametrize(
    "change",
    [{"best": 0}, {"mean": {}}, {"references": {}}, {"tails": [1]}, {"measured_at": "soon"}],
)
def test_a_damaged_slowdown_is_refused(device, change):
    path = TARGET.folder / "profile.json"
    data = json.loads(path.read_text())
    path.write_text(json.dumps(data | {"slowdown": data["slowdown"] | change}))
    with pytest.raises(latpred.ProfileError, match=r"damaged \(.*'slowdown"):
        latpred.predict(MODEL, "local")
