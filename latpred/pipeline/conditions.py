"""What the hosts, the links and the frame rate are believed to be now."""

import time
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from statistics import median

from latpred.agent.protocol.pipeline import LinkStats, StageStats, WorkerStats
from latpred.pipeline.flow import Flow
from latpred.pipeline.loads import link_growth, mbps_of, stage_growth
from latpred.pipeline.workers.worker_pool import WorkerPool
from latpred.placement.cost import cost_of
from latpred.placement.problem import Placement, Problem

_NOTICED = 1.25  # a smaller factor is taken for noise
_FAR_OFF = 10  # two samples so far from the belief need not agree with each other
_SAMPLE_S, _PROBE_EVERY_S = 0.4, 1.5
_PROBE_MS, _PROBE_BYTES = 40, (32 << 10, 1 << 20)
_FRAMES_FOR_A_RATE = 4
# A shared machine's speed swings by half. Only a larger step, once it lasts, is believed at once.
_STEP, _STEP_S, _WINDOW_S, _DRIFT = 1.75, 2.0, 60.0, 1.1


@dataclass
class Belief:
    value: float
    _previous: float | None = None

    def offer(self, sample: float) -> bool:
        """It changes once two samples in a row agree with each other, and not with it."""
        previous, self._previous = self._previous, sample
        if previous is None:
            return False
        if differ(previous, sample):
            nearest = sorted((previous, sample, self.value))[1]
            is_far_off = self.value > 0 and differ(nearest, self.value, _FAR_OFF)
            self.value = nearest if is_far_off else self.value
            return is_far_off
        if not (differ(previous, self.value) and differ(sample, self.value)):
            return False
        self.value = (previous + sample) / 2
        return True


class HostSpeed:
    """A host's slowdown: the median of the last minute's samples, or of those since a step."""

    def __init__(self, value: float) -> None:
        """The first belief counts as a few samples."""
        self.value = value
        self._samples = deque([(time.monotonic(), value)] * 3)
        self._far_off: list[tuple[float, float]] = []

    def offer(self, sample: float) -> bool:
        """Whether the belief has changed."""
        now = time.monotonic()
        self._samples.append((now, sample))
        while self._samples[0][0] < now - _WINDOW_S and len(self._samples) > 3:
            self._samples.popleft()
        if not differ(sample, self.value, _STEP):
            self._far_off = []
        else:
            alike = [x for x in self._far_off if (x[1] > self.value) == (sample > self.value)]
            self._far_off = [*alike, (now, sample)]
            if now - self._far_off[0][0] >= _STEP_S:
                self._samples, self._far_off = deque(self._far_off), []
        usual = median(x for _, x in self._samples)
        if has_changed := differ(usual, self.value, _DRIFT):
            self.value = usual
        return has_changed


def differ(first: float, second: float, factor: float = _NOTICED) -> bool:
    return max(first, second) > factor * min(first, second)


