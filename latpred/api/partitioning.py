"""Choosing where to split a model."""

import os
from pathlib import Path

from latpred.api.batches import Shapes, Values, input_options
from latpred.errors import UsageError
from latpred.loading.models import ModelLike, load_model
from latpred.placement.cluster import parse_host, two_host_cluster
from latpred.placement.cluster_file import read_cluster
from latpred.placement.plan import Plan


def partition(
    model: ModelLike,
    cluster: str | os.PathLike[str] | None = None,
    *,
    device: str | None = None,
    server: str | None = None,
    link: str | None = None,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    objective: str = "latency",
    shapes: Shapes = None,
    values: Values = None,
    plot: str | os.PathLike[str] | None = None,
) -> Plan:
    """The cut of least latency between two hosts: a cluster file's, or `device` and `server`."""
    from latpred.placement.planner import plan_split
    from latpred.report.plots import check_plot_path, plot_plan

    if objective != "latency":
        raise UsageError(f"The objective '{objective}' is not supported. Use 'latency'.")
    if plot is not None:
        check_plot_path(Path(plot))
    if not isinstance(cluster, str | os.PathLike | None):
        raise UsageError(
            f"A {type(cluster).__name__} is not a cluster. Give a cluster file's path."
        )
    flags = (device, server, link, runtime, provider, threads)
    if cluster is not None and all(flag is None for flag in flags):
        hosts = read_cluster(Path(cluster))
    elif cluster is None and device is not None and server is not None and link is not None:
        ends = (parse_host(name, runtime, provider, threads) for name in (device, server))
        hosts = two_host_cluster(next(ends), next(ends), link)
    else:
        raise UsageError(
            "Give either --cluster FILE alone, or all of --device, --server and --link, "
            "as in --device 5gflops --server local --link wifi."
        )
    plan = plan_split(load_model(model, input_options(shapes, values)), hosts)
    if plot is not None:
        plot_plan(plan, Path(plot))
    return plan
