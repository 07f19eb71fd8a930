"""Turns the arguments of the functions that plan into a problem and a goal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from latpred.device.load_reading import read_live_load
from latpred.errors import UsageError
from latpred.files import FilePath, path_of
from latpred.formats.options import Shapes, Values, input_options
from latpred.loading.models import ModelLike, load_model
from latpred.placement.building import BuiltProblem, build_problem, given_problem
from latpred.placement.cluster import Cluster, parse_host, parse_power, two_host_cluster
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.io.problem_file import problem_from_data, read_problem
from latpred.placement.planner import Goal
from latpred.placement.problem import Objective, Problem
from latpred.placement.restrictions import Constraints
from latpred.placement.solvers.choice import solver_named
from latpred.profiles.methods import check_method
from latpred.quantities import one_of, seconds_of

HostRules = Mapping[str, str | Sequence[str]] | None  # hosts, by a pattern of layers' names


@dataclass(frozen=True)
class PartitionRequest:
    """What is to be placed, and where it may go."""

    model: "ModelLike | None"
    cluster: FilePath | None
    problem: FilePath | Mapping[str, Any] | None = None
    device: str | None = None
    server: str | None = None
    link: str | None = None
    runtime: str | None = None
    provider: str | None = None
    threads: int | None = None
    method: str | None = None
    power: str | float | None = None
    load: str | float | None = None
    shapes: Shapes = None
    values: Values = None
    pin: HostRules = None
    forbid: HostRules = None
    keep_input: bool = False

    def built(self) -> BuiltProblem:
        constraints = constraints_of(self.pin, self.forbid, self.keep_input)
        if self.problem is not None:
            return given_problem(self._given(self.problem), constraints)
        if self.model is None:
            raise UsageError("There is nothing to place. Give a model, or --problem FILE.")
        check_method(method := self.method or "kernel")
        cluster = self._cluster()
        model = load_model(self.model, input_options(self.shapes, self.values))
        return build_problem(model, cluster, constraints, method, read_live_load)

    def _given(self, given: FilePath | Mapping[str, Any]) -> Problem:
        allowed = ("problem", "pin", "forbid", "keep_input")
        if any(x not in (None, {}) for name, x in vars(self).items() if name not in allowed):
            raise UsageError(
                "A problem has its own hosts and times. Give --problem without a model, a cluster "
                "or the flags that describe them."
            )
        is_data = isinstance(given, Mapping)
        return problem_from_data(given) if is_data else read_problem(path_of(given, "problem"))

    def _cluster(self) -> Cluster:
        device, server, link = self.device, self.server, self.link
        target = self.runtime, self.provider, self.threads
        flags = (device, server, link, *target, self.power, self.load)
        if self.cluster is not None and all(flag is None for flag in flags):
            return read_cluster(path_of(self.cluster, "cluster"))
        if self.cluster is None and device is not None and server is not None and link is not None:
            power_mw = None if self.power is None else parse_power(self.power)
            near, far = (parse_host(name, *target) for name in (device, server))
            return two_host_cluster(
                replace(near, power_mw=power_mw), replace(far, load=self.load), link
            )
        raise UsageError(
            "Give either --cluster FILE alone, or all of --device, --server and --link, "
            "as in --device 5gflops --server local --link wifi."
        )


def constraints_of(pin: HostRules, forbid: HostRules, keep_input: bool) -> Constraints:
    return Constraints(tuple(_rules(pin)), tuple(_rules(forbid)), bool(keep_input))


def _rules(given: HostRules) -> list[tuple[str, str]]:
    if not isinstance(given or {}, Mapping):
        raise UsageError("Give pins and bans as hosts by layer, as in pin={'conv*': 'camera'}.")
    return [
        (str(pattern), host)
        for pattern, hosts in (given or {}).items()
        for host in (hosts if isinstance(hosts, list | tuple) else [str(hosts)])
    ]


def goal_of(objective: str, max_cuts: int | None, time_limit: str | float, solver: str) -> Goal:
    if max_cuts is not None and (type(max_cuts) is not int or max_cuts < 0):
        raise UsageError(f"--max-cuts cannot be {max_cuts!r}. Give a whole number from 0 up.")
    wanted: Objective = one_of(objective, get_args(Objective), "objective")
    return Goal(wanted, max_cuts, seconds_of(time_limit, "--time-limit"), solver_named(solver))
