"""A plan, running on a cluster's workers."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, Self

from latpred.errors import ClusterError, UsageError
from latpred.files import FilePath
from latpred.graph.structure import Array
from latpred.pipeline.coordinator import Coordinator, Event, PipelineConfig
from latpred.pipeline.frames.inputs import FrameReader
from latpred.pipeline.reports import Status, status_of
from latpred.pipeline.stages.splitting import Splitter
from latpred.pipeline.workers.launching import runs_here
from latpred.pipeline.workers.speed_check import SpeedCheck
from latpred.placement.building import BuiltProblem
from latpred.placement.cluster import Cluster
from latpred.placement.overheads import with_frame_costs
from latpred.placement.plan import Plan
from latpred.placement.planner import Goal, describe
from latpred.placement.raw_input import raw_tensors
from latpred.profiles.target import LOCAL, Target

_EMULATED = (
    "This is an emulation: workers on this machine were held to the cluster file's bandwidths and "
    "delays. A real link also has jitter and losses."
)


class RunningPipeline:
    """Starts a worker on each host, and holds them until it is closed.

    Args:
        built: The problem, with its constraints applied. Every later plan solves it too.
        plan: The plan to begin with.
        cluster: The hosts and their links.
        goal: What later plans minimise.
        reader: What makes frames of the inputs.
        notes: Warnings from the planning, beyond the plan's own.
        adapts: Whether to plan again when conditions change.
        patience_s: How long a worker may be silent.
        on_event: Called with each loss, restart and switch.
        waits: Whether to wait for a needed host for as long as it takes.
        stop: Once it is set, no more inputs are drawn, and a stream ends after those under way.
        emulate_links: Whether to hold local workers to the cluster's bandwidths and delays.
        checks_speed: Whether to time reference networks on the hosts first, and predict by that.
    """

    _splitter_type: type[Splitter] = Splitter

    def __init__(
        self,
        built: BuiltProblem,
        plan: Plan,
        cluster: Cluster,
        goal: Goal,
        reader: FrameReader,
        *,
        notes: Sequence[str],
        adapts: bool,
        patience_s: float,
        on_event: Callable[[Event], None],
        waits: bool = False,
        stop: threading.Event | None = None,
        emulate_links: bool = False,
        checks_speed: bool = False,
    ) -> None:
        self._built, self._first, self.reader = built, plan, reader
        self._notes = [*[_EMULATED] * emulate_links, *notes]
        working = dict.fromkeys(plan.placement.values())
        if idle := next((host for host in working if host not in built.targets), None):
            raise ClusterError(
                f"The host '{idle}' is {built.bases[idle]}, so it cannot run a stage. Give it a "
                "profiled device in place of gflops or times, or use `latpred split`."
            )
        assert built.model is not None
        with ExitStack() as stack:
            runtimes = {host: built.targets[host].runtime for host in working}
            splitter = self._splitter_type(built.model, runtimes, plan.exit)
            stack.enter_context(closing(splitter))
            able = {host: x for host, x in built.targets.items() if splitter.reads(x.runtime)}
            # A source or sink that runs nothing only passes frames on, if need be from here.
            ends = {x: built.targets.get(x, Target(LOCAL)) for x in (cluster.source, cluster.sink)}
            keeps_input = cluster.keeps_input or built.constraints.keep_input
            checked = (able if adapts else working) if checks_speed else ()
            profiles = {host: built.profiles[host] for host in checked}
            self._speed = SpeedCheck(cluster, profiles, in_turn=splitter.step is not None)
            self.config = PipelineConfig(
                cluster=cluster,
                problem=with_frame_costs(built.problem, profiles),
                goal=goal,
                splitter=splitter,
                targets=ends | able,
                able=frozenset(able),
                protected=frozenset(raw_tensors(splitter.file.graph) if keeps_input else ()),
                adapts=adapts,
                patience_s=patience_s,
                check_speed=self._speed if profiles else None,
                waits=waits,
                stop=stop,
                encodings=plan.encodings,
                emulated_links=cluster.links if emulate_links else {},
            )
            for host, target in self.config.targets.items() if emulate_links else ():
                if not runs_here(cluster.hosts[host], target):
                    raise ClusterError(
                        f"--emulate-links needs every worker on this machine, and that of '{host}' "
                        'is elsewhere. Give it device = "local", or leave the flag out.'
                    )
            coordinator = Coordinator(self.config, plan.placement, on_event)
            self.coordinator = stack.enter_context(closing(coordinator))
            self._stack = stack.pop_all()

    def map(self, inputs: Iterable[Any] | FilePath) -> Generator[dict[str, Array], None, None]:
        """Stream frames through the pipeline. They are drawn only while there is room.

        Args:
            inputs: The frames. Each is an array or a PIL image, or those by input name. The path
                of an image, a folder, a video or a file of arrays stands for its frames, and may
                be given alone.

        Yields:
            Each frame's outputs by name, in the order of the frames.

        Raises:
            RunError: A frame is malformed, or a needed host did not come back.
        """
        with closing(self.map_with_sources(inputs)) as results:
            for _, outputs in results:
                yield outputs

    __call__ = map

    def map_with_sources(
        self, inputs: Iterable[Any] | FilePath
    ) -> Generator[tuple[str | None, dict[str, Array]], None, None]:
        """As `map`, and say where each frame came from.

        Args:
            inputs: As in `map`.

        Yields:
            Each frame's file, such as `cat.jpg` or `clip.mp4#12`, or None; and its outputs.
        """
        items = [inputs] if self.reader.is_path(inputs) else inputs
        if not isinstance(items, Iterable) or isinstance(items, str | dict):
            raise UsageError("Give the inputs as an iterable of frames, such as a list of arrays.")
        sources: deque[str | None] = deque()

        def frames() -> Iterator[dict[str, Array]]:
            for sample in self.reader.frames(items):
                sources.append(sample.source)
                yield sample.arrays

        with closing(self.coordinator.stopper.stream(frames())) as done:
            for frame in done:
                self.reader.warn()
                yield sources.popleft(), frame.outputs

    @property
    def inputs(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and type of each input, by name."""
        return {x.name: (x.shape, x.dtype) for x in self.config.splitter.inputs}

    @property
    def plan(self) -> Plan:
        """The plan that runs now. With `adapt` or `check_speed`, its times are for the present."""
        placement, problem = self.coordinator.placement, self.coordinator.conditions.problem()
        first, encodings = self._first, self.coordinator.encodings
        if (placement, encodings, problem) == (
            first.placement,
            first.encodings,
            self._built.problem,
        ):
            return first
        built = replace(self._built, problem=self._speed.with_side_effects(problem))
        objective = self.config.goal.objective
        now = describe(
            built,
            placement,
            objective,
            exit=first.exit,
            constraints=first.constraints,
            encodings=encodings,
            frame_rate=first.frame_rate,
        )
        if placement != first.placement:
            return now
        return replace(now, solver=first.solver, forgone=first.forgone, warnings=first.warnings)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What may make the outputs or the figures misleading, so far."""
        reader, speeds = self.reader, self._speed.warnings()
        return (*reader.warnings, *self._notes, *reader.skips, *speeds, *self.plan.warnings)

    @property
    def events(self) -> tuple[Event, ...]:
        """The latest thousand losses, restarts and switches."""
        return tuple(self.coordinator.events)

    def status(self) -> Status:
        """The frames done, and each stage's and link's load over the last second."""
        return status_of(self.coordinator)

    def close(self) -> None:
        """Stop the workers that it started, and release the others."""
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
