import numpy as np
import pytest

from latpred.errors import ModelError
from latpred.graph.operators import macs_of
from latpred.graph.serial import graph_to_data
from latpred.profiler.networks.generator import random_network
from latpred.zoo.names import ARCHITECTURES, build_zoo_model
from tests.onnx_models import assert_shapes_are_the_runtimes, standalone


# Millions of parameters and of multiply-adds, as published for each architecture.
@pytest.mark.parametrize(
    ("name", "parameters", "macs"),
    [
        ("alexnet", 61.1, 714),
        ("vgg16", 138.4, 15470),
        ("squeezenet", 1.235, 349),
        ("resnet18", 11.69, 1814),
        ("resnet,depth=50", 25.56, 4089),
        ("mobilenet_v1", 4.23, 569),
        ("mobilenet_v1,width=0.5,resolution=160", 1.33, 76),
        ("mobilenet_v2", 3.5, 301),
        ("mobilenet_v3", 5.48, 217),
        ("mobilenet_v3,size=small", 2.54, 56.5),
        ("shufflenet_v2", 2.28, 145),
        ("yolov2", 50.7, 14680),
        ("vit", 86.6, 17560),
        ("vit,width=0.25", 5.72, 1254),
        ("bert,tokens=512", 109.5, 48320),
    ],
)
def test_a_zoo_model_has_the_published_size(name, parameters, macs):
    graph = build_zoo_model(f"zoo:{name}")
    heavy = [layer for layer in graph.layers if layer.op in ("Conv", "Gemm", "MatMul")]
    assert graph.weight_bytes / 4e6 == pytest.approx(parameters, rel=0.01)
    assert sum(map(macs_of, heavy)) / 1e6 == pytest.approx(macs, rel=0.01)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_zoo_model_runs_at_another_width_and_resolution(name, tmp_path):
    size = "tokens" if name == "bert" else "resolution"
    graph = build_zoo_model(f"ZOO:{name}, width=0.3, {size}=96")
    assert_shapes_are_the_runtimes(standalone(graph, tmp_path), graph)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("mobilnet_v2", "Did you mean 'mobilenet_v2'"),
        ("resnet,widht=1", "Did you mean 'width'"),
        ("resnet,depth=19", "Choose from: 18, 34"),
        ("resnet,width=nan", "a number above 0"),
        ("resnet,resolution=1.5", "a whole number"),
        ("alexnet,resolution=16", "larger than the input"),
        ("yolov2,resolution=112", "multiple of 32"),
    ],
)
def test_a_bad_zoo_name_says_what_to_write(spec, message):
    with pytest.raises(ModelError, match=message):
        build_zoo_model(f"zoo:{spec}")


def test_a_seed_fixes_the_random_network():
    first, again, other = (graph_to_data(random_network(seed))["layers"] for seed in (5, 5, 6))
    assert first == again != other


def test_every_seed_gives_a_network_within_the_limits():
    for graph in map(random_network, range(400)):
        assert sum(map(macs_of, graph.layers)) <= 1.5e9
        assert graph.weight_bytes <= 60e6


def test_random_networks_run_and_stay_clear_of_slow_numbers(tmp_path):
    for graph in map(random_network, range(25)):
        computed = assert_shapes_are_the_runtimes(standalone(graph, tmp_path), graph)
        for name, values in computed.items():
            sizes = np.abs(values)
            assert np.isfinite(sizes).all(), (graph.name, name)
            assert ((sizes > 0) & (sizes < 1e-37)).mean() < 0.02, (graph.name, name)
