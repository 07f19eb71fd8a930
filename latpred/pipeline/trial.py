"""Streams frames through a pipeline, and times its throughput and then its latency."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import median

from latpred.agent.protocol.pipeline import WorkerStats
from latpred.errors import RunError
from latpred.pipeline.coordinator import Coordinator
from latpred.pipeline.flow import Frame, Inputs
from latpred.pipeline.reports import Status, latest_stats, status_of

_LATENCY_FRAMES, _LATENCY_S = (3, 25), 1.0


@dataclass(frozen=True)
class Trial:
    frames: int
    seconds: float
    throughput_per_s: float
    latency_ms: float
    status: Status  # since the last change of plan
    own_cpu_ms: float  # for each frame


def run_trial(
    coordinator: Coordinator, inputs: Iterator[Inputs], take: Callable[[Frame], None]
) -> Trial:
    """Throughput counts from the first output on, once the pipeline is full."""
    flow, count = coordinator.flow, 0
    since, epoch = _fresh_stats(coordinator), flow.epoch
    cpu_s = time.process_time()
    began = first_done = last_done = time.monotonic()
    least_ms = float("inf")
    with closing(coordinator.stopper.stream(inputs)) as frames:
        for count, frame in enumerate(frames, 1):
            last_done = max(frame.done_at or 0, last_done)
            first_done = last_done if count == 1 else first_done
            if epoch != coordinator.deployment.epoch:
                since, epoch = latest_stats(coordinator), coordinator.deployment.epoch
            least_ms = min(least_ms, frame.latency_ms)
            take(frame)
    if not count:
        raise RunError("There were no frames. Give at least one.")
    own_cpu_ms = 1000 * (time.process_time() - cpu_s) / count
    status = status_of(coordinator, since if _fresh_stats(coordinator) else None)
    intervals, span_s = (count - 1, last_done - first_done) if count > 1 else (1, 0.0)
    throughput = intervals / span_s if span_s else count / (last_done - began)
    try:
        is_stopped = coordinator.stopper.is_stopping  # then no further frame is sent
        latency_ms = least_ms if is_stopped else one_at_a_time_ms(coordinator, frame.inputs)
    except RunError as error:
        cause = f"All {count} frames were done, but timing one more failed. {error.__cause__}"
        raise RunError(cause, count) from error
    return Trial(count, last_done - began, throughput, latency_ms, status, own_cpu_ms)


def one_at_a_time_ms(coordinator: Coordinator, inputs: Inputs) -> float:
    """The median latency with one frame in flight."""
    (fewest, most), times = _LATENCY_FRAMES, list[float]()
    with closing(coordinator.flow.stream(islice(cycle([inputs]), most), 1)) as frames:
        for frame in frames:
            times.append(frame.latency_ms)
            if len(times) >= fewest and sum(times) > 1000 * _LATENCY_S:
                break
    return median(times)


def _fresh_stats(coordinator: Coordinator) -> dict[str, WorkerStats]:
    before, end = latest_stats(coordinator), time.monotonic() + 0.5
    coordinator.pool.soon(coordinator.pool.ping)
    while time.monotonic() < end:
        now = latest_stats(coordinator)
        if all(now.get(host) is not before.get(host) for host in coordinator.pool.remotes):
            break
        time.sleep(0.001)
    return latest_stats(coordinator)
