"""Reads a workload file: models with their rates and deadlines."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from math import inf
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from latpred.errors import ClusterError, LatpredError
from latpred.formats.options import InputOptions
from latpred.loading.models import load_model
from latpred.placement.building import BuiltProblem, build_problem
from latpred.placement.cluster import Cluster
from latpred.placement.conversation import only_generate
from latpred.placement.host_times import LoadReader
from latpred.placement.io.tables import (
    Entries,
    Flag,
    HostNames,
    Name,
    Positive,
    Table,
    Text,
    expecting,
    listed,
    read_toml,
    readable_up_to,
)
from latpred.placement.peak_memory import within_peaks
from latpred.placement.workload import Job
from latpred.predictors.statistic import Statistic
from latpred.profiles.known_latencies import located

FORMAT = 1
MAX_MODELS = 100


class _WorkloadTable(Table):
    format: Annotated[Positive, readable_up_to(FORMAT)] = FORMAT
    models: Entries


class _ModelTable(Table):
    model: Name
    name: Text = ""
    rate: Positive
    deadline_ms: Positive = inf
    source: Text = ""
    sink: Text = ""
    keep_input: Flag = False
    shapes: Annotated[
        dict[str, Annotated[list[int], BeforeValidator(listed)]],
        expecting("Write it as { input = [1, 3, 224, 224] }."),
    ] = Field(default_factory=dict)


@dataclass(frozen=True)
class BuiltJob:
    job: Job
    built: BuiltProblem


def read_workload(
    path: Path, cluster: Cluster, read_load: LoadReader, statistic: Statistic | None = None
) -> list[BuiltJob]:
    """Read a workload file, and build each model's problem."""
    read_load = cache(read_load)  # all the models see one reading
    try:
        data = read_toml(path, "workload", "a [[models]] table for each model")
        entries = _WorkloadTable.read(data, "the workload file").models
        if len(entries) > MAX_MODELS:
            raise ClusterError(f"There are more than {MAX_MODELS} models. Place some separately.")
        if any(host.pinned or host.forbidden for host in cluster.hosts.values()):
            raise ClusterError("The cluster's pins name one model's layers. Use one without them.")
        tables = [_ModelTable.read(x, f"model {index}") for index, x in enumerate(entries, 1)]
        jobs, seen = [], Counter[str]()
        for index, table in enumerate(tables, 1):
            own = _cluster_for(table, f"model {index}", cluster)
            model = load_model(located(table.model, path.parent), InputOptions(table.shapes))
            if model.graph.step:
                raise only_generate(model.name, "place")
            built = build_problem(model, own, read_load=read_load, statistic=statistic)
            # Crowding depends on which hosts work, which the joint program cannot express.
            built = replace(built, problem=replace(built.problem, machines={}))
            seen[name := table.name or table.model] += 1
            name += f" ({seen[name]})" * (seen[name] > 1)
            jobs.append(BuiltJob(Job(name, built.problem, table.rate, table.deadline_ms), built))
        memories = [x.built.memories for x in jobs]  # together, the models leave each other less
        return [
            replace(x, job=replace(x.job, problem=within_peaks(x.job.problem, memories)))
            for x in jobs
        ]
    except LatpredError as error:
        raise type(error)(f"{path}: {error}") from error


def _cluster_for(table: _ModelTable, where: str, cluster: Cluster) -> Cluster:
    hosts = HostNames(cluster.hosts)
    return replace(
        cluster,
        source=hosts.find(table.source or cluster.source, where),
        sink=hosts.find(table.sink or table.source or cluster.sink, where),
        keeps_input=cluster.keeps_input or table.keep_input,
    )
