"""What a pipeline says about itself, while it runs and afterwards."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from latpred.agent.protocol.pipeline import WorkerStats
from latpred.pipeline.coordinator import Coordinator, Event
from latpred.pipeline.loads import LinkLoad, StageLoad, link_loads, stage_loads
from latpred.pipeline.stages.checking import Verification
from latpred.placement.plan import Plan, as_data


@dataclass(frozen=True)
class Status:
    frames: int  # done so far
    stages: tuple[StageLoad, ...]
    links: tuple[LinkLoad, ...]


@dataclass(frozen=True)
class RunReport:
    """What `run` measured, beside what the plan predicted.

    Args:
        model: The model's name.
        frames: How many frames were run.
        seconds: How long they took in all.
        throughput_per_s: The frames a second, from the first output on.
        predicted_throughput_per_s: The plan's throughput, at most the frame rate.
        latency_ms: The median latency with one frame in flight.
        predicted_latency_ms: The plan's latency.
        stages: Each stage's utilisation and time per frame.
        links: Each link's utilisation and bandwidth.
        replayed: How many frames were sent again after a change of plan.
        events: The losses, restarts and switches.
        verification: The comparison with the unsplit model, if it was asked for.
        plan: The plan that the run ended on.
        warnings: What may make the figures or the outputs misleading.
        emulated: Whether the links were emulated.
        skipped: How many damaged frames were left out.
        slowdowns: How many times longer than its profile says each host took over reference
            networks, as the run began. The predictions allow for it.
        own_cpu_ms: This process's CPU time for a frame, mostly to read and send the inputs.
    """

    model: str
    frames: int
    seconds: float
    throughput_per_s: float
    predicted_throughput_per_s: float
    latency_ms: float
    predicted_latency_ms: float
    stages: tuple[StageLoad, ...]
    links: tuple[LinkLoad, ...]
    replayed: int
    events: tuple[Event, ...]
    verification: Verification | None
    plan: Plan
    warnings: tuple[str, ...]
    emulated: bool = False
    skipped: int = 0
    slowdowns: Mapping[str, float] = field(default_factory=dict)
    own_cpu_ms: float = 0.0

    def to_dict(self) -> dict[str, Any]:
        """What `latpred run --json` prints."""
        return {**as_data({**vars(self), "plan": None}), "plan": self.plan.to_dict()}


def latest_stats(coordinator: Coordinator) -> dict[str, WorkerStats]:
    """Each worker's latest report."""
    return {host: x.stats[-1] for host, x in coordinator.pool.remotes.items() if x.stats}


def status_of(coordinator: Coordinator, since: Mapping[str, WorkerStats] | None = None) -> Status:
    """Over the last second, unless earlier stats are given."""
    stages, links, routes = list[StageLoad](), list[LinkLoad](), coordinator.deployment.routes()
    for host, remote in coordinator.pool.remotes.items():
        if not (stats := list(remote.stats)):
            continue
        pair = (since or {}).get(host, stats[0]), stats[-1]
        receivers = {receiver for hosts in routes[host].values() for receiver in hosts}
        stages += stage_loads(host, *pair)
        links += (
            replace(link, planned_mbps=coordinator.conditions.mbps(host, link.receiver))
            for link in link_loads(host, *pair)
            if link.receiver in receivers
        )
    # Workers connect in any order, so the links are put in that of the stages.
    stages.sort(key=lambda load: load.stage)
    first = {load.host: load.stage for load in reversed(stages)}
    links.sort(key=lambda x: [(first.get(host, -1), host) for host in (x.sender, x.receiver)])
    return Status(coordinator.flow.finished, tuple(stages), tuple(links))
