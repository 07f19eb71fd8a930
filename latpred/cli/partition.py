"""`latpred partition`."""

from typing import Annotated

import typer

from latpred.api import partitioning
from latpred.cli import flags
from latpred.cli.output import print_json
from latpred.report.plan_table import show_plan
from latpred.report.terminal import warn

_HOST = "a profiled device, or a what-if speed such as 5gflops."


def partition(
    model: flags.OneModel,
    cluster: Annotated[
        str | None, typer.Option(metavar="FILE", help="A cluster file with two hosts.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="HOST", help=f"Where inputs appear: {_HOST}")
    ] = None,
    server: Annotated[
        str | None, typer.Option(metavar="HOST", help=f"The other host: {_HOST}")
    ] = None,
    link: Annotated[
        str | None, typer.Option(metavar="SPEED", help="3g, lte, wifi, or a rate such as 20mbps.")
    ] = None,
    runtime: flags.Runtime = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    objective: Annotated[str, typer.Option(metavar="GOAL", help="What to minimise.")] = "latency",
    shape: flags.Shape = None,
    value: flags.Value = None,
    plot: flags.Plot = None,
    as_json: flags.Json = False,
) -> None:
    """Choose where to cut a model between a device and a server."""
    plan = partitioning.partition(
        model,
        cluster,
        device=device,
        server=server,
        link=link,
        runtime=runtime,
        provider=provider,
        threads=threads,
        objective=objective,
        shapes=flags.parse_shapes(shape),
        values=flags.parse_values(value),
        plot=plot,
    )
    if as_json:
        print_json(plan.to_dict())
    else:
        show_plan(plan)
    warn(plan.warnings)
