"""A profile's times for encodings and messages."""

import pytest

from latpred.device.runner import Visit
from latpred.predictors.handling import estimated_handling
from latpred.profiler.handling_profiling import collect_handling, fit_stored_handling
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import Role, open_store


@pytest.fixture
def store(runner):
    with open_store(runner.target.folder, runner.platform) as opened:
        yield opened


def test_a_real_device_times_all_that_has_an_estimate(runner, store):
    collect_handling(runner, store, Deadline(25, lambda: 0))
    costs = fit_stored_handling(store).costs
    assert costs.keys() == estimated_handling(0).costs.keys()
    assert all(cost.ms_per_mb > 0 for cost in costs.values())


def test_each_cost_is_a_line_through_its_medians(store):
    for size, times_ms in ((1000, (1, 1.002, 9)), (1_000_000, (3, 3, 1))):
        for ms in times_ms:
            store.record(Role.HANDLING, f"encode int8 {size}", Visit((ms,)))
    cost = fit_stored_handling(store).costs["encode int8"]
    assert (cost.each_ms, cost.ms_per_mb) == pytest.approx((1, 2))
