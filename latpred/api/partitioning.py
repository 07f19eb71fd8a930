"""Choosing where the parts of a model, or of several, should run."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, get_args

import numpy as np

from latpred.api.arguments import HostRules, PartitionRequest, goal_of
from latpred.errors import UsageError
from latpred.files import FilePath, check_output_path, path_of
from latpred.formats.options import Shapes, Values
from latpred.loading.models import ModelLike
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.io.problem_file import write_problem
from latpred.placement.io.tables import MAX_HOSTS, HostNames
from latpred.placement.io.workload_file import read_workload
from latpred.placement.plan import Plan
from latpred.placement.planner import Goal, make_plan
from latpred.placement.problem import Problem
from latpred.placement.sweep import UNITS, WHOLE, Sweep, run_sweep
from latpred.placement.workload import WorkloadObjective
from latpred.placement.workload_plan import WorkloadPlan, plan_workload
from latpred.quantities import one_of, positive, seconds_of
from latpred.report.charts import check_plot_path, save_chart
from latpred.report.plan_charts import plan_chart, sweep_chart
from latpred.report.plan_page import save_plan_page, save_sweep_page

_MOST_POINTS = 200


def partition(
    model: "ModelLike | None" = None,
    cluster: FilePath | None = None,
    *,
    problem: FilePath | Mapping[str, Any] | None = None,
    device: str | None = None,
    server: str | None = None,
    link: str | None = None,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    method: str | None = None,
    power: str | float | None = None,
    load: str | float | None = None,
    shapes: Shapes = None,
    values: Values = None,
    pin: HostRules = None,
    forbid: HostRules = None,
    keep_input: bool = False,
    objective: str = "latency",
    max_cuts: int | None = None,
    time_limit: str | float = "10s",
    solver: str = "auto",
    frame_rate: float | None = None,
    exits: Mapping[str, float] | None = None,
    deadline: str | float | None = None,
    upload_order: bool = False,
    save_problem: FilePath | None = None,
    plot: FilePath | None = None,
    report: FilePath | None = None,
) -> Plan:
    """The best placement on a cluster file's hosts, on `device` and `server`, or of a `problem`."""
    arguments = locals()
    question = PartitionRequest(
        **{field.name: arguments[field.name] for field in fields(PartitionRequest)}
    )
    goal = replace(
        goal_of(objective, max_cuts, time_limit, solver),
        frame_rate=None if frame_rate is None else positive(frame_rate, "--frame-rate"),
        exits={name: positive(x, f"The accuracy of '{name}'") for name, x in (exits or {}).items()},
        deadline_ms=None if deadline is None else 1000 * seconds_of(deadline, "--deadline", 1e-3),
        upload=upload_order,
    )
    _check_together(goal)
    chart_path = None if plot is None else check_plot_path(plot)
    page_path = None if report is None else check_output_path(report, ".html", ".htm")
    problem_path = None if save_problem is None else check_output_path(save_problem, ".json")
    start, built = time.monotonic(), question.built()
    if problem_path:
        write_problem(built.problem, problem_path)
    left_s = max(goal.seconds - (time.monotonic() - start), goal.seconds / 2)
    plan = make_plan(built, replace(goal, seconds=left_s))
    if chart_path:
        save_chart(plan_chart(plan), chart_path, plan.warnings)
    if page_path:
        save_plan_page(plan, page_path)
    return plan


def _check_together(goal: Goal) -> None:
    if goal.exits and goal.deadline_ms is None:
        raise UsageError("Exits are chosen by a deadline. Add one, as in --deadline 50ms.")
    for flag, given in (
        ("--exit", goal.exits),
        ("--deadline", goal.deadline_ms),
        ("--upload-order", goal.upload),
    ):
        if given and (goal.objective != "latency" or goal.frame_rate):
            raise UsageError(f"{flag} is about latency. Leave out --objective and --frame-rate.")


def sweep(
    model: "ModelLike | None" = None,
    cluster: FilePath | None = None,
    *,
    vary: str = "bandwidth",
    over: Sequence[float] | None = None,
    host: str | None = None,
    objective: str = "latency",
    max_cuts: int | None = None,
    time_limit: str | float = "1s",
    solver: str = "auto",
    plot: FilePath | None = None,
    report: FilePath | None = None,
    **question: Any,
) -> Sweep:
    """The best plan at each value. The other arguments describe the problem as in `partition`."""
    vary, goal = (
        one_of(vary, list(UNITS), "--vary"),
        goal_of(objective, max_cuts, time_limit, solver),
    )
    chart_path = None if plot is None else check_plot_path(plot)
    page_path = None if report is None else check_output_path(report, ".html", ".htm")
    if vary == "bandwidth" and question.get("server") and not question.get("link"):
        question["link"] = "1mbps"
    built = PartitionRequest(model, cluster, **question).built()
    problem = built.problem
    if host is not None:
        host = HostNames(problem.hosts).find(host, "--host")
    elif vary == "speed":
        host = problem.source
    points = _usual_values(vary, problem) if over is None else _checked(vary, over)
    result = run_sweep(built, goal, vary, points, host)
    if chart_path:
        save_chart(sweep_chart(result), chart_path, result.warnings)
    if page_path:
        save_sweep_page(result, page_path)
    return result


def _usual_values(vary: str, problem: Problem) -> Sequence[float]:
    if vary in WHOLE:
        fewest = len({problem.source, problem.sink}) if vary == "hosts" else 0
        return range(fewest, max(len(problem.hosts), 6) + (vary == "hosts"))
    ends = (0.1, 10_000, 16) if vary == "bandwidth" else (0.01, 100, 13)
    return [float(f"{value:.2g}") for value in np.geomspace(*ends)]


def _checked(vary: str, given: Sequence[float]) -> list[float]:
    values = [x.item() if isinstance(x, np.generic) else x for x in list(given)[: _MOST_POINTS + 1]]
    if not 0 < len(values) <= _MOST_POINTS:
        raise UsageError(f"A sweep takes 1 to {_MOST_POINTS} values. Change --over.")
    values = [0 if vary == "cuts" and x == 0 else positive(x, "A value of --over") for x in values]
    if vary in WHOLE and any(x % 1 or (vary == "hosts" and x > MAX_HOSTS) for x in values):
        raise UsageError(f"Give whole numbers of {vary}, and at most {MAX_HOSTS} hosts.")
    return values


def place(
    workload: FilePath,
    cluster: FilePath,
    *,
    objective: str = "delay",
    time_limit: str | float = "10s",
) -> WorkloadPlan:
    """Place a workload file's models together, for least delay, energy or cost."""
    wanted: WorkloadObjective = one_of(objective, get_args(WorkloadObjective), "objective")
    seconds, hosts = (
        seconds_of(time_limit, "--time-limit"),
        read_cluster(path_of(cluster, "cluster")),
    )
    return plan_workload(
        read_workload(path_of(workload, "workload"), hosts), hosts, wanted, seconds
    )
