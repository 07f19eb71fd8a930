"""The check of the hosts' present speed, as a run starts."""

import json

import pytest

import latpred
from latpred.pipeline.workers import speed_check
from latpred.profiles.target import Target


def test_a_profile_that_looks_twice_as_fast_is_noticed_from_reference_networks_alone(
    memory_profile, tmp_path, monkeypatch
):
    """The first run's real times are replayed, so that no figure depends on a calm machine."""
    (cluster := tmp_path / "lab.toml").write_text('source = "a"\n[hosts.a]\ndevice = "local"')
    time_models, times_ms = speed_check.time_models, {}

    def record(pool, targets, models, seconds):
        assert not pool.remotes["a"].pieces  # the worker has none of the user's model yet
        times_ms.update(time_models(pool, targets, models, seconds)["a"])
        return {"a": times_ms}

    def run_with(timer, **options):
        monkeypatch.setattr(speed_check, "time_models", timer)
        return latpred.run("zoo:lenet", cluster, frames=2, **options)

    run_with(record)
    assert len(times_ms) > 3 and all(name.startswith("reference") for name in times_ms)
    halved = {name: ms / 2 for name, ms in times_ms.items()}
    stored = json.loads((path := Target("local").folder / "profile.json").read_text())
    for name, ms in halved.items():
        stored["slowdown"]["references"][name]["present_ms"]["mean"] = ms
    path.write_text(json.dumps(stored))

    slow, usual = run_with(lambda *_: {"a": times_ms}), run_with(lambda *_: {"a": halved})
    assert slow.to_dict()["slowdowns"] == {"a": pytest.approx(2)}
    assert usual.slowdowns == {"a": pytest.approx(1)}
    # An exact factor shows that the runs' own times, which differ, had no part in it.
    assert slow.predicted_latency_ms == pytest.approx(2 * usual.predicted_latency_ms)
    assert slow.predicted_throughput_per_s == pytest.approx(usual.predicted_throughput_per_s / 2)
    (said,) = set(slow.warnings) - set(usual.warnings)
    assert "'a' took 2.00 times" in said and "--refresh" in said
    assert not any("As the run began" in text for text in usual.warnings)
    assert run_with(lambda *_: pytest.fail("It checked."), check_speed=False).slowdowns == {}
