"""No plan of a run sends a protected input away from its host."""

import os
import signal
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import pytest

import latpred
from benchmarks.faults import three_hosts, worker_of
from latpred.errors import ClusterError
from latpred.loading.models import load_model
from latpred.pipeline import running_pipeline
from latpred.pipeline.deployment import Deployment
from latpred.pipeline.replanning import among, best_placement, steps_towards
from latpred.placement.building import build_problem
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.planner import Goal
from latpred.placement.restrictions import Constraints
from tests.command import error_from, wait_until

RAW = {"x", "scaled"}
FRAME = np.ones((1, 3, 32, 32), np.float32)


@pytest.fixture
def camera(tmp_path, frozen_profile):
    """Its first layer only scales the image."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[1,3,32,32] x) => (float[1,8,6,6] y) <float half = {0.5}> {
            scaled = Mul(x, half)
            a = Conv<strides = [4, 4]>(scaled, w1)
            b = Relu(a)
            y = Conv(b, w2)
        }""")
    for node, name in zip(model.graph.node, ("scale", "first", "relu", "second"), strict=True):
        node.name = name
    for name, shape in (("w1", (2, 3, 3, 3)), ("w2", (8, 2, 3, 3))):
        weights = np.random.default_rng(0).random(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, tmp_path / "camera.onnx")
    return tmp_path / "camera.onnx"


@pytest.fixture
def cluster(tmp_path):
    return three_hosts(tmp_path / "lab.toml")


@pytest.fixture
def sent(monkeypatch):
    """The tensors that any worker is told to send to another."""
    names, prepare = set(), Deployment.prepare

    def recording(self, *arguments):
        names.update(name for routes in self.routes().values() for name in routes)
        prepare(self, *arguments)

    monkeypatch.setattr(Deployment, "prepare", recording)
    return names


def test_run_refuses_a_pin_that_would_send_the_input(camera, cluster):
    flags = "--cluster", cluster, "--keep-input", "--pin", "first=two"
    assert "No host is left" in error_from("run", camera, *flags)


def test_a_plan_that_was_edited_to_send_the_input_is_refused(camera, cluster):
    plan = latpred.partition(camera, cluster, keep_input=True).to_dict()
    plan["placement"] = dict.fromkeys(plan["placement"], "two")
    with pytest.raises(ClusterError, match="does not suit"):
        latpred.Pipeline(camera, cluster, plan=plan)


def test_a_source_that_cannot_run_is_refused(camera, cluster):
    cluster.write_text(cluster.read_text().replace('device = "local"', "gflops = 0.001", 1))
    with pytest.raises(ClusterError, match=r"'one' is .* cannot run a stage"):
        latpred.Pipeline(camera, cluster, keep_input=True)


def test_stages_that_would_send_the_input_are_never_deployed(camera, cluster, sent, monkeypatch):
    stages = running_pipeline.Splitter.stages
    monkeypatch.setattr(
        running_pipeline.Splitter,
        "stages",
        lambda self, units, hosts: stages(self, units, dict.fromkeys(hosts, "two")),
    )
    with pytest.raises(ClusterError, match="raw input 'x' to 'two'"):
        latpred.Pipeline(camera, cluster, keep_input=True)
    assert not sent


@pytest.mark.parametrize("is_saved", [False, True])
def test_the_input_stays_on_a_slow_source_through_faults(camera, cluster, sent, is_saved):
    arguments = {"keep_input": True, "forbid": {"second": "one"}}
    if is_saved:
        arguments = {"plan": latpred.partition(camera, cluster, **arguments).to_dict()}
    with latpred.Pipeline(camera, cluster, timeout="60s", **arguments) as pipeline:
        believe_slow(pipeline, "one")
        expected = next(pipeline([FRAME]))["y"]
        for victim in (pipeline.plan.placement["second"], "one"):
            os.kill(worker_of(pipeline, victim), signal.SIGKILL)
            np.testing.assert_array_equal(next(pipeline([FRAME]))["y"], expected)
        assert [event.kind for event in pipeline.events].count("lost") == 2
    assert sent and not sent & RAW


@pytest.mark.parametrize("keep_input", [False, True])
def test_adapting_moves_all_off_a_slow_source_unless_the_input_is_kept(
    camera, cluster, sent, keep_input, monkeypatch
):
    with latpred.Pipeline(camera, cluster, keep_input=keep_input, adapt=True, timeout="60s") as p:
        assert not sent
        monkeypatch.setattr(p.coordinator.conditions, "watch", lambda *_: ["one is slow"])
        believe_slow(p, "one")
        wait_until(lambda: p.events)
        next(p([FRAME]))
    assert sent and bool(sent & RAW) != keep_input


def believe_slow(pipeline, host):
    """So slow that any plan that may take the input elsewhere would."""
    conditions = pipeline.coordinator.conditions
    slow = slowed(conditions.problem(), host)
    conditions.problem = lambda: slow


def slowed(problem, host):
    units = (
        replace(unit, ms={x: (ms + 1) * 100 if x == host else ms for x, ms in unit.ms.items()})
        for unit in problem.units
    )
    return replace(problem, units=tuple(units))


@pytest.mark.parametrize("keep_input", [False, True])
def test_the_steps_towards_a_cold_server_keep_the_input(frozen_profile, cluster, keep_input):
    cluster.write_text(cluster.read_text().replace("mbps = 1000", "mbps = 20"))
    hosts, model = read_cluster(cluster), load_model("zoo:alexnet")
    built = build_problem(model, hosts, Constraints(keep_input=keep_input))
    problem = among(slowed(built.problem, "one"), ("one", "two"), ("one", "two"))
    final = best_placement(problem, "latency", None)
    steps = steps_towards(problem, final, {}, Goal("latency", None, 1, "auto"))
    assert len(steps) > 1
    assert ({step[problem.units[0].name] for step in steps} == {"one"}) == keep_input
