"""Turns ONNX's three encodings of a quantised layer into one integer layer."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from latpred.graph.operators import OPERATORS, operator_of
from latpred.graph.precision import EIGHT_BIT, WEIGHTS_ONLY
from latpred.graph.structure import Graph, Layer, Tensor
from latpred.lowering.rewriting import only_reader, origins_of, without

# What may keep a runtime from running a layer on integers.
Obstacle = Literal[
    "an int8 tensor with several readers",
    "a uint8 tensor with several readers",
    "a bias with a scale of its own",
    "an activation before the quantiser",
]
SHARED: dict[str, Obstacle] = {
    "int8": "an int8 tensor with several readers",
    "uint8": "a uint8 tensor with several readers",
}
ODD_BIAS: Obstacle = "a bias with a scale of its own"
ACTIVATION: Obstacle = "an activation before the quantiser"
_SHOWING_INTEGERS = {"DequantizeLinear"} | {
    op for op, row in OPERATORS.items() if row.float_form or row.dynamic_form_of
}


@dataclass(frozen=True)
class Abilities:
    ops: Collection[str] = ()  # that are fused with the conversions around them
    obstacles: Collection[Obstacle] = ()
    converts_weights: bool = False  # whether a float layer's integer weights may cost it time


@dataclass(frozen=True)
class _Group:
    layer: Layer
    before: Sequence[Layer]  # which other layers may read too
    own: Sequence[Layer]


def with_integer_layers(graph: Graph, abilities: Abilities) -> Graph:
    """A conversion that only integer layers read goes to the first of them."""
    if _SHOWING_INTEGERS.isdisjoint([x.op for x in graph.layers]) and not graph.dequantisers:
        return graph
    groups, taken = {}, set[Layer]()
    for layer in graph.layers:
        if layer.op in abilities.ops and layer not in taken:
            find = _dynamic if operator_of(layer.op).dynamic_form_of else _between_conversions
            if (group := find(graph, layer, abilities)) and taken.isdisjoint(group.own):
                groups[layer] = group
                taken.update(group.own)
    exposed = set(graph.outputs)
    unclaimed = {
        layer
        for layer in {layer for group in groups.values() for layer in group.before}
        if all(t not in exposed and taken.issuperset(graph.consumers[t]) for t in layer.outputs)
    }
    taken |= unclaimed
    layers = []
    for layer in graph.layers:
        if group := groups.get(layer):
            claimed = [x for x in dict.fromkeys(group.before) if x in unclaimed]
            unclaimed.difference_update(claimed)
            layers.append(replace(group.layer, origins=origins_of([*claimed, *group.own])))
        elif layer not in taken:
            layers.append(_alone(graph, layer, abilities))
    return replace(graph, layers=tuple(layers))


def _alone(graph: Graph, layer: Layer, abilities: Abilities) -> Layer:
    operator = operator_of(layer.op)
    if operator.float_form and not layer.channels_last:
        op, kept = operator.float_form.op, operator.float_form.operands
        inputs = layer.inputs[kept] if isinstance(kept, slice) else map(layer.optional, kept)
        attrs = without(layer.attrs, "channels_last", "opset")
        plain = replace(layer, op=op, inputs=tuple(filter(None, inputs)), attrs=attrs)
        return plain if plain.activations else layer
    if abilities.converts_weights and operator.affine and layer.input(1) in graph.dequantisers:
        return replace(layer, attrs={**layer.attrs, WEIGHTS_ONLY: 1})
    return layer


def _dequantiser(graph: Graph, tensor: Tensor) -> Layer | None:
    layer = (graph.dequantisers if tensor.constant else graph.producers).get(tensor)
    return layer if layer and layer.op == "DequantizeLinear" else None


def _between_conversions(graph: Graph, layer: Layer, abilities: Abilities) -> _Group | None:
    operator = operator_of(layer.op)
    data = layer.inputs if operator.quantises_constants else layer.inputs[: 1 + operator.affine]
    sources = {t: x for t in layer.inputs if t and (x := _dequantiser(graph, t))}
    if not all(t in sources and sources[t].input().dtype in EIGHT_BIT for t in data):
        return None
    before = [source for tensor, source in sources.items() if not tensor.constant]
    after, results, obstacles = [], [], set[Obstacle]()
    for tensor in layer.outputs:
        reader = only_reader(graph, tensor)
        if reader and operator_of(reader.op).clamps and len(reader.activations) == 1:
            after.append(reader)
            obstacles.add(ACTIVATION)
            reader = only_reader(graph, reader.output)
        if not reader or reader.op != "QuantizeLinear" or reader.output.dtype not in EIGHT_BIT:
            return None
        after.append(reader)
        results.append(reader.output)
    if any(len(conversion.activations) != 1 for conversion in (*before, *after)):
        return None
    for tensor in (*(source.activations[0] for source in before), *results):
        if sum(len(graph.consumers[x.output]) or 1 for x in graph.consumers[tensor]) > 1:
            obstacles.add(SHARED.get(tensor.dtype, SHARED["int8"]))
    if layer.op == "Conv" and _has_odd_bias([sources.get(t) for t in layer.inputs if t]):
        obstacles.add(ODD_BIAS)
    if not obstacles.isdisjoint(abilities.obstacles):
        return None
    inputs = tuple(sources[t].input() if t in sources else t for t in layer.inputs)
    return _Group(replace(layer, inputs=inputs, outputs=tuple(results)), before, [layer, *after])


def _has_odd_bias(dequantisers: Sequence[Layer | None]) -> bool:
    """Integer sums have the product of the operands' scales. Long vectors of them are not read."""
    scales = [s.value for x in dequantisers if x and (s := x.optional(1)) and s.value is not None]
    if len(scales) != 3 or len({scale.size for scale in scales} - {1}) > 1:
        return False
    expected = scales[0].ravel() * scales[1].ravel()
    return bool(np.any(abs(scales[2].ravel() - expected) > 1e-6 + 0.01 * abs(expected)))


def _dynamic(graph: Graph, layer: Layer, abilities: Abilities) -> _Group | None:
    """The integer product, its conversion to float, its scaling, and perhaps a bias."""
    quantiser, cast = graph.producers.get(layer.input()), only_reader(graph, layer.output)
    if not quantiser or quantiser.op != "DynamicQuantizeLinear" or not layer.input(1).constant:
        return None
    scaling = only_reader(graph, cast.output) if cast and cast.op == "Cast" else None
    if not cast or not scaling or scaling.op != "Mul" or len(scaling.activations) != 2:
        return None
    scales = graph.producers.get(scaling.activations[scaling.activations[0] is cast.output])
    if not scales or scales.activations != quantiser.outputs[1:2]:
        return None
    if only_reader(graph, scales.output) is not scaling:
        return None
    own, inputs = [scales, layer, cast, scaling], [quantiser.input(), layer.input(1)]
    shift = only_reader(graph, scaling.output)
    features = layer.output.shape[1:2] if layer.op == "ConvInteger" else layer.output.shape[-1:]
    if shift and shift.op == "Add" and [t.elements for t in shift.weights] == list(features):
        own.append(shift)
        inputs.append(replace(shift.weights[0], shape=features, value=None))
    op = operator_of(layer.op).dynamic_form_of or layer.op
    whole = replace(layer, op=op, inputs=tuple(inputs), outputs=own[-1].outputs)
    return _Group(whole, [quantiser], own)
