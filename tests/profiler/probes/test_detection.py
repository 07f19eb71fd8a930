"""Detection must recover a simulated device's known rules, and the real runtime's kernels."""

import pytest

from benchmarks.setting import CNNS
from latpred.device.connection import connect
from latpred.fusion.conditions import learn_condition
from latpred.fusion.search import find_kernels
from latpred.loading.models import load_model
from latpred.profiler.networks.generator import random_network
from latpred.profiler.probes.agreement import compare
from latpred.profiler.probes.detection import detect_rules
from latpred.profiler.probes.graphs import declared
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import open_store
from latpred.profiles.target import Target
from tests.simulated_device import SimulatedDevice, executed

NO_LIMIT = Deadline(float("inf"))
CONVS = ("Conv", "Conv.depthwise", "Conv.grouped")
KNOWN_LAYOUTS = {
    ("Conv", "plain", "in_channels multiple of 8"),
    ("Conv", "blocked", "in_channels multiple of 8"),
    ("Sum", "blocked", "always"),
    ("MaxPool", "blocked", "always"),
}


def layouts(rules):
    assert all(rule.reads_blocked == rule.writes_blocked for rule in rules.layouts)
    return {(rule.kind, rule.given, str(rule.writes_blocked)) for rule in rules.layouts}


def detect(device, folder, evidence="executed", deadline=NO_LIMIT):
    with open_store(folder, device.platform) as store:
        return detect_rules(device, store, evidence, deadline)


def fused(rules):
    return {(*rule.chain, rule.link.kind, rule.link.position) for rule in rules.fusions}


def known_fusions(heads):
    activations = [(kind, 0) for kind in ("Relu", "Tanh")]
    tails = [
        ("BatchNormalization", 0),
        ("Add", 1),
        *activations,
        *(("Add", *a) for a in activations),
    ]
    return {(head, *tail) for head in heads for tail in tails}


@pytest.fixture(scope="module")
def simulated_rules(tmp_path_factory):
    return detect(SimulatedDevice(), tmp_path_factory.mktemp("store"))


def test_executed_graphs_give_exactly_the_simulated_rules(simulated_rules):
    rules = simulated_rules
    assert fused(rules) == known_fusions((*CONVS, "Conv.1d", "Conv.3d"))
    assert layouts(rules) == KNOWN_LAYOUTS
    assert [rule.kind for rule in rules.removals] == ["Identity"]
    assert (rules.several_inputs.choice, rules.several_consumers.choice) == ("last", "none")
    assert not rules.leaders and not any(pattern.collapses for pattern in rules.patterns)


def test_the_search_finds_every_kernel_of_the_simulated_device(simulated_rules):
    for graph in map(random_network, range(60)):
        found, ran = compare(find_kernels(graph, simulated_rules), [k for k, _ in executed(graph)])
        assert found == ran


def test_timing_alone_gives_the_simulated_rules(tmp_path, monkeypatch):
    monkeypatch.setitem(declared(), "heads", {"image": ["Conv", "Conv.depthwise", "MaxPool"]})
    monkeypatch.setitem(declared()["timing"], "repeats", 4)
    rules = detect(SimulatedDevice(busy_share=0.02), tmp_path, "timing")
    assert fused(rules) == known_fusions(CONVS[:2])
    assert layouts(rules) == KNOWN_LAYOUTS
    assert [rule.kind for rule in rules.removals] == ["Identity"]
    assert not any(pattern.collapses for pattern in rules.patterns)
    assert "µs together" in rules.fusions[0].evidence


def test_probes_that_ran_out_of_time_go_on_in_the_next_run(tmp_path, simulated_rules):
    device = SimulatedDevice()
    assert not detect(device, tmp_path, deadline=Deadline(0.3, device.clock)).complete
    assert detect(device, tmp_path) == simulated_rules
    finished = device.now
    assert detect(device, tmp_path, deadline=Deadline(0, device.clock)) == simulated_rules
    assert device.now == finished


def test_real_rules_give_the_kernels_that_the_runtime_executes(runner, real_rules, exported_models):
    for model in (load_model(exported_models / f"{name}.onnx") for name in CNNS):
        found, ran = compare(
            find_kernels(model.graph, real_rules), runner.inspect(model, 60).kernels
        )
        assert len(found & ran) >= 0.95 * max(len(found), len(ran)), model.name


def test_a_layer_norm_takes_in_the_sum_before_it(runner, real_rules):
    model = load_model("zoo:bert,width=0.2,layers=1")
    joined = [k for k in find_kernels(model.graph, real_rules).kernels if len(k.inputs) == 2]
    names = [tuple(x.name for x in k.layers) for k in joined if k.kind == "LayerNormalization"]
    ran = [kernel.layers[-2:] for kernel in runner.inspect(model, 60).kernels]
    assert len(names) == 2 and set(names) <= set(ran)


def test_real_rules_hold_on_random_cnns(runner, real_rules):
    same = total = 0
    for model in (load_model(random_network(seed)) for seed in range(50)):
        if any(
            x.op == "LayerNormalization" and len(x.output.shape) == 3 for x in model.graph.layers
        ):
            continue  # a transformer, whose attention is rewritten in ways that no rule covers
        found, ran = compare(
            find_kernels(model.graph, real_rules), runner.inspect(model, 60).kernels
        )
        same, total = same + len(found & ran), total + len(found | ran)
    assert same >= 0.95 * total


def test_openvino_has_rules_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setitem(declared(), "heads", {"image": ["Conv", "Conv.depthwise"]})
    with connect(Target("local", "openvino")) as runner:
        rules = detect(runner, tmp_path)
        for name in ("resnet18", "mobilenet_v3_small"):
            model = load_model(f"zoo:{name},resolution=64")
            found, ran = compare(
                find_kernels(model.graph, rules), runner.inspect(model, 60).kernels
            )
            assert len(found & ran) >= 0.9 * max(len(found), len(ran))
    assert {("Conv", "Swish", 0), ("Conv", "Add", 0)} <= fused(rules)


def test_a_condition_with_alternatives_is_learned():
    def facts(n):
        return dict.fromkeys(("in_channels", "out_channels", "in_per_group", "out_per_group"), n)

    def truth(n):
        return n < 8 or n % 4 == 0

    counts = declared()["channels"]["counts"]
    condition = learn_condition([(facts(n), truth(n)) for n in counts], [2, 4, 8, 16])
    assert [condition.holds(facts(n)) for n in range(1, 200)] == list(map(truth, range(1, 200)))
