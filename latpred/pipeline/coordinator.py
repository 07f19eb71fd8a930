"""Keeps a plan running: replaces it when a host fails, or when another has become better."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from latpred.errors import DeviceError, RunError
from latpred.pipeline.conditions import ObservedConditions
from latpred.pipeline.deployment import Deployment, window_of
from latpred.pipeline.flow import Flow
from latpred.pipeline.progress import check_progress
from latpred.pipeline.replanning import Replanner, among, steps_towards, weights_by_host
from latpred.pipeline.sample_sizes import encodings_of
from latpred.pipeline.stages.splitting import Splitter
from latpred.pipeline.stopping import Stopper
from latpred.pipeline.workers.rejoining import Rejoiner, retry_s
from latpred.pipeline.workers.worker_pool import HostLostError, WorkerPool
from latpred.placement.cluster import Cluster
from latpred.placement.cost import cost_of
from latpred.placement.planner import Goal
from latpred.placement.problem import Link, Placement, Problem, Route
from latpred.profiles.target import Target

_MOST_RESTARTS = 3  # without a frame done between them
_ENCODING_GAIN = 0.1
_EVENTS_KEPT = 1000


@dataclass(frozen=True)
class Event:
    seconds: float  # since the pipeline began
    kind: str  # lost, away, waiting, restarted, back, switched, stopping, skipped or warning
    text: str


@dataclass(frozen=True)
class PipelineConfig:
    cluster: Cluster
    problem: Problem
    goal: Goal
    splitter: Splitter
    targets: Mapping[str, Target]  # of each host that gets a worker
    able: frozenset[str]  # the hosts that can run a stage
    protected: frozenset[str]  # the tensors that must not leave the source
    adapts: bool
    patience_s: float
    check_speed: Callable[[WorkerPool], Mapping[str, float]] | None = None  # slowdowns by host
    waits: bool = False  # for a needed host, for as long as it takes
    stop: threading.Event | None = None
    encodings: Mapping[str, str] = field(default_factory=dict)  # the first plan's, by tensor
    emulated_links: Mapping[Route, Link] = field(default_factory=dict)


class Coordinator:
    def __init__(
        self, config: PipelineConfig, placement: Placement, on_event: Callable[[Event], None]
    ) -> None:
        """Start the workers, and deploy the first placement."""
        self._config, self._on_event, self._began = config, on_event, time.monotonic()
        self.placement = self._first = placement
        self.encodings = config.encodings
        self._ends = config.problem.source, config.problem.sink
        self.slowdowns: Mapping[str, float] = {}  # against the profiles, as the run began
        self.events: deque[Event] = deque(maxlen=_EVENTS_KEPT)
        self._held: dict[str, set[str]] = defaultdict(set)
        self._steps: list[Placement] = []
        self._why = "the server has more of the model"
        self._epochs = self._restarts = self._finished_at_restart = 0
        self._is_broken = False
        self._returned: str | None = None  # a host that is back, and not yet planned with
        self._thread = threading.Thread(target=self._supervise, daemon=True)
        self.flow = flow = Flow(config.splitter.outputs)
        self.pool = WorkerPool(config.cluster, config.targets, config.patience_s, flow, flow.state)
        flow.soon = self.pool.soon
        self.stopper = Stopper(
            flow, config.stop, config.patience_s, partial(self._note, "stopping")
        )
        self._rejoiner = Rejoiner(self.pool, partial(self._note, "away"))
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        self._thread.start()

    def close(self) -> None:
        self.flow.fail(DeviceError("The pipeline is closed."))
        self.pool.is_closing = True
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()
        self._rejoiner.close()
        self.pool.close()

    def route(self) -> str:
        """The present stages and encodings, in words."""
        stages = self.deployment.stages
        hosts = " -> ".join(f"{x.host} ({len(x.part.steps)} layers)" for x in stages[:8])
        names = " and ".join(sorted(set(self.encodings.values())))
        return f"{hosts}, sending {names}" if names else hosts

    def _start(self) -> None:
        failures = self.pool.start_all()
        for host in failures:
            if self._is_used(host) and not self._config.waits:
                raise failures[host]
        for host, error in failures.items():
            self._is_broken |= (is_used := self._is_used(host))
            self._note("lost", str(error) if is_used else f"{error} The plan does not need it.")
            self._rejoiner.seek(host, str(error))
        config = self._config
        if config.check_speed:
            self.slowdowns = config.check_speed(self.pool)
        self.conditions = ObservedConditions(config.problem, config.goal.frame_rate, self.slowdowns)
        self._replanner = Replanner(config.goal, self.conditions, self._problem)
        if self._is_broken:
            self._replace()
        elif self._config.adapts:
            self._steps = steps_towards(self._problem(), self.placement, {}, self._config.goal)
        else:
            self._steps = [self.placement]
        while not self.flow.epoch:
            if self.stopper.is_stopping:
                raise RunError("The run was stopped before its first frame.")
            try:
                self._turn()
            except HostLostError as lost:
                if not self._config.waits:
                    raise
                self._lose(lost)

    def _supervise(self) -> None:
        try:
            while True:
                try:
                    self._turn()
                except HostLostError as lost:
                    self._lose(lost)
        except Exception as error:  # it is raised where the outputs are taken
            self.flow.fail(error)

    def _turn(self) -> None:
        self.pool.check()
        if self.flow.epoch and not self._is_broken:
            tokens = self._config.splitter.most_new_tokens
            host_ms = {host: tokens * ms for host, ms in self._cost.host_ms.items()}
            check_progress(self.pool, self.flow.epoch, host_ms, self._ends)
        if self._steps:
            is_first = not self.flow.epoch
            self._deploy(self._steps.pop(0))
            if not is_first:
                self._note("switched", f"Now on {self.route()}, as {self._why}.")
        elif back := self._rejoiner.poll():
            self._welcome(back)
        elif self._is_broken:
            pass  # until a host is back
        elif self._returned and not self._config.splitter.step:  # or its cache would be lost
            self._use_again(self._returned)
        elif self._config.adapts:
            self._adapt()
        if not self._steps:
            self.pool.pause()

    def _adapt(self) -> None:
        changes = self.conditions.watch(self.pool, self.flow, self.placement)
        if better := self._replanner.adapt(changes, self.placement, self._held):
            self._steps, self._why = better
        elif changes and self._config.problem.encodings:  # the same cut, sent in another way
            given = self._problem(), self.placement, (objective := self._config.goal.objective)
            now, best = cost_of(*given, self.encodings), cost_of(*given)
            if best.value(objective) < (1 - _ENCODING_GAIN) * now.value(objective):
                self._steps, self._why = [self.placement], " and ".join(changes)

    def _lose(self, lost: HostLostError) -> None:
        host = lost.host
        self.pool.dismiss(host)
        self.pool.introduce()
        self._held.pop(host, None)
        self._note("lost", str(lost))
        self._steps, self._why = [], f"'{host}' failed"
        self._is_broken |= self._is_used(host) or not self.flow.epoch
        if self._is_broken and (placement := self._replacement()):
            self._steps = [placement]
        if self._steps or not self._is_broken:
            self._rejoiner.seek(host)
            return
        if self.flow.finished > self._finished_at_restart:
            self._restarts, self._finished_at_restart = 0, self.flow.finished
        self._restarts += 1
        if self._config.waits:
            self._rejoiner.seek(host)
            self._wait()
        else:
            self._restart(lost)

    def _restart(self, lost: HostLostError) -> None:
        if self._restarts > _MOST_RESTARTS:
            raise DeviceError(f"{lost} It is needed, and {_MOST_RESTARTS} restarts did not help.")
        try:
            self.pool.admit(self.pool.reach(lost.host, may_ask=True))
        except DeviceError as error:
            raise DeviceError(f"{lost} It is needed, and did not come back. {error}") from error
        self._note("restarted", f"The host '{lost.host}' has a new worker.")
        if (placement := self._replacement()) is None:
            raise DeviceError(f"{lost} No placement was found on the others.")
        self._steps = [placement]

    def _replace(self) -> None:
        if placement := self._replacement():
            self._steps = [placement]
        else:
            self._wait()

    def _replacement(self) -> Placement | None:
        """For a plan that has lost a worker."""
        if self._has_hosts(self.placement):
            return self.placement
        return self._replanner.best() if self._has_hosts({}) else None

    def _wait(self) -> None:
        away = " or ".join(f"'{x}'" for x in self._config.targets if x not in self.pool.remotes)
        self._note("waiting", f"No plan can run on the hosts that are left. Waiting for {away}.")
        self._rejoiner.hurry(retry_s(max(self._restarts - 1, 0)))

    def _welcome(self, hosts: list[str]) -> None:
        for host in hosts:
            self._note("back", f"The host '{host}' is back.")
        self._returned, self._why = hosts[-1], f"'{hosts[-1]}' is back"
        if self._is_broken:
            self._replace()

    def _use_again(self, host: str) -> None:
        """Without `adapts` nothing else has changed, so the first plan is still the best."""
        self._why = f"'{host}' is back"
        if self._config.adapts or not self._has_hosts(self._first):
            self._steps = self._replanner.reconsider(self.placement, self._held)
        elif self.placement != self._first:
            self._steps = [self._first]
        if not self._steps:  # or else it is weighed again, in case a loss drops those steps
            self._returned = None

    def _deploy(self, placement: Placement) -> None:
        config, problem, pool = self._config, self.conditions.problem(), self.pool
        hosts = {x: placement[unit.name] for unit in problem.units for x in unit.layers}
        stages = config.splitter.stages((unit.layers for unit in problem.units), hosts)
        is_as_planned = placement == self._first and not (config.adapts and self.flow.epoch)
        encodings = config.encodings if is_as_planned else None
        cost = cost_of(problem, placement, config.goal.objective, encodings)
        self._epochs += 1
        splitter, preprocessing = config.splitter, config.cluster.preprocessing
        deployment = Deployment(
            self._epochs,
            stages,
            problem.source,
            problem.sink,
            splitter,
            encodings=encodings_of(cost.encodings, splitter.file.graph, preprocessing),
            emulated_links=config.emulated_links,
            window=window_of(splitter, stages, cost),
        )
        deployment.check_keeps(config.protected)
        deployment.prepare(pool, config.targets)
        window, specs = deployment.window, deployment.specs()
        source = pool.remotes[problem.source].outbox

        def switch() -> None:
            self.placement = placement  # here, since frames may be done before the wait below ends
            self.flow.switch(deployment.epoch, specs, source, window)
            pool.ping()

        pool.soon(switch)
        pool.wait(lambda: self.flow.epoch == deployment.epoch, hosts=())
        self.encodings, self.deployment = cost.encodings, deployment
        self._cost, self._is_broken = cost, False
        for host, weights in weights_by_host(problem, placement).items():
            self._held[host].update(weights)
        self.conditions.restart()

    def _problem(self) -> Problem:
        return among(self.conditions.problem(), self.pool.remotes, self._config.able)

    def _has_hosts(self, placement: Placement) -> bool:
        return {*self._ends, *placement.values()} <= self.pool.remotes.keys()

    def _is_used(self, host: str) -> bool:
        return host in self._ends or host in self.placement.values()

    def _note(self, kind: str, text: str) -> None:
        self.events.append(event := Event(time.monotonic() - self._began, kind, text))
        self._on_event(event)
