"""A module's graph and its cuts, for the planner."""

from copy import deepcopy
from dataclasses import replace

from torch import nn

from latpred.errors import ModelError
from latpred.formats.onnx.reader import read_onnx
from latpred.formats.options import InputOptions
from latpred.formats.torch.export import exported
from latpred.graph.structure import Graph
from latpred.lowering.training_form import training_form
from latpred.training.planning.cuts import TrainingCut, cuts_of
from latpred.training.running.cutting import TorchTensorSpec, Traced


def graph_and_cuts(
    module: nn.Module, traced: Traced | None, spec: TorchTensorSpec, batch: int
) -> tuple[Graph, list[TrainingCut]]:
    """Export a module. What crosses each cut becomes an output, which shows where it lies."""
    cuts = traced.cuts if traced else {}
    try:
        shown = deepcopy(traced.part(shown=cuts) if traced else module).train()
        whole = read_onnx(exported(shown, (spec.zeros(2),), ["input"]), "model", InputOptions())
    except Exception as error:  # the exporter has many types of error
        raise ModelError(
            f"PyTorch cannot export the model, so it cannot be predicted: {str(error)[:300]}"
        ) from error
    graph = training_form(replace(whole, outputs=whole.outputs[:1]), batch)
    ends = {name: end for end, x in enumerate(graph.layers, 1) for name in x.stands_for}
    for layer in whole.layers:  # one that was dropped ends where its input does
        makers = (whole.producers[t].name for t in layer.activations if t in whole.producers)
        ends.setdefault(layer.name, max((ends[name] for name in makers), default=0))
    outputs, names = iter(whole.outputs[1:]), {}
    for position, name in cuts.items():
        own = [next(outputs) for _ in (traced.crossing(position) if traced else ())]
        names[max(ends[whole.producers[tensor].name] for tensor in own)] = name
    return graph, cuts_of(graph, names)
