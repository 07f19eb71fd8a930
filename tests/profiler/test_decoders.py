"""The random language models of a profile, and what it then predicts for others."""

from dataclasses import replace

import pytest

from latpred.device.runner import Effort
from latpred.fusion.rules import Rules
from latpred.fusion.search import find_kernels
from latpred.graph.serial import graph_from_data, graph_to_data
from latpred.loading.models import Model
from latpred.predictors.features import describe_kernels
from latpred.profiler.networks.decoders import decoder_network
from latpred.profiler.networks.generator import Limits
from latpred.profiler.profiling import make_profile
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import open_store
from latpred.profiles.library import choose_profile
from latpred.profiles.peak_memory import predict_decoder_memory
from latpred.profiles.predicting import predict_graph
from latpred.profiles.target import TargetQuery
from latpred.zoo.decoders import DecoderBlock, DecoderConfig, decoder_graph
from tests.simulated_device import SimulatedDevice, true_ms

SMALL = Limits(15_000_000, 1_000_000, 500_000)
UNMEASURED = "has not measured the kernels of language models"


def smol(new, past, precision="float32"):
    config = DecoderConfig(576, 49152, (DecoderBlock(9, 3, 64, 1536, precision),) * 30, 8192)
    return decoder_graph("smol", config, new, past)


@pytest.fixture
def supplements():
    """They are measured here, unlike in the profiler's other tests."""


def test_the_first_networks_run_and_cover_each_precision_in_both_phases(runner):
    graphs = [decoder_network(seed, SMALL) for seed in range(4)]
    for graph in graphs:
        assert graph_from_data(graph_to_data(graph)).step == graph.step
        assert runner.trace(Model(graph.name, graph), Effort(1, 0, 0), 30).kernels
    kernels = (k for graph in graphs for k in describe_kernels(find_kernels(graph, Rules())))
    found = {(k.type.kind.removeprefix("com.microsoft:"), k.type.form) for k in kernels}
    kinds = "MatMul.batched", "MatMulNBits.int8", "MatMulNBits.8bit_int8", "GroupQueryAttention"
    assert found >= {(kind, phase) for kind in kinds for phase in ("prompt", "token")}


def test_a_simulated_device_s_law_is_recovered_for_a_far_larger_model():
    device = SimulatedDevice()
    with open_store(device.target.folder, device.platform, clock=device.clock) as store:
        deadline = Deadline(60, device.clock, device.sleep)
        profile = make_profile(device.target, device, store, deadline)
    for graph in (smol(1, 2047), smol(1024, 0), smol(1, 99, "int4"), smol(16, 0, "int4")):
        prediction = predict_graph(Model("smol", graph), profile, "kernel")
        assert prediction.latency_ms == pytest.approx(true_ms(graph), rel=0.1)
        assert not any(UNMEASURED in text for text in prediction.warnings)


def test_a_profile_without_them_says_so(frozen_profile):
    profile = choose_profile(TargetQuery("local"), None)
    warned = predict_graph(Model("smol", smol(1, 99)), profile, "kernel")
    assert any(UNMEASURED in text for text in warned.warnings)
    assert warned.interval_ms[1] > 2 * warned.latency_ms


@pytest.mark.parametrize(
    ("precision", "prompt", "context", "measured_mb"),
    [
        ("int4", 16, 128, 213),
        ("int4", 16, 2048, 406),
        ("int4", 1024, 2048, 547),
        ("float32", 16, 128, 826),
    ],
)
def test_memory_is_near_that_of_real_processes(
    frozen_profile, precision, prompt, context, measured_mb
):
    """They ran SmolLM2-135M in ONNX Runtime 1.32, on x86 Linux."""
    steps = smol(prompt, 0, precision), smol(1, context - 1, precision)
    record = choose_profile(TargetQuery("local"), None).record
    split, _ = predict_decoder_memory(*(find_kernels(x, Rules()) for x in steps), record)
    assert split.peak_bytes / 1e6 == pytest.approx(measured_mb, rel=0.08)


def test_a_busy_host_slows_a_token_less_than_other_work(memory_profile):
    profile = choose_profile(TargetQuery("local"), None)
    graphs = smol(1, 99), replace(smol(1, 99), step=None), smol(512, 0)
    token, plain, prompt = (predict_graph(Model("smol", x), profile, "kernel") for x in graphs)
    usual = plain.mean_ms / plain.best_ms
    assert usual > 1.1 and token.mean_ms / token.best_ms == pytest.approx(usual**0.5, rel=0.02)
    assert prompt.interval_ms[1] == prompt.intervals_ms["mean"][1]
