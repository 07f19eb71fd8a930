import random
from dataclasses import replace

import pytest

from latpred import GraphBuilder
from latpred.graph import matching
from latpred.graph.matching import match_layers, signature_of
from latpred.zoo.names import build_zoo_model


def disguised(graph, seed=0):
    """Without its names, and in another valid order."""
    rng, depths = random.Random(seed), {}
    for layer in graph.layers:
        sources = [depths[graph.producers[x]] for x in layer.activations if x in graph.producers]
        depths[layer] = max(sources, default=0) + rng.uniform(0.1, 1)
    layers = sorted(graph.layers, key=depths.get)
    return replace(graph, layers=tuple(replace(x, name=f"n{rng.random()}") for x in layers))


def edits(old, new):
    """The operators that were removed, added and changed."""
    pairs = match_layers(old, new)
    kept = set(pairs.values())
    assert len(kept) == len(pairs)
    return (
        sorted(x.op for x in old.layers if x not in pairs),
        sorted(x.op for x in new.layers if x not in kept),
        sorted(x.op for x, y in pairs.items() if signature_of(x) != signature_of(y)),
    )


def blocks(kernels, channels=16, activation="relu"):
    b = GraphBuilder("blocks")
    x = b.conv(b.input((1, 3, 16, 16)), channels, 3)
    for kernel in kernels:
        x = b.add(x, b.conv(b.conv(x, channels, kernel, activation=activation), channels))
    return b.build(b.dense(b.global_average_pool(x), 10))


def branches(kernels):
    b = GraphBuilder("branches")
    x = b.input((1, 8, 8, 8))
    return b.build(b.concat(*(b.conv(b.conv(x, 8, activation="relu"), 8, k) for k in kernels)))


@pytest.mark.parametrize("name", ["resnet50", "shufflenet_v2", "bert"])
def test_names_and_order_do_not_matter_and_connections_are_kept(name):
    old = build_zoo_model(f"zoo:{name}")
    pairs = match_layers(old, new := disguised(old))
    assert [pairs[x].output for x in old.layers] == [x.output for x in old.layers]
    assert len(pairs) == len(new.layers)


BLOCK = ["Add", "Conv", "Conv", "Relu"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (blocks([3] * 6), blocks([3, 3, 5, 3, 3, 3]), ([], [], ["Conv"])),
        (blocks([3] * 6), blocks([5, 3, 3, 3, 3, 5]), ([], [], ["Conv"] * 2)),
        (blocks([3] * 6), blocks([3] * 5), (BLOCK, [], [])),
        (blocks([3, 3, 3]), blocks([3, 7, 3, 3]), ([], BLOCK, [])),
        (blocks([3, 5, 5, 7, 3, 3]), blocks([1, 5, 5, 7, 3, 9, 3]), ([], BLOCK, ["Conv"])),
        (blocks([3] * 4), blocks([3] * 4, activation="tanh"), ([], [], ["Relu"] * 4)),
        (blocks([3] * 4), blocks([3] * 4, activation=None), (["Relu"] * 4, [], [])),
        (branches([1, 3, 3, 5]), branches([5, 3, 1, 3]), ([], [], [])),
        (branches([1, 3, 3, 5]), branches([5, 7, 1, 3]), ([], [], ["Conv"])),
    ],
)
def test_it_finds_the_edits_and_no_others(old, new, expected):
    assert edits(old, disguised(new)) == expected


def test_another_width_pairs_every_layer_with_its_own():
    old, new = (build_zoo_model(f"zoo:mobilenet_v2,width={x}") for x in (1, 0.75))
    assert match_layers(old, new) == dict(zip(old.layers, new.layers, strict=True))


def test_names_say_which_of_equal_blocks_was_removed():
    old, new = blocks([3] * 3), blocks([3] * 2)
    kept = [*old.layers[:5], *old.layers[9:]]
    named = [replace(x, name=y.name) for x, y in zip(new.layers, kept, strict=True)]
    assert set(match_layers(old, replace(new, layers=tuple(named)))) == set(kept)


@pytest.mark.parametrize("build", [blocks, branches])
def test_the_work_grows_as_the_model_does(build, monkeypatch):
    visits, unpaired = [], matching._Side.unpaired

    def counted(side, numbers):
        return unpaired(side, (visits.append(n) or n for n in numbers))

    monkeypatch.setattr(matching._Side, "unpaired", counted)
    counts = []
    for size in (20, 160):
        match_layers(build([3] * size), build([5, 3, 3, 3] * (size // 4)))
        counts.append(len(visits) - sum(counts))
    assert counts[1] < 10 * counts[0]


def test_the_head_is_not_taken_for_the_start_of_an_added_block():
    def stack(width, depth):
        b = GraphBuilder("stack")
        x = b.input((1, width))
        for _ in range(depth):
            x = b.add(x, b.dense(b.dense(x, 4 * width, activation="relu"), width))
        return b.build(b.dense(x, 1000))

    old, new = stack(16, 2), disguised(stack(24, 3))
    assert match_layers(old, new)[old.layers[-1]] is new.layers[-1]
