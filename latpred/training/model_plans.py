"""Plans the training of whatever a user calls a model. Only a module needs PyTorch for that."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from latpred.errors import ModelError
from latpred.formats.options import InputOptions
from latpred.graph.structure import Graph
from latpred.loading.factories import is_factory, made_by
from latpred.loading.models import ModelLike, load_model
from latpred.training.planning.cuts import TrainingCut, cuts_of
from latpred.training.planning.fleet import Fleet
from latpred.training.planning.planner import TrainingPlans, rank_plans
from latpred.training.schemes import Scheme


def plans_for(
    model: ModelLike, options: InputOptions, fleet: Fleet, schemes: Sequence[Scheme], min_depth: int
) -> TrainingPlans:
    """Load a model, find its cuts and rank each scheme at each."""
    name, graph, cuts, notes = _with_cuts(model, options)
    plans = rank_plans(name, graph, cuts, fleet, schemes, min_depth)
    return replace(plans, warnings=(*notes, *plans.warnings))


def _with_cuts(
    model: Any, options: InputOptions
) -> tuple[str, Graph, list[TrainingCut], list[str]]:
    """A module's cuts have the names by which `train` knows them."""
    module = made_by(model) if is_factory(model) else model
    loaded = load_model(module, options)
    name, graph = model if is_factory(model) else loaded.name, loaded.graph
    if not hasattr(module, "forward"):
        return name, graph, cuts_of(graph), []
    from latpred.training.running.cutting import TorchTensorSpec, Traced
    from latpred.training.running.module_graph import graph_and_cuts

    (batch, *shape), module = graph.inputs[0].shape, deepcopy(module)
    spec = TorchTensorSpec.of_sample(shape, graph.inputs[0].dtype)
    try:
        return name, *graph_and_cuts(module, Traced(module, spec), spec, batch), []
    except ModelError as error:
        return name, graph, [], [str(error)]
