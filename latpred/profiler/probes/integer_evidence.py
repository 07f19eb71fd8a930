"""Detects from executed graphs which quantised layers a runtime runs on integers."""

from collections.abc import Callable, Iterator, Sequence

from latpred.device.runner import ExecutedKernel
from latpred.fusion.rules import IntegerRule, ObstacleRule
from latpred.graph.builder import GraphBuilder
from latpred.graph.operators import operator_of
from latpred.graph.structure import Graph, Layer
from latpred.lowering.integer_decomposition import decompose_integers
from latpred.lowering.integer_layers import ACTIVATION, ODD_BIAS, SHARED, Obstacle
from latpred.lowering.quantising import quantised, with_dynamic_weights
from latpred.lowering.rewriting import Rewriter
from latpred.profiler.probes.graphs import ProbeBuilder, declared

# The kernels that the runtime made of a probe, or None if the probe could not be run.
Inspect = Callable[[Graph], Sequence[ExecutedKernel] | None]
_CHANNELS = 64


def detect_integers(inspect: Inspect) -> tuple[IntegerRule, ...]:
    """The operators that are fused with the conversions around them."""
    rules = []
    for form, kinds in declared()["integers"].items():
        for kind in kinds:
            build = ProbeBuilder(form, _CHANNELS)
            probe = build.finish(build.head(kind, "plain"))
            (layer,) = probe.steps[0]
            graph = decompose_integers(quantised(probe.graph, "uint8", [layer]))
            if _takes_in_dequantiser(inspect, graph, layer.name):
                rules.append(IntegerRule(layer.op, "executed with the DequantizeLinear before it"))
    return (*rules, *_dynamic_rules(inspect))


def detect_obstacles(inspect: Inspect) -> tuple[ObstacleRule, ...]:
    """What keeps the runtime from running a quantised layer on integers."""
    return tuple(
        ObstacleRule(obstacle, "a Conv is executed apart from the DequantizeLinear before it")
        for obstacle, graph, name in _obstacle_probes()
        if _takes_in_dequantiser(inspect, graph, name) is False
    )


def _together(inspect: Inspect, graph: Graph, *layers: Layer) -> bool | None:
    if (kernels := inspect(graph)) is None:
        return None
    return any(all(layer.name in kernel.layers for layer in layers) for kernel in kernels)


def _takes_in_dequantiser(inspect: Inspect, graph: Graph, name: str) -> bool | None:
    layer = next(layer for layer in graph.layers if layer.name == name)
    return _together(inspect, graph, graph.producers[layer.input()], layer)


def _dynamic_rules(inspect: Inspect) -> Iterator[IntegerRule]:
    b = GraphBuilder("probe")
    product = b.layer("MatMul", b.input((1, 8, _CHANNELS)), b.weight(_CHANNELS, _CHANNELS))
    window = b.conv(b.input((1, _CHANNELS, 4, 4)), _CHANNELS, bias=False)
    ends = (b.layer("Softmax", result, axis=1) for result in (product, window))
    graph = decompose_integers(with_dynamic_weights(b.build(*ends)))
    for layer in graph.layers:
        if operator_of(layer.op).dynamic_form_of:
            (cast,) = graph.consumers[layer.output]
            if _together(inspect, graph, layer, cast, *graph.consumers[cast.output]):
                yield IntegerRule(layer.op, "executed with the Cast and the Mul after it")


def _obstacle_probes() -> Iterator[tuple[Obstacle, Graph, str]]:
    """Each is a convolution that has the obstacle, and its name."""
    for obstacle, dtype in (
        *((shared, dtype) for dtype, shared in SHARED.items()),
        (ODD_BIAS, "uint8"),
        (ACTIVATION, "uint8"),
    ):
        b = GraphBuilder("probe")
        y = b.conv(b.layer("Softmax", b.input((1, _CHANNELS, 4, 4)), axis=1), _CHANNELS)
        readers = [b.conv(y, _CHANNELS) for _ in range(2 if obstacle in SHARED.values() else 1)]
        floats = b.build(*(b.layer("Softmax", reader, axis=1) for reader in readers))
        convolutions = [layer for layer in floats.layers if layer.op == "Conv"]
        odd = convolutions[:1] if obstacle == ODD_BIAS else []
        graph = decompose_integers(quantised(floats, dtype, convolutions), [x.name for x in odd])
        name = convolutions[0].name
        yield obstacle, _with_relu_after(graph, name) if obstacle == ACTIVATION else graph, name


def _with_relu_after(graph: Graph, name: str) -> Graph:
    """Where zero is the lowest integer, as exporters that keep the Relu leave it."""
    out = Rewriter(graph)
    for layer in graph.layers:
        source = graph.producers.get(layer.input())
        if source and source.name == name:
            rectified = out.insert("Relu", layer.input())
            out.become(layer, layer.op, rectified, layer.input(1), out.constant(0, "uint8"))
        else:
            out.keep(layer)
    return out.finish()
