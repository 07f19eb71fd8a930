"""What is remembered from one candidate changes nothing for the next."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import asdict, replace
from random import Random

import pytest

import latpred
from latpred import GraphBuilder
from latpred.fusion.rules import BranchRule
from latpred.graph import assembler
from latpred.graph.memo import Memo
from latpred.graph.serial import graph_to_data
from latpred.loading.models import Model
from latpred.predictors import features
from latpred.predictors.forest import Forests
from latpred.predictors.memory import MemoryModel, MemoryTerms
from latpred.profiles import outline, parts
from latpred.profiles.library import choose_profile
from latpred.profiles.predicting import predict_graph
from latpred.profiles.target import TargetQuery

TARGETS = [("pi4", None), *(("amd-epyc", x) for x in ("onnxruntime", "litert", "openvino"))]
ACTIVATIONS = (None, "relu", "relu6", "swish", "hard_swish", "gelu", "prelu", "sigmoid")
CACHES = ((assembler, "_INFERRED"), (features, "_ALONE"), (outline, "_ALIKE"), (parts, "_PARTS"))
CHAIN = 1  # the seed of a candidate whose segments all stand alone


class SpelledOut(GraphBuilder):
    """With a `layer` of its own, each of its layers is made and inferred at once."""

    def layer(self, op, *inputs, **attrs):
        return super().layer(op, *inputs, **attrs)


def block(b, x, random):
    """Some of these reach across the convolution that follows them."""
    activation, channels = random.choice(ACTIVATIONS), random.choice((8, 12, 32))
    stride = random.choice((1, 2)) if x.shape[2] > 4 else 1

    def conv(given, width=channels, size=1):
        return b.conv(given, width, size, activation=activation)

    def shuffled(y):
        return b.reshape(b.transpose(b.reshape(y, 1, 2, -1, *y.shape[2:]), 0, 2, 1, 3, 4), *y.shape)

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
            lambda: b.conv(b.concat(conv(x), x), channels, 3, stride),
            lambda: b.max_pool(x, 3, stride, 1),
            lambda: b.add(x, conv(b.activation(b.batch_norm(x), "relu"), x.channels)),
            lambda: b.concat(x, conv(b.activation(x, "relu"))),
            lambda: b.add(b.average_pool(x, 3, 1, 1), b.activation(x, activation)),
            lambda: b.multiply(x, b.activation(x, random.choice(("sigmoid", "hard_sigmoid")))),
            lambda: shuffled(b.concat(*map(conv, b.split(x, (4, x.channels - 4))))),
            lambda: b.layer("Pad", x, b.constant([0, 0, 1, 1, 0, 0, 1, 1])),
            lambda: b.multiply(x, b.constant(random.choice((1.0, 0.5)))),
            lambda: b.activation(b.transpose(x, 0, 1, 3, 2), activation),
            lambda: b.activation(b.reshape(x, *x.shape), activation),
            lambda: b.layer("Conv", b.layer("Conv", x, w := b.weight(*x.shape[1:2] * 2, 1, 1)), w),
            lambda: b.concat(*map(conv, b.split(x, (4, x.channels - 4))[::-1])),
            lambda: conv(b.split(x, (4, x.channels - 4))[random.choice((0, 1))]),
            lambda: (conv(x), conv(x, size=3))[random.choice((0, 1))],
            lambda: b.multiply(b.average_pool(x, 3, 1, 1), b.weight(x.channels, 1, 1)),
        ][: random.choice((4, 15, 24))]
    )()


def token_block(b, x, random):
    def norm(y):
        return b.layer("LayerNormalization", y, b.weight(16), b.weight(16))

    def spelled_norm(y):
        centred = b.layer("Sub", y, b.layer("ReduceMean", y, axes=[-1]))
        variance = b.layer("ReduceMean", b.layer("Pow", centred, b.constant(2.0)), axes=[-1])
        unit = b.layer("Div", centred, b.layer("Sqrt", b.add(variance, b.constant(1e-5))))
        return b.add(b.multiply(unit, b.weight(16)), b.weight(16))

    def product(y):
        y = b.add(b.layer("MatMul", y, b.weight(16, 16)), b.weight(16))
        return b.activation(y, random.choice(("relu", "gelu", None)))

    return random.choice(
        [
            lambda: b.add(x, product(norm(x))),
            lambda: norm(b.add(x, product(x))),
            lambda: b.add(product(spelled_norm(x)), x),
            lambda: b.layer("MatMul", b.layer("MatMul", product(x), b.transpose(x, 0, 2, 1)), x),
            lambda: b.reshape(product(x), 1, 8, 16),
        ]
    )()


def candidate(seed, builder=GraphBuilder):
    random, b = Random(seed), builder(str(seed))
    if seed % 8 == 7:
        x = b.input((1, 8, 16))
        for _ in range(random.randint(2, 5)):
            x = token_block(b, x, random)
        return b.build(x)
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
    """A copy of a graph has no recipe, so it is lowered and fused as a whole."""
    for module, name in CACHES[:-1]:
        getattr(module, name).clear()
    return predicted(replace(candidate(seed, SpelledOut)), profile)


@pytest.mark.parametrize(("device", "runtime"), [*TARGETS, ("released", "onnxruntime")])
def test_a_candidate_is_predicted_from_its_parts_as_it_is_whole(released_profiles, device, runtime):
    profile, seeds = profile_of(device, runtime), range(40)
    graphs = list(map(candidate, seeds))
    assert 15 < sum(parts.outline_by_parts(x, profile) is not None for x in graphs) < len(graphs)
    assert [predicted(x, profile) for x in graphs] == [fresh(seed, profile) for seed in seeds]


@pytest.mark.parametrize("choice", ["first", "last"])
def test_a_runtime_that_fuses_one_of_several_readers_is_predicted_alike_too(choice):
    usual = profile_of("amd-epyc", "onnxruntime")
    rules = replace(usual.record.rules, several_consumers=BranchRule(choice, "assumed"))
    profile = replace(usual, record=replace(usual.record, rules=rules))
    graphs = list(map(candidate, range(60)))
    assert [predicted(x, profile) for x in graphs] == [
        predicted(replace(x), profile) for x in graphs
    ]


def test_layers_that_are_made_later_are_those_that_would_be_inferred_at_once(monkeypatch):
    later = [graph_to_data(candidate(seed)) for seed in range(60)]
    monkeypatch.setattr(Memo, "get", lambda self, key: None)
    assert later == [graph_to_data(candidate(seed, SpelledOut)) for seed in range(60)]


def test_a_candidate_of_known_segments_makes_no_layers():
    first, again = candidate(CHAIN), candidate(CHAIN)
    assert latpred.predict(first, "pi4") == latpred.predict(again, "pi4")
    assert "layers" not in vars(again)


@pytest.mark.parametrize(("device", "runtime"), TARGETS)
def test_many_candidates_share_passes_through_the_forests(device, runtime, monkeypatch):
    models = [*map(candidate, range(35)), "zoo:lenet", candidate(1)]
    alone = [latpred.predict(x, device, runtime=runtime) for x in models]
    passes, walk = [], Forests.leaves
    monkeypatch.setattr(Forests, "leaves", lambda *x: passes.append(1) or walk(*x))
    assert latpred.predict_many(iter(models), device, runtime=runtime) == alone
    assert len(passes) < len(models) - 10
    passes.clear()
    assert list(latpred.predict_each(models, device, runtime=runtime)) == alone
    assert len(passes) < len(models) - 10


def test_a_search_may_choose_its_next_candidate_from_the_last_result():
    queue, seen = [0, 1], []

    def candidates():
        while queue:
            yield candidate(queue.pop(0))

    for prediction in latpred.predict_each(candidates(), "pi4"):
        seen.append(int(prediction.model))
        queue += [seen[-1] + 2] * (seen[-1] < 4)
    assert seen == [0, 1, 2, 3, 4, 5]


def test_a_search_may_add_to_its_list_of_candidates_between_results():
    population, seen = [candidate(0), candidate(1)], []
    for prediction in latpred.predict_each(population, "pi4"):
        seen.append(int(prediction.model))
        population += [candidate(seen[-1] + 2)] * (seen[-1] < 4)
    assert seen == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("op", ["Dropout", "Identity"])
def test_a_layer_that_does_nothing_between_two_segments_costs_nothing(op):
    def latency_ms(between):
        b = GraphBuilder()
        x = between(b, b.conv(b.input((1, 3, 16, 16)), 16, 3))
        return latpred.predict(b.build(b.conv(x, 8)), "amd-epyc", runtime="litert").latency_ms

    assert latency_ms(lambda b, x: b.layer(op, x)) == pytest.approx(latency_ms(lambda b, x: x))


def test_kernels_are_a_tuple_however_they_are_first_read():
    def prediction():
        return latpred.predict(candidate(CHAIN), "pi4")

    kernels = prediction().kernels
    assert type(kernels) is tuple and sum(x.latency_ms for x in kernels) == float(prediction())
    assert deepcopy(prediction()).kernels == replace(prediction(), model="x").kernels == kernels
    assert len(asdict(prediction())["kernels"]) == len(prediction().to_dict()["kernels"])


def test_threads_and_profiles_share_caches_that_keep_filling_up(monkeypatch):
    profiles = [profile_of(*target) for target in TARGETS[:3]]
    cases = [(seed, profile) for seed in range(15) for profile in profiles]
    expected = [fresh(*case) for case in cases]
    for module, name in CACHES:
        monkeypatch.setattr(module, name, Memo(16))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: predicted(candidate(x[0]), x[1]), cases)) == expected
    assert all(0 < len(getattr(module, name)) <= 16 + 4 for module, name in CACHES)
