"""Adaptive sampling, the user's own models, and the baselines, on the simulated device."""

from dataclasses import replace
from random import Random

import pytest

import latpred
from latpred.device.runner import ExecutedKernel, Visit
from latpred.fusion.rules import Rules
from latpred.loading.models import load_model
from latpred.profiler.adaptive_sampling import WARM_UP_NETWORKS, AdaptiveSampler
from latpred.profiler.lone_kernels import predict_from_lone_kernels
from latpred.profiler.profiling import make_profile
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import open_store
from latpred.profiles.target import Target
from tests.command import latpred as run
from tests.simulated_device import SimulatedDevice, true_ms

TARGET = Target("simulated")


def one_layer_networks():
    random = Random(0)
    for number in range(10_000):
        b = latpred.GraphBuilder(f"n{number}")
        yield b.build(b.layer(random.choice(["Relu", "Tanh"]), b.input((random.randint(9, 999),))))


@pytest.mark.parametrize("erratic", ["Relu", "Tanh"])
def test_sampling_turns_to_the_kernels_with_the_largest_error(erratic):
    b = latpred.GraphBuilder()
    own = b.build(b.layer("Tanh", b.layer("Relu", b.input((500,)))))
    sampler, random, chosen = AdaptiveSampler(one_layer_networks(), Rules(), [own]), Random(1), []
    for _ in range(WARM_UP_NETWORKS + 60):
        (layer,) = (graph := sampler.next_network()).layers
        ms = layer.output.elements * (random.uniform(1, 3) if layer.op == erratic else 1)
        sampler.note(graph, Visit(kernels=(ExecutedKernel((layer.name,), samples_ms=(ms,)),)))
        chosen.append(layer.op)
    assert chosen[:WARM_UP_NETWORKS].count(erratic) < 0.65 * WARM_UP_NETWORKS
    assert chosen[WARM_UP_NETWORKS:].count(erratic) >= 50


@pytest.mark.usefixtures("few_trees")
def test_a_profile_learns_the_users_own_kernels_and_can_be_added_to():
    b = latpred.GraphBuilder()
    own = b.build(b.layer("Sin", b.conv(b.input((1, 8, 300, 300)), 8)))
    device = SimulatedDevice()
    for models in ([load_model(own)], []):
        with open_store(TARGET.folder, device.platform) as store:
            deadline = Deadline(device.now + 6, device.clock, device.sleep)
            assert make_profile(TARGET, device, store, deadline, own=models).record.own_models == 1
    prediction = latpred.predict(own, "simulated")
    assert not any(kernel.estimated for kernel in prediction.kernels)
    assert prediction.latency_ms == pytest.approx(true_ms(own), rel=0.03)
    lookup = latpred.predict(own, "simulated", method="lookup")
    assert float(lookup) == pytest.approx(true_ms(own), rel=0.05)


def test_lone_kernels_predict_a_device_without_fusion():
    device = SimulatedDevice()
    device.setup = replace(device.setup, memory_bytes=200 << 20)
    device._alone_ms = lambda graph: float(len(graph.layers))
    graph = load_model("zoo:squeezenet").graph
    deadline = Deadline(20, device.clock)
    (total_ms,) = predict_from_lone_kernels([graph], device, Rules(), deadline, lambda n: None)
    assert total_ms == pytest.approx(len(graph.layers))


def test_evaluate_sets_every_method_side_by_side(profiled):
    result = latpred.evaluate(["zoo:lenet"], "local", duration=0.1, nn_meter_budget=1)
    assert list(result.methods) == "kernel layer lookup flops-bytes flops nn-meter-recipe".split()  # noqa: SIM905
    assert result.methods["kernel"]["mape"] == result.mape != result.methods["flops"]["mape"]


def test_an_older_profile_says_how_to_get_a_newer_method(frozen_profile):
    with pytest.raises(latpred.ProfileError, match=r"before the lookup method.*latpred profile"):
        latpred.predict("zoo:lenet", "local", method="lookup")


def test_for_takes_several_models_and_checks_them_before_measuring():
    for arguments, message in (
        (("--for", "zoo:lenet", "zoo:lenot"), "no model 'lenot'"),
        (("zoo:lenet",), "Put --for before"),
    ):
        assert message in run("profile", "--device", "local", *arguments).stderr
