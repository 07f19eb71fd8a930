"""Reads a workload file: models with their rates and deadlines."""

from collections import Counter
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any

from latpred.errors import ClusterError, LatpredError
from latpred.formats.options import InputOptions
from latpred.loading.models import load_model
from latpred.placement.building import BuiltProblem, build_problem
from latpred.placement.cluster import Cluster
from latpred.placement.io.tables import HostNames, Table, read_toml
from latpred.placement.workload import Job
from latpred.profiles.known_latencies import located

FORMAT = 1
MAX_MODELS = 100
_KEYS = ("model", "name", "rate", "deadline_ms", "source", "sink", "keep_input", "shapes")


@dataclass(frozen=True)
class BuiltJob:
    job: Job
    built: BuiltProblem


def read_workload(path: Path, cluster: Cluster) -> list[BuiltJob]:
    try:
        data = read_toml(path, "workload", "a [[models]] table for each model")
        top = Table(data, "the workload file", ("format", "models"))
        top.check_format(FORMAT)
        if len(entries := top.items("models", required=True)) > MAX_MODELS:
            raise ClusterError(f"There are more than {MAX_MODELS} models. Place some separately.")
        if any(host.pinned or host.forbidden for host in cluster.hosts.values()):
            raise ClusterError("The cluster's pins name one model's layers. Use one without them.")
        tables = [Table(entry, f"model {index}", _KEYS) for index, entry in enumerate(entries, 1)]
        seen: Counter[str] = Counter()
        return [_job(table, cluster, path.parent, seen) for table in tables]
    except LatpredError as error:
        raise type(error)(f"{path}: {error}") from error


def _job(table: Table, cluster: Cluster, folder: Path, seen: Counter[str]) -> BuiltJob:
    hosts, name = HostNames(cluster.hosts), table.text("name") or table.name("model")
    seen[name] += 1
    source = hosts.find(table.text("source") or cluster.source, table.where)
    usual_sink = source if table.text("source") else cluster.sink
    own = replace(
        cluster,
        source=source,
        sink=hosts.find(table.text("sink") or usual_sink, table.where),
        keeps_input=cluster.keeps_input or table.flag("keep_input"),
    )
    rate, deadline_ms = table.number("rate"), table.number("deadline_ms", inf)
    options = InputOptions(_shapes(table.values.get("shapes", {}), table.where))
    built = build_problem(load_model(located(table.name("model"), folder), options), own)
    name += f" ({seen[name]})" * (seen[name] > 1)
    return BuiltJob(Job(name, built.problem, rate, deadline_ms), built)


def _shapes(given: Any, where: str) -> dict[str, list[int]]:
    shapes = given.items() if isinstance(given, dict) else [("", None)]
    sizes: dict[str, Any] = {
        name: shape if isinstance(shape, list) else [shape] for name, shape in shapes
    }
    if any(type(size) is not int for shape in sizes.values() for size in shape):
        raise ClusterError(f"'shapes' in {where} must be like {{ input = [1, 3, 224, 224] }}.")
    return sizes
