"""Choosing a scheme and a cut before training."""

from collections.abc import Sequence
from dataclasses import replace

from latpred.api.batches import USUAL_BATCH
from latpred.files import FilePath, path_of
from latpred.formats.options import Shapes, Values, input_options
from latpred.loading.models import ModelLike
from latpred.placement.io.cluster_file import read_cluster
from latpred.quantities import one_of, whole_number
from latpred.training.model_plans import plans_for
from latpred.training.planning.fleet import fleet_of
from latpred.training.planning.planner import TrainingPlans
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
    signature: str | None = None,
) -> TrainingPlans:
    """Predict one epoch of every training scheme at every cut.

    Args:
        model: A file, a zoo name, a model in memory, or `package.module:factory`.
        cluster: The cluster file with the server, the clients and their links.
        batch: The batch size.
        samples: The number of samples of each client whose host gives none. The default is 10000.
        min_depth: The fewest layers with weights that stay on the clients.
        schemes: The names of the schemes to rank. The default is all that have clients.
        shapes: Input shapes, or the sizes of named dimensions, where the model leaves them open.
        values: Constant values for inputs, by name.
        signature: The signature of a TFLite file. The default is `serving_default`, or its first.
        plot: A .png, .svg or .pdf file for a chart of the plans.

    Returns:
        The plans that fit the hosts' memory, the fastest first, and those that do not.

    Raises:
        ClusterError: The cluster file is wrong, or no plan meets its limits.
    """
    from latpred.report.charts import check_plot_path, save_chart
    from latpred.report.training_chart import training_chart

    known = [name for name, scheme in SCHEMES.items() if scheme.has_clients]
    given = [schemes] if isinstance(schemes, str) else schemes or known
    chosen = dict.fromkeys(SCHEMES[one_of(name, known, "scheme")] for name in given)
    chart_path = None if plot is None else check_plot_path(plot)
    count = None if samples is None else whole_number(samples, "--samples", 10**12)
    fleet = fleet_of(read_cluster(path_of(cluster, "cluster")), count)
    options = replace(
        input_options(shapes, values, signature),
        training_batch=whole_number(batch, "--batch", 2**20),
    )
    depth = whole_number(min_depth, "--min-depth", 10**6)
    plans = plans_for(model, options, fleet, list(chosen), depth)
    if chart_path:
        save_chart(training_chart(plans), chart_path, plans.warnings)
    return plans
