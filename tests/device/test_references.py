"""The reference networks, on the real runtimes."""

import hashlib
import json

import pytest

import latpred
from latpred.device.references import reference_graph, reference_models, reference_names
from latpred.device.runner import Effort, LoopSetting
from latpred.graph.serial import graph_to_data
from latpred.profiler.networks.generator import Limits
from tests.command import error_from, json_from

SIZES = [Limits.usual(), Limits(10**8, 2 * 10**7, 10**8), Limits(10**7, 10**6, 10**6)]


def test_they_never_change_because_stored_profiles_hold_their_times():
    graphs = [graph_to_data(reference_graph(x)) for size in SIZES for x in reference_names(size)]
    assert len({graph["name"] for graph in graphs}) == 21
    assert hashlib.sha256(json.dumps(graphs).encode()).hexdigest()[:16] == "54fbe96ee9f5f9c7"


def test_each_runs_in_a_loop_beside_those_before_it(runner, litert):
    for agent in (runner, litert):
        models = reference_models(reference_names(SIZES[2]), agent.target)
        for count, model in enumerate(models):
            setting = LoopSetting(neighbours=tuple(models[:count][:1]))
            visit = agent.time_loop(model, setting, Effort(3, 0, 0), 60)
            assert visit.mean_ms == pytest.approx(sum(visit.whole_ms) / 3)
            assert visit.neighbours == (1 if count else None)


def test_this_machine_is_refreshed_and_evaluated(profiled):
    before = latpred.predict("zoo:lenet", "local")
    summary = json_from("profile", "--device", "local", "--refresh", "--budget", "5s")
    after = latpred.predict("zoo:lenet", "local")
    assert after.refreshed_at == summary["slowdown"]["measured_at"] > before.refreshed_at
    assert after.best_ms <= after.mean_ms

    data = json_from("evaluate", "zoo:lenet", "--device", "local", "--duration", "0.5")
    (row,), factor = data["models"], 1 + data["drift_percent"] / 100
    error = 100 * abs(factor * row["predicted_ms"] / row["measured_ms"] - 1)
    assert data["mape_without_drift"] == pytest.approx(error)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("profile", "--device", "local", "--refresh"), "no profile of yours"),
        (("profile", "--device", "local", "--refresh", "--fresh"), "Leave out --fresh"),
        (("predict", "zoo:lenet", "--device", "pi4", "--statistic", "mode"), "Unknown statistic"),
        (("predict", "zoo:lenet", "--device", "pi4", "--load", "neighbours=1"), "busy cores"),
    ],
)
def test_a_mistake_names_its_remedy(arguments, message):
    assert message in error_from(*arguments)
