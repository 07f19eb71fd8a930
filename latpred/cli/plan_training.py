"""`latpred plan-training`."""

from functools import partial
from typing import Annotated

import typer

from latpred.api import training_plans
from latpred.api.batches import USUAL_BATCH
from latpred.cli import flags
from latpred.cli.grouped_help import grouped
from latpred.cli.output import show_result
from latpred.cli.placing_flags import RequiredCluster
from latpred.report.training_tables import show_training_plans

COMMAND = grouped(
    {"cluster": "Hosts and data", "min_depth": "Plans", "shape": "Model", "every_cut": "Results"}
)


def plan_training(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A zoo name, a file, or package.module:factory.")
    ],
    cluster: RequiredCluster,
    batch: flags.TrainingBatch = USUAL_BATCH,
    samples: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Samples per client, where its host gives none. Default: 10000."
        ),
    ] = None,
    min_depth: flags.MinDepth = 1,
    scheme: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Rank only this scheme. Repeatable.")
    ] = None,
    shape: flags.Shape = None,
    value: flags.Value = None,
    signature: flags.Signature = None,
    every_cut: Annotated[bool, typer.Option("--all", help="List every cut.")] = False,
    plot: flags.Plot = None,
    as_json: flags.Json = False,
) -> None:
    """Predict an epoch of each training scheme, at every cut."""
    plans = training_plans.plan_training(
        model,
        cluster,
        batch=batch,
        samples=samples,
        min_depth=min_depth,
        schemes=scheme,
        shapes=flags.parse_shapes(shape),
        values=flags.parse_values(value),
        signature=signature,
        plot=plot,
    )
    show_result(plans, as_json, partial(show_training_plans, every_cut=every_cut))
