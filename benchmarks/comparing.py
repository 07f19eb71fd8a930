"""Whether `compare` puts a single edit of a real model first, when no name and no order is kept."""

import argparse
import random
from collections.abc import Callable
from graphlib import TopologicalSorter

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

import latpred
from benchmarks.setting import clean_setting, report
from latpred.graph.operators import kind_of, operator_of
from latpred.graph.structure import Graph, Layer, Shape
from latpred.graph.traits import Category
from latpred.loading.models import load_model

MODELS = (
    *("resnet18", "mobilenetv2_100", "mobilenetv3_large_100", "efficientnet_b0", "densenet121"),
    *("inception_v3", "hrnet_w18_small", "convnext_atto", "deit_tiny_patch16_224", "bert_mini"),
)
# Changes the file at this layer, and gives the edited nodes' names. None if it does not apply.
Edit = Callable[[GraphProto, NodeProto, Layer, Graph], list[str] | None]


def _weight(file: GraphProto, shape: Shape) -> str:
    name = f"edited{len(file.initializer)}"
    file.initializer.append(numpy_helper.from_array(np.full(shape, 0.01, np.float32), name))
    return name


def _is_plain(layer: Layer) -> bool:
    return kind_of(layer) in ("Conv", "MatMul") and bool(layer.weights)


def larger_kernel(file: GraphProto, node: NodeProto, layer: Layer, _: Graph) -> list[str] | None:
    if layer.op != "Conv" or not layer.weights:
        return None
    shape = layer.input(1).shape
    node.input[1] = _weight(file, (*shape[:2], *(size + 2 for size in shape[2:])))
    for attribute in node.attribute:
        more = {"kernel_shape": 2, "pads": 1}.get(attribute.name, 0)
        attribute.ints[:] = [size + more for size in attribute.ints]
    return [node.name]


def wider(file: GraphProto, node: NodeProto, layer: Layer, graph: Graph) -> list[str] | None:
    """Twice the channels between two convolutions."""
    chain = [layer]
    while len(readers := graph.consumers[chain[-1].output]) == 1:
        chain.append(readers[0])
        if operator_of(readers[0].op).category is not Category.ACTIVATION:
            break
    if len(chain) < 2 or not kind_of(layer) == kind_of(chain[-1]) == "Conv":
        return None
    first, second = layer.input(1).shape, chain[-1].input(1).shape
    node.input[1:] = [_weight(file, (2 * first[0], *first[1:])), _weight(file, (2 * first[0],))]
    reader = next(x for x in file.node if x.name == chain[-1].name)
    reader.input[1] = _weight(file, (second[0], 2 * second[1], *second[2:]))
    return [node.name, reader.name]


def other_activation(_: GraphProto, node: NodeProto, layer: Layer, __: Graph) -> list[str] | None:
    if operator_of(layer.op).category is not Category.ACTIVATION:
        return None
    node.op_type = "Tanh"
    del node.input[1:], node.attribute[:]
    return [node.name]


def added_block(file: GraphProto, node: NodeProto, layer: Layer, _: Graph) -> list[str] | None:
    if not _is_plain(layer):
        return None
    size = layer.output.channels if layer.op == "Conv" else layer.output.shape[-1]
    shape = (size, size, 1, 1) if layer.op == "Conv" else (size, size)
    end, node.output[0] = node.output[0], "start"
    block = [
        helper.make_node(layer.op, ["start", _weight(file, shape)], ["mixed"], "mix"),
        helper.make_node("Relu", ["mixed"], ["branch"], "activate"),
        helper.make_node("Add", ["start", "branch"], [end], "join"),
    ]
    file.node.extend(block)
    return [x.name for x in block]


def removed_layer(file: GraphProto, node: NodeProto, layer: Layer, _: Graph) -> list[str] | None:
    if not operator_of(layer.op).mixes_values or layer.input().shape != layer.output.shape:
        return None
    for reader in file.node:
        reader.input[:] = [node.input[0] if x == node.output[0] else x for x in reader.input]
    file.node.remove(node)
    return [layer.name]


EDITS: tuple[Edit, ...] = (larger_kernel, wider, other_activation, added_block, removed_layer)


def disguise(model: ModelProto, rng: random.Random) -> dict[str, str]:
    """Gives everything a random name, and the nodes a random valid order. Returns the names."""
    file, names = model.graph, dict[str, str]()

    def renamed(name: str) -> str:
        return name and names.setdefault(name, f"n{rng.getrandbits(48):x}")

    del file.value_info[:]
    for item in (*file.input, *file.output, *file.initializer):
        item.name = renamed(item.name)
    for node in file.node:
        node.name = renamed(node.name or f"node of {node.output[0]}")
        node.input[:], node.output[:] = [*map(renamed, node.input)], [*map(renamed, node.output)]
        del node.metadata_props[:]
    makers = {name: n for n, node in enumerate(file.node) for name in node.output}
    sorter = TopologicalSorter(
        {n: [makers[x] for x in node.input if x in makers] for n, node in enumerate(file.node)}
    )
    sorter.prepare()
    ready, ordered = list[int](), []
    while sorter.is_active():
        ready += sorter.get_ready()
        sorter.done(chosen := ready.pop(rng.randrange(len(ready))))
        ordered.append(NodeProto.FromString(file.node[chosen].SerializeToString()))
    del file.node[:]
    file.node.extend(ordered)
    return names


def edited(old: ModelProto, first: int, rng: random.Random) -> tuple[ModelProto, str, set[str]]:
    """The first kind of edit that applies, at a random layer, and the names that show it."""
    graph, new = load_model(old).graph, ModelProto()
    new.CopyFrom(old)
    nodes = {node.name: node for node in new.graph.node}
    layers = [layer for layer in graph.layers if layer.name in nodes]
    for edit in (*EDITS[first:], *EDITS[:first]):
        for layer in rng.sample(layers, len(layers)):
            if touched := edit(new.graph, nodes[layer.name], layer, graph):
                names = disguise(new, rng)
                return new, edit.__name__, {names.get(name, name) for name in touched}
    raise AssertionError("a block can be added to any of the models")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="amd-epyc", help="a shipped profile")
    args = parser.parse_args()
    rng, first, alone = random.Random(args.seed), 0, 0
    with clean_setting(MODELS[: args.edits]) as paths:
        for number in range(args.edits):
            old = onnx.load(path := paths[number % len(paths)])
            disguise(old, rng)
            new, edit, names = edited(old, (number + 2 * (number // len(paths))) % len(EDITS), rng)
            changes = latpred.compare(old, new, args.device).changes
            is_edit = [not names.isdisjoint(change.layers) for change in changes]
            first += is_edit[0]
            alone += all(
                found or change.kind in ("shifted", "rest")
                for found, change in zip(is_edit, changes, strict=True)
            )
            print(
                f"{path.stem:22} {edit:17} {'first' if is_edit[0] else 'NOT FIRST':9} "
                f"{changes[0].change_ms:+7.3f} ms {changes[0].kind}: {changes[0].description}"
            )
    count = args.edits
    print(f"No other layer is called edited: {alone} of {count}")
    report("The edit is first", f"{first} of {count}", "≥ 19 of 20", first >= 0.95 * count)


if __name__ == "__main__":
    main()
