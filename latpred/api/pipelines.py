"""A plan, running on a cluster."""

from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, Self

from latpred.api.batches import Shapes, Values, input_options
from latpred.api.posing import (
    FilePath,
    HostRules,
    constraints_of,
    goal_of,
    path_of,
    positive,
    seconds_of,
)
from latpred.api.splitting import PlanLike, planned_model, saved_plan
from latpred.device.registry import LOCAL
from latpred.device.target import Target
from latpred.errors import ClusterError, UsageError
from latpred.graph.structure import Array
from latpred.loading.models import ModelLike, load_model
from latpred.pipeline.conductor import Conductor, Event, Setting
from latpred.pipeline.inputs import checked_frame
from latpred.pipeline.reports import Status, status_of
from latpred.pipeline.splitting import Splitter
from latpred.placement.cluster_file import read_cluster
from latpred.placement.cost import cost_of
from latpred.placement.exits import up_to
from latpred.placement.plan import Plan
from latpred.placement.plan_file import SavedPlan
from latpred.placement.planner import describe, make_plan
from latpred.placement.posing import Posed, constrained, pose
from latpred.placement.tables import HostNames


class Pipeline:
    """Starts a worker on each host, and holds them until it is closed. Use it in a `with`."""

    def __init__(
        self,
        model: "ModelLike",
        cluster: FilePath,
        *,
        plan: PlanLike | None = None,
        objective: str | None = None,
        max_cuts: int | None = None,
        time_limit: str | float = "10s",
        pin: HostRules = None,
        forbid: HostRules = None,
        keep_input: bool = False,
        frame_rate: float | None = None,
        shapes: Shapes = None,
        values: Values = None,
        adapt: bool = False,
        timeout: str | float = "10s",
        on_event: Callable[[Event], None] | None = None,
    ) -> None:
        goal = goal_of(objective or "latency", max_cuts, time_limit, "auto")
        rate = None if frame_rate is None else positive(frame_rate, "--frame-rate")
        patience_s = max(seconds_of(timeout, "--timeout"), 1)
        hosts, options = read_cluster(path_of(cluster, "cluster")), input_options(shapes, values)
        if plan is None:
            posed = pose(load_model(model, options), hosts)
            posed = constrained(posed, constraints_of(pin, forbid, keep_input))
            goal = replace(goal, frame_rate=rate)
            self._first = make_plan(posed, goal)
        elif objective or pin or forbid or keep_input or max_cuts is not None:
            raise UsageError(
                "A plan has its own objective and constraints. Leave out either those, or --plan."
            )
        else:
            saved = saved_plan(plan)
            posed = constrained(
                pose(planned_model(model, saved, options), hosts), saved.constraints
            )
            posed, self._first = _as_planned(posed, saved)
            most = saved.constraints.max_cuts
            goal = goal_of(saved.objective, most, time_limit, "auto")
            goal = replace(goal, frame_rate=rate or saved.frame_rate)
        self._posed, working = posed, dict.fromkeys(self._first.placement.values())
        if idle := next((host for host in working if host not in posed.targets), None):
            raise ClusterError(
                f"The host '{idle}' is {posed.bases[idle]}, so it cannot run a stage. Give it a "
                "profiled device in place of gflops or times, or use `latpred split`."
            )
        assert posed.model is not None
        with ExitStack() as stack:
            runtimes = {host: posed.targets[host].runtime for host in working}
            splitter = stack.enter_context(
                closing(Splitter(posed.model, runtimes, self._first.exit))
            )
            able = {host: x for host, x in posed.targets.items() if splitter.reads(x.runtime)}
            # A source or sink that runs nothing only passes frames on, if need be from here.
            ends = {x: posed.targets.get(x, Target(LOCAL)) for x in (hosts.source, hosts.sink)}
            parts = hosts, posed.problem, goal, splitter, ends | able, frozenset(able)
            self._setting = Setting(*parts, bool(adapt), patience_s)
            conductor = Conductor(
                self._setting, self._first.placement, on_event or (lambda _: None)
            )
            self._conductor = stack.enter_context(closing(conductor))
            self._stack = stack.pop_all()

    def map(self, inputs: Iterable[Any]) -> Generator[dict[str, Array], None, None]:
        """Each input's outputs by name, in order. An input is an array, or arrays by name."""
        if not isinstance(inputs, Iterable) or isinstance(inputs, str | dict):
            raise UsageError("Give the inputs as an iterable of frames, such as a list of arrays.")
        checked = (checked_frame(frame, self._setting.splitter.inputs) for frame in inputs)
        with closing(self._conductor.flow.stream(checked)) as frames:
            for frame in frames:
                yield frame.outputs

    __call__ = map

    @property
    def inputs(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and type of each."""
        return {x.name: (x.shape, x.dtype) for x in self._setting.splitter.inputs}

    @property
    def plan(self) -> Plan:
        """The one that runs now. While it adapts, its times are for the conditions that it sees."""
        placement, problem = self._conductor.placement, self._conductor.conditions.problem()
        first = self._first
        if placement == first.placement and problem == self._posed.problem:
            return first
        posed, objective = replace(self._posed, problem=problem), self._setting.goal.objective
        return describe(posed, placement, objective, exit=first.exit, constraints=first.constraints)

    @property
    def events(self) -> tuple[Event, ...]:
        """The latest thousand losses, restarts and switches."""
        return tuple(self._conductor.events)

    def status(self) -> Status:
        """The frames done, and each stage's and link's load over the last second."""
        return status_of(self._conductor)

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _as_planned(posed: Posed, saved: SavedPlan) -> tuple[Posed, Plan]:
    """The saved placement, with the times that this cluster's profiles predict now."""
    assert posed.model is not None
    problem = up_to(posed.problem, saved.exit) if saved.exit else posed.problem
    names, planned = HostNames(problem.hosts), saved.hosts_of_layers(posed.model.graph)
    running = {layer.name for layer in posed.model.graph.layers}
    placement, warnings = {}, list(posed.warnings)
    for unit in problem.units:
        hosts = [planned[layer] for layer in unit.layers if layer in running and layer in planned]
        placement[unit.name] = names.find(hosts[-1] if hosts else problem.source, "the plan")
        if len(set(hosts)) > 1:
            warnings.append("The plan cuts a kernel of these hosts, so that cut was moved.")
    if fault := cost_of(problem, placement).fault:
        raise ClusterError(f"The plan does not suit this cluster: {fault}. Plan again with it.")
    posed = replace(posed, problem=problem, warnings=tuple(dict.fromkeys(warnings)))
    known = {"exit": saved.exit, "constraints": saved.constraints, "frame_rate": saved.frame_rate}
    return posed, describe(posed, placement, saved.objective, **known)
