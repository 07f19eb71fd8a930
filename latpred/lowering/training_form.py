"""A graph as PyTorch's modules run it, which exporters write as several layers each."""

from dataclasses import replace

from latpred.errors import ModelError
from latpred.graph.batches import with_batch
from latpred.graph.precision import EIGHT_BIT
from latpred.graph.structure import Dialect, Graph, Layer
from latpred.lowering.activations import collapse_activations
from latpred.lowering.conversion import lower
from latpred.lowering.rewriting import Rewriter, only_reader, origins_of


def training_form(graph: Graph, batch: int) -> Graph:
    """The graph as PyTorch trains it. Raises `ModelError` if it is quantised."""
    if any(t.dtype in EIGHT_BIT for layer in graph.layers for t in layer.outputs):
        raise ModelError("A quantised model cannot be trained. Give its float form.")
    whole = collapse_activations(lower(graph, Dialect.ONNX))
    out, merged = Rewriter(whole), dict[Layer, Layer]()
    for layer in whole.layers:
        follower = only_reader(whole, layer.output)
        if layer not in merged and follower and (joined := _joined(layer, follower)):
            origins = origins_of((layer, follower))
            merged[follower] = replace(joined, outputs=follower.outputs, origins=origins)
        elif layer.op == "Identity" and layer.output not in whole.outputs:
            out.bypass(layer)
        else:
            out.keep(merged.get(layer, layer))
    return with_batch(out.finish(), batch)


def _joined(layer: Layer, follower: Layer) -> Layer | None:
    if (layer.op, follower.op) == ("Sigmoid", "Mul") and layer.input() in follower.inputs:
        return replace(follower, op="Swish", inputs=layer.inputs)
    is_linear = layer.op == "MatMul" and layer.weights == layer.inputs[1:]
    biases = [t for t in follower.weights if t.shape == layer.output.shape[-1:]]
    if is_linear and len(layer.input(1).shape) == 2 and follower.op == "Add" and biases:
        return replace(layer, inputs=(*layer.inputs, *biases))
    return None
