"""int8 in ONNX's three forms and in TFLite, against the real runtimes."""

from collections import Counter

import pytest

import latpred
from latpred.device.runner import Effort
from latpred.fusion.search import find_kernels
from latpred.graph.precision import precision_of
from latpred.graph.serial import graph_from_data, graph_to_data
from latpred.graph.structure import Dialect
from latpred.loading.models import Model, load_model
from latpred.lowering.conversion import lower
from latpred.profiler.networks.generator import Limits
from latpred.profiler.networks.runtime_forms import network_for_runtime

SMALL = Limits(15_000_000, 2_000_000, 10_000_000)
FILES = ("mobilenetv2_100.qdq", "resnet18.qoperator", "bert_mini.dynquant")


def test_the_convolutions_found_to_run_on_integers_are_those_that_do(
    runner, real_rules, exported_models
):
    for model in (
        exported_models / f"{FILES[0]}.onnx",
        "zoo:resnet18,precision=int8,resolution=32",
    ):
        loaded = load_model(model)
        ops = {layer.name: layer.op for layer in loaded.graph.layers}
        executed = {
            name
            for kernel in runner.inspect(loaded, 60).kernels
            for name in kernel.layers
            if ops[name] == "Conv" and "DequantizeLinear" in map(ops.get, kernel.layers)
        }
        found = find_kernels(loaded.graph, real_rules).kernels
        kernels = [k for k in found if k.kind[:4] == "Conv"]
        assert {k.main.name for k in kernels if k.precision == "int8"} == executed != set()
        assert {k.precision for k in kernels} <= {"int8", "int8_weights"}


def test_each_form_becomes_ordinary_kernels_that_hold_every_layer(real_rules, exported_models):
    labels = Counter()
    for name in FILES:
        graph = load_model(exported_models / f"{name}.onnx").graph
        grouping = find_kernels(graph, real_rules)
        names = [name for k in grouping.kernels for layer in k.layers for name in layer.stands_for]
        every = [layer.name for layer in (*graph.layers, *graph.folded)]
        assert sorted([*names, *grouping.eliminated]) == sorted(every)
        labels.update(kernel.label for kernel in grouping.kernels if "qdq" not in name)
    assert (labels["Conv[int8]"], labels["Add[int8]"], labels["Gemm[int8]"]) == (20, 8, 1)
    assert labels["MatMul.batched[dynamic_int8]"] == 24


def test_every_form_lowers_to_integer_layers_that_litert_runs(litert, exported_models):
    for name, precision in zip(FILES[:2], ("int8", "uint8"), strict=True):
        graph = lower(load_model(exported_models / f"{name}.onnx").graph, Dialect.LITERT)
        assert {precision_of(layer) for layer in graph.layers if layer.op == "Conv"} == {precision}
    assert litert.time(load_model("zoo:lenet,precision=int8"), Effort(1, 0, 0), 60).whole_ms


@pytest.mark.parametrize("dialect", Dialect)
def test_generated_networks_of_every_kind_run_as_they_are_stored(runner, litert, dialect):
    is_litert = dialect is Dialect.LITERT
    wanted = {"int8", "dynamic_int8", "uint8", "tflite:CONV_3D"} if is_litert else {"GRU"}
    wanted |= {"LSTM", "ArgMax", "Log", "QuantizeLinear"}
    wanted |= set() if is_litert else {"MatMulInteger", "ConvInteger", "InstanceNormalization"}
    for seed in range(1000):
        graph = network_for_runtime(seed, SMALL, dialect)
        if found := wanted & {x for layer in graph.layers for x in (layer.op, precision_of(layer))}:
            stored = Model("stored", graph_from_data(graph_to_data(graph)))
            assert (litert if is_litert else runner).time(stored, Effort(1, 0, 0), 60).whole_ms
            if not (wanted := wanted - found):
                break
    assert not wanted


def test_a_decomposed_layer_norm_is_one_kernel_with_the_addition_before_it(real_rules):
    from latpred.zoo.attention import layer_norm

    b = latpred.GraphBuilder()
    x = b.input((1, 5, 16))
    graph = b.build(layer_norm(b, b.add(x, b.activation(x, "tanh")), decomposed=True))
    kernels = find_kernels(graph, real_rules).kernels
    assert [(k.kind, len(k.layers)) for k in kernels] == [("Tanh", 1), ("LayerNormalization", 10)]


def test_a_profile_without_integers_says_so_and_widens_the_interval(frozen_profile):
    plain, small = (latpred.predict(f"zoo:lenet{x}", "local") for x in ("", ",precision=int8"))
    assert any("in int8" in text for text in small.warnings)
    assert small.interval_ms[1] / small.latency_ms > plain.interval_ms[1] / plain.latency_ms
