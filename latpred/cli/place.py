"""`latpred place`."""

from typing import Annotated

import typer

from latpred.api import partitioning
from latpred.cli import flags, placing_flags
from latpred.cli.output import show_result
from latpred.report.plan_table import show_workload_plan


def place(
    workload: Annotated[str, typer.Argument(help="A file of models, rates and deadlines.")],
    cluster: placing_flags.RequiredCluster,
    objective: Annotated[
        str, typer.Option(metavar="GOAL", help="What to minimise: delay, energy or cost.")
    ] = "delay",
    time_limit: placing_flags.TimeLimit = "10s",
    statistic: placing_flags.Statistic = None,
    as_json: flags.Json = False,
) -> None:
    """Place several models on one cluster."""
    result = partitioning.place(
        workload, cluster, objective=objective, time_limit=time_limit, statistic=statistic
    )
    show_result(result, as_json, show_workload_plan)
