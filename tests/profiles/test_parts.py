"""What is remembered from one candidate changes nothing for the next."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from random import Random

import pytest

from latpred import GraphBuilder
from latpred.graph import assembler, builder
from latpred.graph.memo import Memo
from latpred.graph.serial import graph_to_data
from latpred.loading.models import Model
from latpred.predictors import features
from latpred.predictors.memory import MemoryModel, MemoryTerms
from latpred.profiles import parts
from latpred.profiles.library import choose_profile
from latpred.profiles.predicting import predict_graph
from latpred.profiles.target import TargetQuery

TARGETS = [("pi4", None), *(("amd-epyc", x) for x in ("onnxruntime", "litert", "openvino"))]
ACTIVATIONS = (None, "relu", "relu6", "swish", "hard_swish", "gelu", "prelu", "sigmoid")
CACHES = ((builder, "_KNOWN"), (assembler, "_INFERRED"), (features, "_ALONE"), (parts, "_PARTS"))


def block(b, x, random):
    """Some of these reach across the convolution that follows them."""
    activation, channels = random.choice(ACTIVATIONS), random.choice((8, 12, 32))
    stride = random.choice((1, 2)) if x.shape[2] > 4 else 1

    def conv(given, width=channels, size=1):
        return b.conv(given, width, size, activation=activation)

    return random.choice(
        [
            lambda: conv(x, size=random.choice((1, 3, [1, 3]))),
            lambda: b.depthwise(x, random.choice((3, 5)), stride, activation=activation),
            lambda: b.add(x, conv(b.depthwise(conv(x)), x.channels)),
            lambda: b.add(conv(x, x.channels), x),
            lambda: b.add(conv(x, x.channels), b.activation(x, activation)),
            lambda: b.multiply(x, conv(b.global_average_pool(x), x.channels)),
            lambda: b.activation(b.batch_norm(b.conv(x, channels, bias=False)), activation),
            lambda: b.concat(conv(x), conv(x, size=3)),
            lambda: b.max_pool(x, 3, stride, 1),
            lambda: b.layer("Pad", x, b.constant([0, 0, 1, 1, 0, 0, 1, 1])),
            lambda: b.multiply(x, b.constant(random.choice((1.0, 0.5)))),
            lambda: b.activation(b.transpose(x, 0, 1, 3, 2), activation),
            lambda: b.activation(b.reshape(x, *x.shape), activation),
            lambda: b.layer("Conv", b.layer("Conv", x, w := b.weight(*x.shape[1:2] * 2, 1, 1)), w),
        ][: random.choice((4, 9, 14))]
    )()


def candidate(seed):
    random, b = Random(seed), GraphBuilder(str(seed))
    x = b.conv(b.input((1, 3, 16, 16)), 32, 3, random.choice((1, 2)))
    for _ in range(random.randint(2, 6)):
        x = block(b, x, random)
    return b.build(b.dense(b.global_average_pool(x), 10) if seed % 3 else x)


def profile_of(device, runtime):
    profile, terms = choose_profile(TargetQuery(device, runtime)), MemoryTerms(1, 2, 3, 4, 5, 6)
    return replace(profile, record=replace(profile.record, memory=MemoryModel(terms, terms, 20)))


def predicted(graph, profile):
    return predict_graph(Model(graph.name, graph), profile, "kernel")


def fresh(seed, profile):
    """A copy of a layer has no signature, so its graph is lowered and fused as a whole."""
    for module, name in CACHES[:-1]:
        getattr(module, name).clear()
    graph = candidate(seed)
    return predicted(replace(graph, layers=tuple(map(replace, graph.layers))), profile)


@pytest.mark.parametrize(("device", "runtime"), [*TARGETS, ("released", "onnxruntime")])
def test_a_candidate_is_predicted_from_its_parts_as_it_is_whole(released_profiles, device, runtime):
    profile, seeds = profile_of(device, runtime), range(40)
    graphs = list(map(candidate, seeds))
    assert 15 < sum(parts.outline_by_parts(x, profile) is not None for x in graphs) < len(graphs)
    assert [predicted(x, profile) for x in graphs] == [fresh(seed, profile) for seed in seeds]


def test_a_remembered_layer_is_the_one_that_would_be_inferred(monkeypatch):
    remembered = [graph_to_data(candidate(seed % 20)) for seed in range(40)][20:]
    monkeypatch.setattr(Memo, "get", lambda self, key: None)
    assert remembered == [graph_to_data(candidate(seed)) for seed in range(20)]


def test_threads_and_profiles_share_caches_that_keep_filling_up(monkeypatch):
    profiles = [profile_of(*target) for target in TARGETS[:3]]
    cases = [(seed, profile) for seed in range(15) for profile in profiles]
    expected = [fresh(*case) for case in cases]
    for module, name in CACHES:
        monkeypatch.setattr(module, name, Memo(16))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: predicted(candidate(x[0]), x[1]), cases)) == expected
    assert all(0 < len(getattr(module, name)) <= 16 + 4 for module, name in CACHES)
