import os

import pytest

import latpred
from latpred.loading.models import load_model
from latpred.profiler.networks.generator import random_network
from tests.conftest import FROZEN
from tests.onnx_models import parsed


def test_a_split_worked_by_hand():
    b = latpred.GraphBuilder()
    x = b.input((1, 1000))
    graph = b.build(b.dense(b.dense(b.dense(x, 10), 100_000), 5))
    plan = latpred.partition(graph, device="1gflops", server="gflops=100", link="8mbps")
    # On the device 10,000 multiply-adds; 40 bytes up; 1.5 million on the server; 20 bytes down.
    assert plan.placement == {"gemm1": "device", "gemm2": "server", "gemm3": "server"}
    assert plan.latency_ms == pytest.approx(0.01 + 0.04 + 0.015 + 0.02)
    assert plan.throughput_per_s == pytest.approx(1000 / 0.04)
    assert plan.optimal and plan.lower_bound == plan.latency_ms


def test_work_returns_to_the_device_where_that_beats_every_single_cut():
    b = latpred.GraphBuilder()
    graph = b.build(b.dense(b.dense(b.dense(b.dense(b.input((1, 4)), 100_000), 4), 1), 100_000))
    hosts = {"device": "1gflops", "server": "100gflops", "link": "8mbps"}
    single = latpred.partition(graph, **hosts, solver="neurosurgeon")
    best = latpred.partition(graph, **hosts)
    assert not single.optimal and best.optimal and best.cut == single.cut
    assert single.lower_bound <= best.latency_ms < single.latency_ms
    assert [stage.host for stage in best.stages] == ["server", "device"]


def test_the_link_decides_between_the_device_and_the_server(frozen_profile):
    def plan(link):
        return latpred.partition("zoo:resnet18", device="local", server="1000gflops", link=link)

    assert set(plan("100gbps").placement.values()) == {"server"}
    assert set(plan("1kbps").placement.values()) == {"device"}
    assert plan("1kbps").latency_ms == pytest.approx(
        float(latpred.predict("zoo:resnet18", "local"))
    )


def test_units_hold_every_layer_in_running_order_and_cut_no_kernel(profiled):
    for graph in map(random_network, range(15)):
        plan = latpred.partition(graph, FROZEN / "cluster-1.toml")
        unit_of = {name: i for i, layers in enumerate(plan.units.values()) for name in layers}
        assert sum(map(len, plan.units.values())) == len(unit_of) == len(graph.layers)
        for kernel in latpred.predict(graph, "local").kernels:
            assert len({unit_of[name] for name in kernel.layers}) <= 1
        for tensor, maker in graph.producers.items():
            assert all(unit_of[maker.name] <= unit_of[x.name] for x in graph.consumers[tensor])


def test_constants_and_dropped_layers_are_in_a_unit_too(frozen_profile):
    model = parsed("""g (float[1, 4] x) => (float[1, 4] y) {
        a = Relu(x) b = Identity(a) c = Constant<value_float = 2.0>() y = Mul(b, c)
    }""")
    plan = latpred.partition(model, device="local", server="local", link="wifi")
    assert plan.units == {"a": ("a", "b"), "y": ("c", "y")}
    assert plan.model_sha256 == load_model(model).sha256()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"link": None}, "all of --device, --server and --link"),
        ({"cluster": "c.toml"}, "--cluster FILE alone"),
        ({"link": "fast"}, "20mbps"),
        ({"link": "0mbps"}, "positive"),
        ({"device": "-5gflops"}, "positive"),
        ({"device": "pi9"}, "Unknown device 'pi9'"),
        ({"objective": "beauty"}, "latency, throughput, energy"),
        ({"objective": "energy"}, "needs power figures"),
        ({"power": "-1w"}, "3.5w"),
        ({"max_cuts": -1}, "from 0 up"),
        ({"time_limit": "0"}, "positive time"),
        ({"solver": "mincut"}, "Did you mean 'min-cut'"),
        ({"solver": "shortest-path", "objective": "throughput"}, "Leave out --solver"),
        ({"pin": {"conf1": "server"}}, "Did you mean 'conv1'"),
        ({"pin": {"conv1": "sever"}}, "Did you mean 'server'"),
        ({"pin": {"conv1": "server"}, "keep_input": True}, "No host is left for 'conv1'"),
        ({"exits": {"y": 0.5}}, "--deadline"),
        ({"deadline": "0.001ms"}, "past the deadline"),
        ({"frame_rate": float("nan")}, "positive"),
        ({"load": "50%"}, "Only a profiled device"),
        ({"problem": "p.json"}, "without a model"),
        ({"plot": "chart.bmp"}, r"\.png"),
    ],
)
def test_a_bad_argument_says_what_to_give(arguments, message):
    with pytest.raises(latpred.LatpredError, match=message):
        latpred.partition(
            "zoo:lenet", **{"device": "1gflops", "server": "9gflops", "link": "3g"} | arguments
        )


def test_a_warning_names_the_host_that_it_is_about():
    plan = latpred.partition("zoo:lenet", device="amd-epyc", server="pi4", link="wifi")
    assert any(text.startswith("server: This profile is an estimate") for text in plan.warnings)


def test_a_plot_says_what_an_estimate_rests_on_and_replaces_no_pipe(tmp_path):
    hosts = {"device": "pi4", "server": "50gflops", "link": "wifi"}
    latpred.partition("zoo:lenet", **hosts, plot=tmp_path / "cuts.svg")
    assert "90th percentile" in (tmp_path / "cuts.svg").read_text()
    os.mkfifo(tmp_path / "pipe.svg")
    with pytest.raises(latpred.UsageError, match="not a regular file"):
        latpred.partition("zoo:lenet", **hosts, plot=tmp_path / "pipe.svg")


@pytest.mark.parametrize(("model", "warns"), [("zoo:bert,width=0.25", True), ("zoo:lenet", False)])
def test_keeping_the_input_says_when_it_holds_much_of_the_model(model, warns):
    plan = latpred.partition(
        model, device="1gflops", server="9gflops", link="wifi", keep_input=True
    )
    assert any("Keeping the input holds" in text for text in plan.warnings) == warns
