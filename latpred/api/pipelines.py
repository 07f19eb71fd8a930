"""A plan, running on a cluster."""

from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, Self

from latpred.api.arguments import HostRules, constraints_of, goal_of
from latpred.api.splitting import PlanLike, planned_model, saved_plan
from latpred.device.load_reading import read_live_load
from latpred.errors import ClusterError, UsageError
from latpred.files import FilePath, path_of
from latpred.formats.options import Shapes, Values, input_options
from latpred.graph.structure import Array
from latpred.loading.models import ModelLike, load_model
from latpred.pipeline.coordinator import Coordinator, Event, PipelineConfig
from latpred.pipeline.inputs import checked_frame
from latpred.pipeline.reports import Status, status_of
from latpred.pipeline.splitting import Splitter
from latpred.placement.building import BuiltProblem, build_problem
from latpred.placement.cost import cost_of
from latpred.placement.exits import up_to
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.io.plan_file import SavedPlan
from latpred.placement.io.tables import HostNames
from latpred.placement.plan import Plan
from latpred.placement.planner import describe, make_plan
from latpred.profiles.target import LOCAL, Target
from latpred.quantities import positive, seconds_of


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
            built = build_problem(
                load_model(model, options),
                hosts,
                constraints_of(pin, forbid, keep_input),
                read_load=read_live_load,
            )
            goal = replace(goal, frame_rate=rate)
            self._first = make_plan(built, goal)
        elif objective or pin or forbid or keep_input or max_cuts is not None:
            raise UsageError(
                "A plan has its own objective and constraints. Leave out either those, or --plan."
            )
        else:
            saved = saved_plan(plan)
            built = build_problem(
                planned_model(model, saved, options),
                hosts,
                saved.constraints,
                read_load=read_live_load,
            )
            built, self._first = _as_planned(built, saved)
            most = saved.constraints.max_cuts
            goal = goal_of(saved.objective, most, time_limit, "auto")
            goal = replace(goal, frame_rate=rate or saved.frame_rate)
        self._built, working = built, dict.fromkeys(self._first.placement.values())
        if idle := next((host for host in working if host not in built.targets), None):
            raise ClusterError(
                f"The host '{idle}' is {built.bases[idle]}, so it cannot run a stage. Give it a "
                "profiled device in place of gflops or times, or use `latpred split`."
            )
        assert built.model is not None
        with ExitStack() as stack:
            runtimes = {host: built.targets[host].runtime for host in working}
            splitter = stack.enter_context(
                closing(Splitter(built.model, runtimes, self._first.exit))
            )
            able = {host: x for host, x in built.targets.items() if splitter.reads(x.runtime)}
            # A source or sink that runs nothing only passes frames on, if need be from here.
            ends = {x: built.targets.get(x, Target(LOCAL)) for x in (hosts.source, hosts.sink)}
            parts = hosts, built.problem, goal, splitter, ends | able, frozenset(able)
            self._setting = PipelineConfig(*parts, bool(adapt), patience_s)
            coordinator = Coordinator(
                self._setting, self._first.placement, on_event or (lambda _: None)
            )
            self._coordinator = stack.enter_context(closing(coordinator))
            self._stack = stack.pop_all()

    def map(self, inputs: Iterable[Any]) -> Generator[dict[str, Array], None, None]:
        """Each input's outputs by name, in order. An input is an array, or arrays by name."""
        if not isinstance(inputs, Iterable) or isinstance(inputs, str | dict):
            raise UsageError("Give the inputs as an iterable of frames, such as a list of arrays.")
        checked = (checked_frame(frame, self._setting.splitter.inputs) for frame in inputs)
        with closing(self._coordinator.flow.stream(checked)) as frames:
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
        placement, problem = self._coordinator.placement, self._coordinator.conditions.problem()
        first = self._first
        if placement == first.placement and problem == self._built.problem:
            return first
        built, objective = replace(self._built, problem=problem), self._setting.goal.objective
        return describe(built, placement, objective, exit=first.exit, constraints=first.constraints)

    @property
    def events(self) -> tuple[Event, ...]:
        """The latest thousand losses, restarts and switches."""
        return tuple(self._coordinator.events)

    def status(self) -> Status:
        """The frames done, and each stage's and link's load over the last second."""
        return status_of(self._coordinator)

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _as_planned(built: BuiltProblem, saved: SavedPlan) -> tuple[BuiltProblem, Plan]:
    """The saved placement, with the times that this cluster's profiles predict now."""
    assert built.model is not None
    problem = up_to(built.problem, saved.exit) if saved.exit else built.problem
    names, planned = HostNames(problem.hosts), saved.hosts_of_layers(built.model.graph)
    running = {layer.name for layer in built.model.graph.layers}
    placement, warnings = {}, list(built.warnings)
    for unit in problem.units:
        hosts = [planned[layer] for layer in unit.layers if layer in running and layer in planned]
        placement[unit.name] = names.find(hosts[-1] if hosts else problem.source, "the plan")
        if len(set(hosts)) > 1:
            warnings.append("The plan cuts a kernel of these hosts, so that cut was moved.")
    if fault := cost_of(problem, placement).fault:
        raise ClusterError(f"The plan does not suit this cluster: {fault}. Plan again with it.")
    built = replace(built, problem=problem, warnings=tuple(dict.fromkeys(warnings)))
    known = {"exit": saved.exit, "constraints": saved.constraints, "frame_rate": saved.frame_rate}
    return built, describe(built, placement, saved.objective, **known)