class ObservedConditions:
    def __init__(
        self,
        problem: Problem,
        frame_rate: float | None,
        slowdowns: Mapping[str, float] | None = None,
    ) -> None:
        """Begin by believing the problem, with each host's times multiplied by its slowdown."""
        self._problem = problem
        first = {host: (slowdowns or {}).get(host, 1.0) for host in problem.hosts}
        self._mbps = {route: Belief(link.mbps) for route, link in problem.links.items()}
        self._slowdowns = {host: HostSpeed(x) for host, x in first.items()}
        self._at_rest = first  # the slowdown without other work
        self._rate = Belief(frame_rate or 0.0)
        self.restart()

    @property
    def frame_rate(self) -> float | None:
        """None while the inputs come as fast as they are taken."""
        return self._rate.value or None

    def mbps(self, sender: str, receiver: str) -> float | None:
        """A link's believed bandwidth, or None if there is no such link."""
        belief = self._mbps.get((sender, receiver))
        return belief.value if belief else None

    def problem(self) -> Problem:
        given, slowdowns = self._problem, self._slowdowns
        links = {
            route: replace(x, mbps=self._mbps[route].value) for route, x in given.links.items()
        }
        units = (
            replace(unit, ms={host: ms * slowdowns[host].value for host, ms in unit.ms.items()})
            for unit in given.units
        )
        return replace(given, links=links, units=tuple(units))

    def restart(self) -> None:
        """After a switch, whose uploads and loading would distort the samples."""
        self._sampled = self._probed = time.monotonic()
        self._hosts_before: dict[str, StageStats] = {}
        self._contention_before: dict[str, float] = {}
        self._links_before: dict[tuple[str, str], LinkStats] = {}
        self._flow_before: tuple[float, int, float] | None = None
        self._lively: set[tuple[str, str]] = set()

    def watch(self, pool: WorkerPool, flow: Flow, placement: Placement) -> list[str]:
        """What has changed, in words."""
        if time.monotonic() < self._sampled + _SAMPLE_S:
            return []
        self._sampled = time.monotonic()
        cost, changes = cost_of(self._problem, placement), []
        # The cost already allows for hosts that share a machine, so a sample must not count that.
        expected_ms = {x: ms * cost.slowdowns.get(x, 1) for x, ms in cost.host_ms.items()}
        for host, remote in pool.remotes.items():
            # A host that came back is idle, and has no epoch until the next switch.
            epochs = (flow.epoch,) if host in expected_ms else (flow.epoch, None)
            if remote.stats and (stats := remote.stats[-1]).get("epoch") in epochs:
                changes += self._watch_links(host, stats)
                changes += self._watch_host(host, stats, expected_ms.get(host))
        if self._sampled > self._probed + _PROBE_EVERY_S:
            self._probe(pool, expected_ms)
        return [*changes, *self._watch_rate(flow)]

    def _watch_links(self, host: str, stats: WorkerStats) -> list[str]:
        changes = []
        for receiver, totals in stats["links"].items():
            route = host, receiver
            grown = link_growth(self._links_before.setdefault(route, totals), totals)
            if route in self._mbps and (mbps := mbps_of(grown)):
                self._links_before[route] = totals
                self._lively.add(route)
                if self._mbps[route].offer(mbps):
                    changes.append(f"{host} -> {receiver} has {self._mbps[route].value:.3g} Mbit/s")
        return changes

    def _watch_host(self, host: str, stats: WorkerStats, expected_ms: float | None) -> list[str]:
        if expected_ms:
            stages = stats["stages"].values()
            totals: StageStats = {
                "busy_s": stats["busy_s"],
                "cpu_s": sum(stage["cpu_s"] for stage in stages),
                "frames": sum(stage["frames"] for stage in stages) / max(len(stages), 1),
                "running_s": 0,
            }
            grown = stage_growth(self._hosts_before.setdefault(host, totals), totals)
            if grown["frames"] < 1 or not grown["busy_s"]:
                return []
            self._hosts_before[host], expected_s = totals, grown["frames"] * expected_ms / 1000
            self._at_rest[host] = grown["cpu_s"] / expected_s
            sample = grown["busy_s"] / expected_s
        else:
            before = self._contention_before.get(host, stats["contention"])
            self._contention_before[host] = stats["contention"]
            if stats["contention"] == before:
                return []
            sample = self._at_rest[host] * stats["contention"]
        if not self._slowdowns[host].offer(sample):
            return []
        return [f"{host} takes {self._slowdowns[host].value:.2g} times its predicted time"]

    def _watch_rate(self, flow: Flow) -> list[str]:
        now = time.monotonic(), flow.admitted, flow.starved_s
        self._flow_before = self._flow_before or now
        seconds, frames, starved_s = (a - b for a, b in zip(now, self._flow_before, strict=True))
        if frames < _FRAMES_FOR_A_RATE:
            return []
        self._flow_before = now
        if self._rate.value and flow.is_backlogged:  # more come than are done, by an unknown share
            if self._rate.value <= _NOTICED * frames / seconds and self._rate.offer(
                2 * frames / seconds
            ):
                return ["frames are queueing up"]
        elif starved_s > seconds / 2 and self._rate.offer(frames / seconds):
            return [f"{self._rate.value:.3g} frames come a second"]
        return []

    def _probe(self, pool: WorkerPool, working: Collection[str]) -> None:
        """Hosts and links that the plan leaves idle show nothing by themselves."""
        for (sender, receiver), mbps in self._mbps.items():
            if (sender, receiver) not in self._lively and {sender, receiver} <= pool.remotes.keys():
                size = min(max(int(mbps.value * 125 * _PROBE_MS), _PROBE_BYTES[0]), _PROBE_BYTES[1])
                pool.tell(sender, {"kind": "probe", "to": receiver, "size_bytes": size})
        for host in pool.remotes.keys() - set(working):
            pool.tell(host, {"kind": "spin"})
        self._probed, self._lively = self._sampled, set()
