"""What earlier releases stored must open, whole. Never change a sample: add a new one."""

import json

import pytest

import latpred
from latpred.device.target import Target
from latpred.predictors.library import open_profile
from latpred.profiler.fitting import fit_profile
from latpred.timing.store import Role, open_store
from tests.conftest import FROZEN


@pytest.mark.parametrize(
    ("method", "ms"), [("kernel", 4.38718), ("layer", 4.15696), ("flops", 3.07515)]
)
def test_a_format_1_profile_predicts_what_it_did(frozen_profile, method, ms):
    prediction = latpred.predict("zoo:mobilenet_v3_small", "local", method=method)
    assert prediction.latency_ms == pytest.approx(ms, rel=1e-5)


def test_format_1_measurements_can_be_refitted_without_the_device(frozen_profile):
    record = open_profile(Target("local")).record
    with open_store(frozen_profile, record.platform) as store:
        counts = {role: sum(tally.visits for tally in store.tallies(role)) for role in Role}
        refitted = fit_profile(record.target, record.platform, store, record.rules).record
    assert counts == {"probe": 3, "training": 9, "check": 86, "model": 0}
    assert (refitted.measurements, refitted.held_out) == (98, 3)


def test_a_plan_keeps_the_keys_and_meaning_of_format_1():
    frozen = json.loads((FROZEN / "plan-1.json").read_text())
    plan = latpred.partition("zoo:lenet", device="0.01gflops", server="10gflops", link="1mbps")
    today = json.loads(json.dumps(plan.to_dict()))
    assert today.keys() >= frozen.keys()
    for key in ("format", "model_sha256", "shapes", "units", "placement", "optimal", "energy_mj"):
        assert today[key] == frozen[key]
    assert today["latency_ms"] == pytest.approx(frozen["latency_ms"])
