"""`latpred links`."""

from typing import Annotated

import typer

from latpred.api.workers import measure_links
from latpred.cli import flags
from latpred.cli import placing_flags as placing
from latpred.cli.output import print_json
from latpred.placement.io.link_file import links_to_data
from latpred.report.run_tables import show_links


def links(
    cluster: placing.RequiredCluster,
    out: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Save as JSON. Default: the links' `measured` files."),
    ] = None,
    timeout: placing.Timeout = "10s",
    as_json: flags.Json = False,
) -> None:
    """Measure the delay and bandwidth of a cluster's links."""
    measured = measure_links(cluster, out=out, timeout=timeout, progress=True)
    if as_json:
        print_json(links_to_data(measured))
    else:
        show_links(measured)
