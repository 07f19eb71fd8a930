"""A network as it would be without the transposes that its author can avoid."""

from dataclasses import replace

from latpred.graph.parameters import permutation
from latpred.graph.structure import Dialect, Graph, Layer, Tensor
from latpred.lowering.rewriting import Rewriter, is_pointwise, keeps_element_order, only_reader

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def boundary_transposes(graph: Graph) -> list[Layer]:
    """Those that only reorder one of the model's inputs or outputs."""
    first = [only_reader(graph, x) for x in graph.inputs]
    last = [graph.producers.get(x) for x in graph.outputs if not graph.consumers.get(x)]
    return [
        layer
        for layer in dict.fromkeys((*first, *last))
        if layer and _order_of(layer) and not keeps_element_order(layer.input(), _order_of(layer))
        if not (layer.input() in graph.inputs and layer.output in graph.outputs)
    ]


def without_boundary_transposes(graph: Graph, transposes: list[Layer]) -> Graph:
    """Its inputs and outputs have the other order."""
    given = {x.input(): x.output for x in transposes if x.input() in graph.inputs}
    taken = {x.output: x.input() for x in transposes if x.input() not in given}
    return replace(
        graph,
        inputs=tuple(given.get(x, x) for x in graph.inputs),
        outputs=tuple(taken.get(x, x) for x in graph.outputs),
        layers=tuple(x for x in graph.layers if x not in transposes),
    )


def channels_last_layers(graph: Graph) -> list[Layer]:
    """Stretches that turn an image to NHWC and back, only for LayerNorm or linear layers."""
    if graph.dialect is not Dialect.ONNX:
        return []
    starts = (layer for layer in graph.layers if _order_of(layer) == _TO_NHWC)
    found = {layer for start in starts for layer in _round_trip(graph, start)}
    return [layer for layer in graph.layers if layer in found]


def _round_trip(graph: Graph, start: Layer) -> set[Layer]:
    layers, turned = {start}, [start.output]
    for tensor in turned:  # which grows
        if tensor in graph.outputs:
            return set()
        for reader in graph.consumers[tensor]:
            if reader not in layers and _order_of(reader) != _TO_NCHW:
                if not _works_on_each_pixel(reader):
                    return set()
                turned.append(reader.output)
            layers.add(reader)
    read = {x for layer in layers - {start} for x in layer.activations}
    return layers if read.issubset(turned) else set()


def _order_of(layer: Layer) -> tuple[int, ...]:
    return tuple(permutation(layer)) if layer.op == "Transpose" else ()


def _works_on_each_pixel(layer: Layer) -> bool:
    if layer.op == "MatMul":
        return layer.input(1).constant and len(layer.input(1).shape) == 2
    if layer.op == "LayerNormalization":
        return len(layer.outputs) == 1 and layer.attrs.get("axis", -1) in (-1, 3)
    return is_pointwise(layer) and all(len(x.shape) <= 1 for x in layer.weights)


def kept_channels_first(graph: Graph, stretches: list[Layer]) -> Graph:
    """Their LayerNorms become BatchNorms, and their linear layers 1x1 convolutions."""
    out, chosen = Rewriter(graph), set(stretches)
    upright: dict[Tensor | None, Tensor] = {}
    for old in graph.layers:
        if old not in chosen:
            out.keep(old)
            continue
        layer = replace(old, inputs=tuple(upright.get(x, x) for x in old.inputs))
        if layer.op == "Transpose":
            out.bypass(layer)
            continue
        batch, height, width, channels = old.output.shape
        upright[old.output] = replace(old.output, shape=(batch, channels, height, width))
        layer = replace(layer, outputs=(upright[old.output],))
        if layer.op == "MatMul":
            weight = out.weight((channels, layer.input(1).shape[0], 1, 1), None)
            out.become(layer, "Conv", layer.input(), weight)
        elif layer.op == "LayerNormalization":
            vectors = (out.weight((channels,), None) for _ in range(4))
            out.become(layer, "BatchNormalization", layer.input(), *vectors)
        else:
            by_channel: dict[Tensor | None, Tensor] = {
                x: out.reshaped(x, (x.elements, 1, 1)) for x in layer.weights if x.elements > 1
            }
            out.keep(replace(layer, inputs=tuple(by_channel.get(x, x) for x in layer.inputs)))
    return out.finish()
