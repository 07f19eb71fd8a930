"""Choosing a scheme and a cut before training."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from latpred.api.batches import USUAL_BATCH
from latpred.errors import ModelError
from latpred.files import FilePath, path_of
from latpred.formats.options import InputOptions, Shapes, Values, input_options
from latpred.graph.structure import Graph
from latpred.loading.factories import is_factory, made_by
from latpred.loading.models import ModelLike, load_model
from latpred.placement.io.cluster_file import read_cluster
from latpred.quantities import one_of, whole_number
from latpred.training.planning.cuts import TrainingCut, cuts_of
from latpred.training.planning.fleet import fleet_of
from latpred.training.planning.planner import TrainingPlans, rank_plans
from latpred.training.schemes import SCHEMES


def plan_training(
    model: "ModelLike",
    cluster: FilePath,
    *,
    batch: int = USUAL_BATCH,
    samples: int | None = None,
    min_depth: int = 1,
    schemes: Sequence[str] | None = None,
    shapes: Shapes = None,
    values: Values = None,
    plot: FilePath | None = None,
) -> TrainingPlans:
    """The predicted epoch of every scheme at every cut, the fastest first."""
    from latpred.report.charts import check_plot_path, save_chart
    from latpred.report.training_chart import training_chart

    known = [name for name, scheme in SCHEMES.items() if scheme.has_clients]
    given = [schemes] if isinstance(schemes, str) else schemes or known
    chosen = dict.fromkeys(SCHEMES[one_of(name, known, "scheme")] for name in given)
    chart_path = None if plot is None else check_plot_path(plot)
    count = None if samples is None else whole_number(samples, "--samples", 10**12)
    fleet = fleet_of(read_cluster(path_of(cluster, "cluster")), count)
    options = replace(
        input_options(shapes, values), training_batch=whole_number(batch, "--batch", 2**20)
    )
    name, graph, cuts, notes = _with_cuts(model, options)
    depth = whole_number(min_depth, "--min-depth", 10**6)
    plans = rank_plans(name, graph, cuts, fleet, list(chosen), depth)
    plans = replace(plans, warnings=(*notes, *plans.warnings))
    if chart_path:
        save_chart(training_chart(plans), chart_path, plans.warnings)
    return plans


def _with_cuts(
    model: Any, options: InputOptions
) -> tuple[str, Graph, list[TrainingCut], list[str]]:
    """A module's cuts have the names by which `train` knows them."""
    module = made_by(model) if is_factory(model) else model
    loaded = load_model(module, options)
    name, graph = model if is_factory(model) else loaded.name, loaded.graph
    if not hasattr(module, "forward"):
        return name, graph, cuts_of(graph), []
    from latpred.training.running.cutting import Traced
    from latpred.training.running.module_graph import graph_and_cuts

    (batch, *shape), module = graph.inputs[0].shape, deepcopy(module)
    form = [shape, graph.inputs[0].dtype]
    try:
        return name, *graph_and_cuts(module, Traced(module, form), form, batch), []
    except ModelError as error:
        return name, graph, [], [str(error)]
