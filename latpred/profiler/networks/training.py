"""Random networks as people train them: in batches, and mostly with batch normalisation."""

from dataclasses import replace

from latpred.formats.torch.program import SETTINGS
from latpred.graph.batches import batch_axes, stretch, with_batch
from latpred.graph.learning import learned
from latpred.graph.operators import OPERATORS, macs_of
from latpred.graph.structure import Graph, Layer, Tensor
from latpred.lowering.rewriting import Rewriter, as_original
from latpred.lowering.training_form import training_form
from latpred.profiler.networks.blocks import Draws
from latpred.profiler.networks.generator import Limits, draws_for, random_network

_LACKING = frozenset(OPERATORS.keys() - SETTINGS.keys())
_MACS_PER_BYTE = 12  # about as long as a step takes to write and read it
_BATCHES = (2, 1024)
_LARGEST_BATCH_OF = 128  # of a network for images of the usual size


def training_network(seed: int, limits: Limits, is_whole: bool) -> Graph:
    """A stretch of a network has the large kernels of a large batch, in a step that stays short."""
    draw = draws_for(f"{seed}/training")
    family = draw.name("training_family")
    is_stretch = not is_whole and family != "small_images" and draw.chance("stretch")
    macs = limits.multiply_adds * draw.between("step_share")
    most = limits.multiply_adds if is_stretch else min(round(macs / 4), limits.multiply_adds)
    graph = random_network(seed, replace(limits, multiply_adds=most), _LACKING, family)
    graph = as_original(training_form(_with_habits(graph, draw), 1))
    graph = _drawn_stretch(graph, draw) if is_stretch else graph
    if family == "cnn" and draw.chance("channels_last"):
        graph = _with_channels_last(graph)
    size = sum(tensor.size_bytes for tensor in graph.consumers)
    batch = min(
        macs / (sum(map(macs_of, graph.layers)) + _MACS_PER_BYTE * size),
        limits.activation_bytes / size,
        _BATCHES[1] if family == "small_images" else _LARGEST_BATCH_OF,
    )
    return with_batch(graph, max(int(batch), _BATCHES[0]))


def _drawn_stretch(graph: Graph, draw: Draws) -> Graph:
    """Early ones more often, since their large images take most of a step."""
    axes = batch_axes(graph)
    starts = [index for index, layer in enumerate(graph.layers) if learned(layer)]
    for _ in range(20):
        start = starts[int(len(starts) * (draw.between("stretch_place") - 1) ** 1.3)]
        part = stretch(graph, start, start + round(draw.between("stretch_layers")))
        if part.outputs and all(axes.get(t) == 0 and t.shape[0] == 1 for t in part.inputs):
            return part
    return graph


def _with_habits(graph: Graph, draw: Draws) -> Graph:
    """Exporters fold batch normalisation away and drop dropout, so the generator draws neither."""
    out, normalises, drops = Rewriter(graph), draw.chance("batch_norms"), draw.chance("dropout")
    for layer in graph.layers:
        if normalises and layer.op == "Conv" and layer.output.shape[2] > 1:
            state = [out.weight(layer.output.shape[1:2], None) for _ in range(4)]
            _follow(out, replace(layer, inputs=layer.inputs[:2]), "BatchNormalization", state)
        elif drops and layer.op in ("Flatten", "Softmax", "Gather"):
            _follow(out, layer, "Dropout", [])
        else:
            out.keep(layer)
    return out.finish()


def _with_channels_last(graph: Graph) -> Graph:
    """One normalisation over the channels is enough to leave them last in memory."""
    out, is_due = Rewriter(graph), True
    for layer in graph.layers:
        if not (is_due and layer.op == "Conv" and len(layer.output.shape) == 4):
            out.keep(layer)
            continue
        is_due, (batch, channels, *sides) = False, layer.output.shape
        image = replace(layer.output, name=out.fresh_name())
        rows, normalised = (
            replace(image, name=out.fresh_name(), shape=(batch, *sides, channels)) for _ in range(2)
        )
        affine = [out.weight((channels,), None) for _ in range(2)]
        out.keep(replace(layer, outputs=(image,)))
        out.make("Transpose", (image,), (rows,), {"perm": (0, 2, 3, 1)})
        out.make("LayerNormalization", (rows, *affine), (normalised,), {"axis": -1})
        out.make("Transpose", (normalised,), layer.outputs, {"perm": (0, 3, 1, 2)})
    return as_original(out.finish())


def _follow(out: Rewriter, layer: Layer, op: str, weights: list[Tensor]) -> None:
    between = replace(layer.output, name=out.fresh_name())
    out.keep(replace(layer, outputs=(between,)))
    out.make(op, (between, *weights), layer.outputs, {})
